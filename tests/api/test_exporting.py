"""Whole models through `export`."""

import numpy as np
import onnx
import onnxruntime
import pytest

import mxdc
from mxdc.api.diff import diff
from mxdc.api.export import export
from mxdc.exporters.onnx import installed, registry, writing
from mxdc.ops.base.registry import find
from mxdc.runs.as_planned import trial_inputs
from support.graphs import Sketch, output
from support.networks import convnet, convnet_weights

RESNET = """
import mxnet as mx
net = mx.gluon.model_zoo.vision.resnet18_v1(classes=10)
net.initialize(mx.init.Xavier())
net(mx.nd.zeros((1, 3, 32, 32)))
"""


def with_random_weights(sketch, shape, *heads):
    values = trial_inputs(sketch.model(*heads).given(shapes={"data": shape}).inner, 0)
    return sketch.model(*heads, weights={name: value for name, value in values.items() if name != "data"})


def resnet(folder):
    (folder / "net.py").write_text(RESNET)
    return mxdc.trace(folder / "net.py"), (None, 3, 32, 32)


def lstm(_):
    """As Gluon writes it: the first states are zeros whose batch size comes from the layer that reads them."""
    s = Sketch()
    parts = [s.var("w0", (300,)), s.var("w1", (1140,))]
    states = [s.add("_zeros", shape=(4, 0, 6)) for _ in range(2)]
    data, parameters = s.add("SwapAxis", s.var("data"), dim1=0, dim2=1), s.add("_rnn_param_concat", *parts, dim=0)
    attrs = {"mode": "lstm", "state_size": 6, "num_layers": 2, "bidirectional": True, "state_outputs": True}
    y = s.add("RNN", data, parameters, *states, **attrs)
    return with_random_weights(s, (2, 7, 2), y, output(y, 1), output(y, 2)), (None, 7, 2)


def transformer(_):
    s = Sketch()

    def dense(x, name, size):
        return s.add("FullyConnected", x, s.var(f"{name}_w"), s.var(f"{name}_b"), num_hidden=size, flatten=False)

    def by_head(x):
        split = s.add("transpose", s.add("Reshape", x, shape=(0, 0, 2, -1)), axes=(0, 2, 1, 3))
        return s.add("Reshape", split, shape=(-1, 0, 0), reverse=True)

    def normed(x, change, name):
        return s.add("LayerNorm", s.add("elemwise_add", x, change), s.var(f"{name}_gamma"), s.var(f"{name}_beta"))

    x = s.add("Embedding", s.var("data"), s.var("table"), input_dim=20, output_dim=8)
    positions = s.add("Reshape", s.add("_contrib_arange_like", x, axis=1), shape=(1, -1, 1))
    x = s.add("broadcast_add", x, s.add("sin", positions))
    q, k, v = (by_head(dense(x, name, 8)) for name in "qkv")
    scores = s.add("batch_dot", s.add("_contrib_div_sqrt_dim", q), k, transpose_b=True)
    mixed = s.add("Reshape", s.add("batch_dot", s.add("softmax", scores), v), shape=(-4, -1, 2, 0, 0))
    x = normed(x, s.add("Reshape", s.add("transpose", mixed, axes=(0, 2, 1, 3)), shape=(0, 0, -3)), "ln0")
    normed(x, dense(s.add("LeakyReLU", dense(x, "up", 16), act_type="gelu"), "down", 8), "ln1")
    return with_random_weights(s, (2, 5)), (None, None)


def session(path):
    return onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("network", [resnet, lstm, transformer])
def test_a_dynamic_batch_gives_our_outputs_at_1_and_3(network, tmp_path):
    model, shape = network(tmp_path)
    result = export(model.given(shapes={"data": shape}), tmp_path / "m.onnx")
    assert result.inputs["data"].shape == shape
    runtime = session(tmp_path / "m.onnx")
    for batch in (1, 3):
        sizes = (batch, *(size or 4 + batch for size in shape[1:]))
        data = np.random.default_rng(batch).uniform(0, 3, sizes).astype("float32")
        expected = mxdc.run(model.given({"data": data}))
        assert [each.name for each in runtime.get_outputs()] == list(expected)
        for got, want in zip(runtime.run(None, {"data": data}), expected.values(), strict=True):
            assert got.shape == want.shape
            assert np.linalg.norm(got - want) < 1e-4 * np.linalg.norm(want)


