"""What tools besides onnxruntime expect of a file: older opsets, the usual operators, and nothing left to fold."""

import numpy as np
import onnx
import pytest

import mxdc
from support.graphs import Sketch

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")


def with_weights(sketch, shape):
    """Every variable but `x` gets a positive value."""
    model = sketch.model().given(shapes={"x": shape})
    rng = np.random.default_rng(0)
    shapes = {each["name"]: each["shape"] for each in mxdc.infer(model).to_json()["inputs"] if each["name"] != "x"}
    weights = {name: rng.uniform(0.5, 1.5, size).astype("float32") for name, size in shapes.items()}
    return mxdc.Model(model.graph, weights).given(shapes={"x": shape})


def written(model, path, **options):
    result = mxdc.export(model, path, verify=True, **options)
    assert result.verified
    onnx.checker.check_model(path, full_check=True)
    return [node.op_type for node in onnx.load(path).graph.node]


def normalised(sketch, layer):
    statistics = map(sketch.var, ("gamma", "beta", "mean", "var"))
    return sketch.add("BatchNorm", layer, *statistics, fix_gamma=False)


@pytest.mark.parametrize(
    ("name", "attrs", "shape", "expected"),
    [
        ("Convolution", {"kernel": (3, 3), "num_filter": 6, "num_group": 2}, (2, 4, 5, 5), "Conv"),
        ("Deconvolution", {"kernel": (3, 3), "num_filter": 6, "num_group": 2}, (2, 4, 5, 5), "ConvTranspose"),
        ("FullyConnected", {"num_hidden": 3}, (2, 4), "Gemm"),
    ],
)
@pytest.mark.parametrize("has_bias", [False, True])
def test_batch_norm_is_folded_unless_layers_are_kept(name, attrs, shape, expected, has_bias, tmp_path):
    s = Sketch()
    inputs = map(s.var, ("x", "w", "b") if has_bias else ("x", "w"))
    normalised(s, s.add(name, *inputs, no_bias=not has_bias, **attrs))
    model = with_weights(s, shape)
    assert written(model, tmp_path / "m.onnx") == [expected]
    assert written(model, tmp_path / "m.onnx", keep_layers=True) == [expected, "BatchNormalization"]


def test_a_layer_with_another_reader_is_not_folded(tmp_path):
    s = Sketch()
    layer = s.add("FullyConnected", s.var("x"), s.var("w"), num_hidden=3, no_bias=True)
    s.add("elemwise_add", normalised(s, layer), layer)
    assert written(with_weights(s, (2, 4)), tmp_path / "m.onnx") == ["Gemm", "BatchNormalization", "Add"]


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("UpSampling", {"scale": 3, "sample_type": "nearest", "num_args": 1}, "Resize"),
        ("Pooling", {"global_pool": True, "pool_type": "avg"}, "GlobalAveragePool"),
        ("Pooling", {"global_pool": True, "pool_type": "max"}, "GlobalMaxPool"),
        ("Reshape", {"shape": (0, 2, -1, 0)}, "Reshape"),
    ],
)
def test_a_common_layer_is_one_node_at_dynamic_sizes(name, attrs, expected, opset, tmp_path):
    s = Sketch()
    s.add(name, s.var("x"), **attrs)
    assert written(s.model().given(shapes={"x": (None, 4, None, None)}), tmp_path / "m.onnx", opset=opset) == [expected]


def test_an_old_softmax_keeps_to_its_axis(tmp_path):
    s = Sketch()
    s.add("softmax", s.var("x", (2, 3, 4)), axis=1)
    assert "Softmax" in written(s.model(), tmp_path / "m.onnx", opset=11)


def test_a_node_that_needs_more_is_named_with_the_least_opset(tmp_path):
    s = Sketch()
    s.add("BilinearSampler", s.var("x", (1, 1, 4, 4)), s.var("grid", (1, 2, 3, 3)), name="warp")
    with pytest.raises(mxdc.MxdcError) as caught:
        mxdc.export(s.model(), tmp_path / "m.onnx", opset=13)
    ((_, why),) = caught.value.diagnostic.labels
    assert "opset 16" in why and "`warp`" in why
    assert not list(tmp_path.iterdir())
    with pytest.raises(mxdc.MxdcError, match="from 11 to 21"):
        mxdc.export(s.model(), tmp_path / "m.onnx", opset=10)


@pytest.mark.parametrize("label", ["label", "data1"])
def test_a_graph_that_still_takes_labels_gets_a_hint(label, tmp_path):
    s = Sketch()
    scores = s.add("FullyConnected", s.var("x", (2, 4)), s.var("w"), num_hidden=3, no_bias=True, name="scores")
    s.add("MakeLoss", s.add("square", s.add("elemwise_sub", scores, s.var(label))))
    with pytest.warns(mxdc.MxdcWarning) as caught:
        mxdc.export(s.model(), tmp_path / "m.onnx")
    assert any("--output scores" in str(each.message) for each in caught)
