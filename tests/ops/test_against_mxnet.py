"""Outputs and gradients against real MXNet. Opt in with `pytest -m oracle`; MXDC_DRAWS sets the draws per operator."""

import os

import pytest

from support.comparable import draws_numbers, gradient_is_wrong_in_mxnet, outputs_are_comparable
from support.differential import differences, run_trials
from support.examples import all_examples
from support.random_examples import DRAWS, random_example

pytestmark = pytest.mark.oracle

DRAWS_EACH = int(os.environ.get("MXDC_DRAWS", "8"))
EXAMPLES = [
    each for each in all_examples() if not (each.op().refusal or each.op().internal or each.subgraphs or each.stypes)
]


def faults(trial):
    op, values = trial.example.op(), trial.example.values()
    if not outputs_are_comparable(trial.example):
        return []
    found = differences(trial, values=not draws_numbers(op))
    if found and values and gradient_is_wrong_in_mxnet(trial.example):
        found = {name: text for name, text in found.items() if name.startswith("output")}
    return [
        f"{trial.example.label} on {[value.shape for value in values]}: {name}: {text}" for name, text in found.items()
    ]


@pytest.fixture(scope="module")
def random_trials(tmp_path_factory):
    examples = [random_example(name, seed) for name in DRAWS for seed in range(DRAWS_EACH)]
    return run_trials(examples, tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="module")
def example_trials(tmp_path_factory):
    return run_trials(EXAMPLES, tmp_path_factory.mktemp("examples"))


@pytest.mark.parametrize("name", DRAWS)
def test_random_attributes_and_shapes(random_trials, name):
    trials = [trial for trial in random_trials if trial.example.op_name == name]
    assert [fault for trial in trials for fault in faults(trial)] == []
    compared = [trial for trial in trials if trial.theirs.keys() == trial.ours.keys()]
    assert len(compared) >= len(trials) / 2, [trial.failure for trial in trials]


def test_every_operators_examples(example_trials):
    assert [fault for trial in example_trials for fault in faults(trial)] == []
    refused = [trial.example.label for trial in example_trials if not trial.theirs]
    assert len(refused) < len(example_trials) / 20, refused  # a few have only GPU kernels in MXNet
