"""Outputs and gradients against real MXNet. Opt in with `pytest -m oracle`; MXDC_DRAWS sets the draws per operator."""

import os

import numpy as np
import pytest

from support.differential import differences, run_trials
from support.examples import all_examples
from support.random_examples import DRAWS, random_example

pytestmark = pytest.mark.oracle

DRAWS_EACH = int(os.environ.get("MXDC_DRAWS", "8"))
SPECIALISED = [example for example in all_examples("layers*") if not example.op().refusal]

# MXNet's gradient of these is zero, the identity, or otherwise not the derivative. Ours is held to central
# differences by test_registry.py.
NOT_THE_DERIVATIVE = {
    "_image_flip_left_right", "_image_flip_top_bottom", "_image_random_brightness", "_image_random_contrast",
    "_image_random_saturation", "_image_random_hue", "_npi_eig", "_npi_eigh", "_npi_eigvals", "_npi_eigvalsh",
    "_npi_lstsq", "_npi_pinv", "_npi_pinv_scalar_rcond",
}  # fmt: skip


def gradient_is_wrong_in_mxnet(op, shape):
    if op.name == "Pooling":  # with oneDNN, some of the gradient is lost
        return op.pool_type == "max" and len(shape) == 5 and shape[1] == 1
    if op.name == "Cast":  # it rounds the incoming gradient and passes it on
        return not op.dtype.startswith("float")
    if op.name == "LeakyReLU":
        return op.act_type in ("selu", "rrelu")
    if op.name == "SoftmaxActivation":
        return op.mode == "instance" and len(shape) > 2
    if op.name == "SequenceLast":  # it takes the lengths from stale memory
        return not op.use_sequence_length
    if op.name == "GroupNorm":  # it drops the gradients of the mean and the deviation
        return op.output_mean_var
    if op.name == "_contrib_box_nms":  # it leaves out the conversion
        return op.in_format != op.out_format
    return op.name in NOT_THE_DERIVATIVE


def draws_numbers(op):
    return op.random and not op.view and "min_factor" not in op.text and (op.training or op.name != "LeakyReLU")


def faults(trial):
    op, values = trial.example.op(), trial.example.values()
    if op.name == "_npi_eig" and trial.theirs:  # the sign of each eigenvector is up to the build of LAPACK
        trial.theirs["output1"] *= np.sign(np.sum(trial.theirs["output1"] * trial.ours["output1"], -2, keepdims=True))
    found = differences(trial, values=not draws_numbers(op))
    if values and gradient_is_wrong_in_mxnet(op, values[0].shape):
        found = {name: text for name, text in found.items() if name.startswith("output")}
    return [
        f"{trial.example.label} on {[value.shape for value in values]}: {name}: {text}" for name, text in found.items()
    ]


@pytest.fixture(scope="module")
def random_trials(tmp_path_factory):
    examples = [random_example(name, seed) for name in DRAWS for seed in range(DRAWS_EACH)]
    return run_trials(examples, tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="module")
def specialised_trials(tmp_path_factory):
    return run_trials(SPECIALISED, tmp_path_factory.mktemp("specialised"))


@pytest.mark.parametrize("name", DRAWS)
def test_random_attributes_and_shapes(random_trials, name):
    trials = [trial for trial in random_trials if trial.example.op_name == name]
    assert [fault for trial in trials for fault in faults(trial)] == []
    compared = [trial for trial in trials if trial.theirs.keys() == trial.ours.keys()]
    assert len(compared) >= len(trials) / 2, [trial.failure for trial in trials]


def test_specialised_examples(specialised_trials):
    assert [fault for trial in specialised_trials for fault in faults(trial)] == []
    refused = [trial.example.label for trial in specialised_trials if not trial.theirs]
    assert len(refused) < len(specialised_trials) / 20, refused  # a few have only GPU kernels in MXNet