@pytest.fixture
def model():
    return convnet().model(weights=convnet_weights()).given(shapes={"data": (None, 3, 8, 8)})


def test_names_are_kept_and_the_label_is_dropped(model, tmp_path):
    export(model, tmp_path / "m.onnx", keep_layers=True)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert ([each.name for each in graph.input], [each.name for each in graph.output]) == (["data"], ["softmax_output"])
    assert [node.name for node in graph.node if "/" not in node.name] == [
        "conv0",
        "bn0",
        "relu0",
        "pool0",
        "fc0",
        "softmax",
    ]
    assert {tensor.name for tensor in graph.initializer} == convnet_weights().keys()
    assert {each.type.tensor_type.shape.dim[0].dim_param for each in (*graph.input, *graph.output)} == {"data_dim0"}


def test_verifying_takes_the_given_value_and_small_odd_and_large_sizes(model, tmp_path):
    assert [t.shapes["data"][0] for t in export(model, tmp_path / "m.onnx", verify=True).trials] == [1, 3, 521]
    result = export(
        model.given({"data": np.ones((5, 3, 8, 8), "float32"), "softmax_label": np.ones(5)}),
        tmp_path / "m.onnx",
        verify=True,
    )
    assert (result.verified, result.inputs["data"].shape[0]) == (True, None)
    assert [trial.shapes["data"][0] for trial in result.trials] == [5, 1, 3, 521]


def test_verifying_tries_odd_unequal_and_large_sizes_on_every_axis(tmp_path):
    s = Sketch()
    s.add("relu", s.var("x"))
    trials = export(s.model().given(shapes={"x": (None, None, None)}), tmp_path / "m.onnx", verify=True).trials
    _, odd, large = (trial.shapes["x"] for trial in trials)
    assert all(size % 2 for size in odd)
    assert len(set(odd)) == 3
    assert min(large[1:]) > 1000


def test_the_trials_of_a_volume_stay_affordable(tmp_path):
    s = Sketch()
    s.add("Pooling", s.var("x"), global_pool=True, pool_type="max")
    result = export(s.model().given(shapes={"x": (None,) * 5}), tmp_path / "m.onnx", verify=True)
    assert result.verified
    assert max(np.prod(trial.shapes["x"]) for trial in result.trials) <= 1 << 25


