"""Checkpoints that MXNet 1.9.1 quantized, as scripts/record_int8.py recorded them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import mxdc
from mxdc.compare.distance import relative_difference
from mxdc.exporters.onnx.running import OnnxFile

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")
FOLDER = Path(__file__).with_name("recorded") / "int8"
# Without calibration each range follows from the data, so one level that rounds the other way moves all later ones.
LIMITS = {
    "residual": 0.01,
    "residual_by_channel": 0.01,
    "residual_uncalibrated": 0.04,
    "branches": 0.03,  # for signed data, oneDNN without VNNI keeps only 7 bits of each weight
    "unfused_dense": 0.01,
    "unfused_dense_uncalibrated": 0.01,
}


def case(name):
    recorded = np.load(FOLDER / f"{name}.npz")
    return mxdc.load(FOLDER / name).given({"data": recorded["data"]}), recorded


def apart(outputs, expected):
    """Without the first sample, on which MXNet's kernels may overflow."""
    (output,) = outputs.values()
    return relative_difference(output[1:], expected[1:])


@pytest.mark.parametrize("name", LIMITS)
def test_it_runs_as_in_mxnet(name):
    model, recorded = case(name)
    assert apart(mxdc.run(model), recorded["output"]) < LIMITS[name]


@pytest.mark.parametrize("name", LIMITS)
def test_it_exports_with_a_dynamic_batch(name, tmp_path):
    model, recorded = case(name)
    path = tmp_path / "m.onnx"
    result = mxdc.export(model.given(shapes={"data": (None, 3, 4, 4)}), path, opset=13)
    onnx.checker.check_model(path, full_check=True)
    assert {"QuantizeLinear", "DequantizeLinear"} <= result.operators.keys()
    assert apart(OnnxFile(str(path)).run({"data": recorded["data"]}), recorded["output"]) < LIMITS[name]


def test_calibrated_scales_and_weights_are_stored_as_such(tmp_path):
    result = mxdc.export(case("residual")[0], tmp_path / "m.onnx", verify=True)
    assert result.verified
    layers = {"Conv", "Gemm", "Relu", "Add", "AveragePool", "Flatten"}
    assert result.operators.keys() == {"QuantizeLinear", "DequantizeLinear", *layers}


def test_an_unfused_convolution_follows_its_scales_where_mxnets_cpu_kernel_does_not():
    model, recorded = case("unfused_convolution")
    assert relative_difference(recorded["output"], recorded["in_floats"]) > 1
    assert apart(mxdc.run(model), recorded["in_floats"]) < 0.05


@pytest.mark.parametrize(
    "name", ["residual", "residual_by_channel", "branches", "unfused_dense", "unfused_convolution"]
)
def test_dequantize_gives_the_float_network_back(name):
    model, recorded = case(name)
    result = mxdc.optimize(model, ["dequantize", "inference"])
    assert result.culprit is None
    assert not any(op.in_int8 or op.subgraphs for op in result.model.graph.ops)
    assert apart(mxdc.run(result.model), recorded["in_floats"]) < 0.015


def test_dequantize_needs_the_stored_bytes():
    model = mxdc.load(FOLDER / "unfused_dense", params=False).given(shapes={"data": (1, 48)})
    with pytest.raises(mxdc.MxdcError, match="the weights lack them"):
        mxdc.optimize(model, ["dequantize"])
