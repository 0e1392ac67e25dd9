"""Outputs and gradients against real MXNet. Opt in with `pytest -m oracle`; MXDC_DRAWS sets the draws per operator."""

import os

import numpy as np
import pytest

from mxdc.arrays import spec_of
from mxdc.hazards.operator_rules import _FLAWS
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext
from support.differential import differences, run_trials
from support.examples import all_examples
from support.random_examples import DRAWS, random_example

pytestmark = pytest.mark.oracle

DRAWS_EACH = int(os.environ.get("MXDC_DRAWS", "8"))
EXAMPLES = [
    each for each in all_examples() if not (each.op().refusal or each.op().internal or each.subgraphs or each.stypes)
]

# `mxdc check` does not know that MXNet's gradient of these is not the derivative. Ours is held to central differences
# by test_registry.py.
NOT_THE_DERIVATIVE = {
    "_image_random_brightness", "_image_random_contrast", "_image_random_saturation", "_image_random_hue",
    "_npi_pinv_scalar_rcond",
}  # fmt: skip


def gradient_is_wrong_in_mxnet(example):
    op, values = example.op(), example.values()
    if op.name == "Pooling" and op.pool_type == "max":  # with oneDNN, some of the gradient is lost
        return not example.training or (values[0].ndim == 5 and values[0].shape[1] == 1)
    if op.name == "Cast":  # it rounds the incoming gradient and passes it on
        return not op.dtype.startswith("float")
    if op.name == "LeakyReLU":
        return op.act_type in ("selu", "rrelu")
    if op.name == "prod":  # it divides the product by each factor
        return not values[0].all()
    if op.name in ("_npi_einsum", "_npi_cross"):  # it does not sum over a broadcast operand
        return "..." in op.text.get("subscripts", "") or values[-1].ndim == 1
    if getattr(op, "output_mean_var", False) or getattr(op, "returned", False):  # it drops later outputs' gradients
        return True
    if op.name == "_contrib_box_nms":  # it leaves out the conversion
        return op.in_format != op.out_format
    specs = [*map(spec_of, values), *map(spec_of, call_now(op, values, RunContext()))]
    flaws = _FLAWS.get(op.name, ())
    return op.name in NOT_THE_DERIVATIVE or any(flaw.applies(op, specs, [True] * len(values)) for flaw in flaws)


def outputs_are_comparable(example):
    op, values = example.op(), example.values()
    if op.name == "topk":  # the order of ties is up to C++'s partial sort
        return len(np.unique(values[0])) == values[0].size
    if op.name == "RNN":  # only MXNet's GPU kernel obeys the lengths
        return not op.use_sequence_length
    if op.name == "SliceChannel":  # it gives a classic array the shape (), which elsewhere means unknown
        return not (op.squeeze_axis and values[0].ndim == 1)
    return op.name != "_npi_fill_diagonal"  # made to work in place, it writes nothing but the diagonal


def draws_numbers(op):
    return op.random and not op.view and "min_factor" not in op.text and (op.training or op.name != "LeakyReLU")


def faults(trial):
    op, values = trial.example.op(), trial.example.values()
    if not outputs_are_comparable(trial.example):
        return []
    if op.name == "_npi_eig" and trial.theirs:  # the sign of each eigenvector is up to the build of LAPACK
        trial.theirs["output1"] *= np.sign(np.sum(trial.theirs["output1"] * trial.ours["output1"], -2, keepdims=True))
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