@pytest.mark.parametrize("wrong", [lambda x: x[:, :200], lambda x: x[:, : x.dims[1] // 2 * 2]], ids=["long", "odd"])
def test_a_file_that_is_wrong_at_some_sizes_is_not_verified(wrong, tmp_path, monkeypatch):
    s, converters = Sketch(), registry.CONVERTERS.built_in
    s.add("negative", s.var("x"))
    monkeypatch.setitem(converters, "negative", converters["negative"]._replace(function=lambda call, x: -wrong(x)))
    assert export(s.model().given(shapes={"x": (2, None)}), tmp_path / "m.onnx", verify=True).verified is False


def test_verifying_names_the_first_wrong_layer_however_small_the_outputs(tmp_path, monkeypatch):
    s = convnet(head=None)
    s.add("_mul_scalar", [len(s.nodes) - 1, 0, 0], scalar=1e-16)
    model = s.model(weights=convnet_weights()).given(shapes={"data": (2, 3, 8, 8)})
    assert export(model, tmp_path / "m.onnx", verify=True).verified
    wrong = registry.CONVERTERS.find(find("Activation"))._replace(
        function=lambda call, x: x.apply("LeakyRelu", alpha=2.0) * 1.1
    )
    monkeypatch.setitem(registry.CONVERTERS.built_in, "Activation", wrong)
    result = export(model, tmp_path / "m.onnx", verify=True)
    assert (result.verified, result.trials[0].first.name) == (False, "relu0")


def test_a_tie_that_rounding_flips_is_no_difference_but_a_wrong_sort_is(tmp_path, monkeypatch):
    s, converters = Sketch(), registry.CONVERTERS.built_in
    s.add("argmax", s.add("relu", s.var("x")), axis=0, name="best")
    model = s.model().given({"x": np.float32([1, 1, 0])})
    rounding = converters["relu"]._replace(function=lambda call, x: x * np.array([1, 1 + 1e-6, 1]))
    monkeypatch.setitem(converters, "relu", rounding)
    assert export(model, tmp_path / "m.onnx", verify=True).verified
    monkeypatch.setitem(converters, "argmax", converters["argmax"]._replace(function=lambda call, x: x[:1] + 1))
    assert export(model, tmp_path / "m.onnx", verify=True).trials[0].first.name == "best"


@pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")
def test_all_obstacles_are_listed_and_nothing_is_written(tmp_path):
    s = Sketch()
    x = s.add("_linalg_potrf", s.var("x", (3, 3)), name="factor")
    s.add("Mystery", s.add("_sample_binomial", x, x, name="noise"), name="last")
    with pytest.raises(mxdc.MxdcError) as caught:
        export(s.model(), tmp_path / "m.onnx")
    assert [label[0] for label in caught.value.diagnostic.labels] == ["_linalg_potrf", "_sample_binomial", "Mystery"]
    assert list(tmp_path.iterdir()) == []


def test_large_weights_go_beside_the_file_or_nothing_is_written(model, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MOST_EMBEDDED", 100)
    (tmp_path / "blocked.onnx.data").mkdir()
    with pytest.raises(mxdc.MxdcError):
        export(model, tmp_path / "blocked.onnx")
    assert not (tmp_path / "blocked.onnx").exists()
    result = export(model, tmp_path / "m.onnx", verify=True, keep_layers=True)
    assert (result.files, result.verified) == ([str(tmp_path / "m.onnx"), str(tmp_path / "m.onnx.data")], True)
    assert (tmp_path / "m.onnx.data").read_bytes() == convnet_weights()["fc0_weight"].tobytes()
    assert diff(model, tmp_path / "m.onnx").compared["layers"] == 6


def test_outputs_may_repeat_or_be_inputs_or_constants(tmp_path):
    s = Sketch()
    x = s.var("x", (2,))
    y = s.add("relu", x, name="y")
    model = s.model(y, y, x, s.add("_ones", shape=(2,), name="one"), s.add("_copy", x, name="same"))
    assert export(model, tmp_path / "m.onnx", verify=True).verified
    assert [each.name for each in session(tmp_path / "m.onnx").get_outputs()] == model.output_names


def test_sparse_values_export_as_dense(tmp_path):
    s = Sketch()
    s.add("dot", s.var("x", (4, 30), __storage_type__=2), s.var("w", __storage_type__=1))
    result = export(s.model(weights={"w": np.ones((30, 2), "float32")}), tmp_path / "m.onnx", verify=True)
    assert (result.verified, result.inputs["x"].stype) == (True, "default")


def test_without_the_extra_the_message_has_the_install_command(model, tmp_path, monkeypatch):
    monkeypatch.setattr(installed, "find_spec", lambda name: None)
    with pytest.raises(mxdc.MxdcError, match="pip install onnx onnxruntime"):
        export(model, tmp_path / "m.onnx")


def test_a_graph_with_a_longest_input_is_verified_at_a_large_size_that_fits(tmp_path):
    s = Sketch()
    x = s.var("x")
    s.add("broadcast_add", x, s.add("slice_like", s.var("positions"), x, axes=(1,)))
    model = s.model(weights={"positions": np.ones((1, 600), "float32")}).given(shapes={"x": (2, None)})
    assert export(model, tmp_path / "m.onnx", verify=True).trials[-1].shapes["x"] == (2, 521)
