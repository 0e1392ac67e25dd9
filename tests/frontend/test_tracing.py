"""Which model a script gives, and what is in it."""

import sys
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest

import mxdc
from mxdc.api.trace import trace
from support.oracle import run_in_mxnet

HEADER = "import numpy as np\nimport mxnet as mx\nfrom mxnet import autograd, gluon, nd\nfrom mxnet.gluon import nn\n"
X = np.arange(6, dtype="float32").reshape(2, 3) / 4 - 0.6


def traced(body, **options):
    Path("script.py").write_text(f"{HEADER}X = np.array({X.tolist()}, 'float32')\n{dedent(body)}")
    return trace("script.py", **options)


def outputs(model, **inputs):
    return list(mxdc.run(model.given(inputs)).values())


def block(*lines, args="x"):
    body = "\n        ".join(lines)
    return f"class Net(gluon.Block):\n    def forward(self, {args}):\n        {body}\n"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["y = x * 2", "y += x", "return y"], lambda x: 3 * x),
        (["y = nd.zeros_like(x)", "y[1] = x[0]", "y[0, 1:] = 5", "return y"], lambda x: [[0, 5, 5], x[0]]),
        (
            ["y = x + 0", "y[[0, 1], [2, 0]] = x[1, 1]", "return y"],
            lambda x: np.where([[0, 0, 1], [1, 0, 0]], x[1, 1], x),
        ),
        (["return x * nd.array([1, 2, 3]) + x.detach()"], lambda x: x * [2, 3, 4]),
        (
            ["return x[[1, 0], [0, 2]] + x[:, -1] + x[None, 0, 1:]"],
            lambda x: x[[1, 0], [0, 2]] + x[:, -1] + x[None, 0, 1:],
        ),
    ],
)
def test_a_block_that_is_not_hybridized_gives_a_graph_for_other_inputs(lines, expected, said):
    model = traced(block(*lines) + "Net()(nd.array(X))")
    np.testing.assert_allclose(outputs(model, data=X[::-1] * 3)[0], expected(X[::-1] * 3), rtol=1e-6)
    assert [each for each in said if each.severity == "warning"] == []


def test_one_array_given_twice_is_two_inputs():
    model = traced(block("return a - b", args="a, b") + "x = nd.array(X)\nNet()(x, x)")
    np.testing.assert_array_equal(outputs(model, data0=X, data1=-X)[0], 2 * X)


def test_weights_are_as_the_script_left_them_with_their_grad_req():
    model = traced("""
        net = nn.Dense(1, in_units=3, prefix="fc_")
        net.initialize()
        net(nd.array(X))
        net.weight.set_data(nd.ones((1, 3)))
        net.bias.grad_req = "null"
        gluon.loss.L2Loss()(nd.ones(2), nd.ones(2))
    """)
    np.testing.assert_allclose(outputs(model, data=X)[0], X.sum(1, keepdims=True), rtol=1e-6)
    reqs = {each["name"]: each["req"] for each in mxdc.plan(model).to_json()["gradients"]}
    assert (reqs["fc_weight"], reqs["fc_bias"]) == ("write", "null")


def test_a_recurrent_layer_and_a_module_take_another_batch_size():
    model = traced("net = gluon.rnn.GRU(2)\nnet.initialize()\nnet(nd.ones((4, 2, 3)))")
    assert outputs(model, data=np.ones((4, 5, 3), "float32"))[0].shape == (4, 5, 2)
    model = traced("""
        net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2), name="softmax")
        mx.mod.Module(net).fit(mx.io.NDArrayIter(X, np.zeros(2), 2), num_epoch=1)
    """)
    assert outputs(model, data=np.ones((7, 3), "float32"))[0].shape == (7, 2)


def test_a_recording_is_a_model():
    model = traced("""
        from mxnet import _deferred_compute as dc
        x = nd.array(X)
        with dc.context():
            y = x * x
        dc.get_symbol(y, inputs={"x": x})
    """)
    np.testing.assert_array_equal(outputs(model, x=X + 1)[0], (X + 1) ** 2)


def test_the_optimized_graph_is_the_model():
    model = traced("""
        net = nn.Dense(2, "relu")
        net.initialize()
        net.optimize_for(nd.array(X), backend="default", op_names="Activation")
    """)
    assert [node.op.spelling for node in model.graph.nodes][-2:] == ["FullyConnected", "_CachedOp"]


def test_a_branch_in_the_chosen_model_is_warned_of(said):
    traced(block("return x if x.sum() > 0 else -x") + "Net()(nd.array(X))")
    assert [(each.code, each.place) for each in said] == [("baked-in", "script.py:8")]


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["return nd.array(x.asnumpy() * 2)"], "not computed from its inputs"),
        (["y = x * 2", "row = y[0]", "row[:] = 1", "return y"], "script.py:10 writes into an array that shares"),
    ],
)
def test_a_model_that_cannot_be_traced_is_noted_with_the_reason(lines, reason, said):
    assert traced(block(*lines) + "Net()(nd.array(X))") is None
    assert reason in said[-1].message


@pytest.mark.parametrize("hybridize", [False, True])
def test_tracing_a_resnet_computes_nothing(hybridize, computed):
    model = traced(f"""
        net = gluon.model_zoo.vision.resnet50_v1()
        net.initialize(mx.init.Zero())
        net.hybridize({hybridize})
        assert net(nd.array(np.zeros((1, 3, 224, 224)))).softmax().shape == (1, 1000)
    """)
    assert sum(node.op.spelling == "Convolution" for node in model.graph.nodes) == 53
    assert computed == []


@pytest.mark.parametrize(
    ("use", "api", "name"),
    [("", None, "dense0_weight"), ("mx.np", None, "weight"), ("mx.np", 1, "dense0_weight"), ("", 2, "weight")],
)
def test_the_api_follows_the_script_unless_it_is_given(use, api, name):
    model = traced(f"net = nn.Dense(1)\nnet.initialize()\nnet(nd.array(X))\n{use}", api=api)
    assert model.variable_names[1] == name


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("import mxnet.numpy\nisinstance(1, mxnet.numpy.ndarray)", "dense0_weight"),
        ("from mxnet import np\nisinstance(1, np.ndarray)", "dense0_weight"),
        ("from mxnet.numpy import ndarray", "dense0_weight"),
        ("from mxnet import np\nisinstance(np.ones(1), np.ndarray)", "weight"),
    ],
)
def test_a_module_that_only_names_numpys_array_class_does_not_switch_the_api(module, name):
    Path(f"helper{len(module)}.py").write_text(module)
    model = traced(f"import helper{len(module)}\nnet = nn.Dense(1)\nnet.initialize()\nnet(nd.array(X))")
    assert model.variable_names[1] == name


def test_the_process_is_left_as_it_was():
    Path("helper_of_the_script.py").write_text("import mxnet.ndarray.sparse\nimport mxnet.gluon.data.vision.transforms")
    before = sys.argv[:], sys.path[:], sys.meta_path[:], sys.modules["__main__"], Path.cwd()
    traced("import os, helper_of_the_script\nos.chdir('..')")
    assert (sys.argv, sys.path, sys.meta_path, sys.modules["__main__"], Path.cwd()) == before
    assert not [name for name in sys.modules if name.startswith(("mxnet", "helper_of_the_script"))]


FIRST = """
    net = nn.HybridSequential()
    net.add(nn.Conv1D(2, 2), nn.BatchNorm(), nn.Swish(), gluon.rnn.LSTM(3, layout="NTC"), nn.Dense(2))
    net.initialize(mx.init.Normal(0.5))
    net.hybridize({})
    np.save("expected.npy", net(nd.array(X[:, None])).asnumpy())
"""
SECOND = """
    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.dense, self.norm, self.gru = nn.Dense(4, flatten=False), nn.LayerNorm(), gluon.rnn.GRU(2)

        def forward(self, x):
            a, b = mx.np.split(self.norm(self.dense(x)), 2, axis=-1)
            y = self.gru(mx.np.where(a > 0, a, b * 2).transpose(1, 0, 2) + mx.np.arange(2))
            return mx.npx.softmax(mx.np.concatenate([y[-1], y.mean(axis=0)], 1).reshape(-1, 2)[:, ::-1])

    net = Net()
    net.initialize(mx.init.Normal(0.5))
    net.hybridize({})
    np.save("expected.npy", net(mx.np.array(X[:, None])).asnumpy())
"""
LOAD = """
import mxnet as mx, numpy as np
net = mx.gluon.SymbolBlock.imports("graph.json", ["data"], "graph.params")
x = (mx.nd if mx.__version__ < "2" else mx.np).array(np.load("x.npy"))
np.save("got.npy", net(x).asnumpy())
"""


@pytest.mark.oracle
@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(("release", "script"), [("1.9.1", FIRST), ("2.0.0b1", SECOND)], ids=["1.9.1", "2.0.0b1"])
def test_mxnet_loads_what_was_traced(release, script, hybridize, tmp_path):
    mxdc.save(traced(script.format(hybridize)), "graph.json")
    np.save("x.npy", X[:, None])
    run_in_mxnet(LOAD, release=release, cwd=tmp_path)
    np.testing.assert_allclose(np.load("got.npy"), np.load("expected.npy"), rtol=1e-4, atol=1e-6)


MANY_MODELS = """
    import gc, weakref
    alive = []
    for units in range(1, 9):
        net = nn.Dense(units)
        net.initialize()
        net(nd.array(X)).wait_to_read()
        alive.append(weakref.ref(net.weight))
    gc.collect()
    assert sum(each() is not None for each in alive) <= 3
"""


@pytest.mark.parametrize(("select", "units"), [(None, 8), ("Dense_2", 2)])
def test_only_the_last_models_and_the_selected_one_stay_alive(select, units):
    assert outputs(traced(MANY_MODELS, select=select), data=X)[0].shape == (2, units)


@pytest.mark.parametrize(
    ("folder", "before", "version"),
    [("own", "", "2.0.0"), ("own", "nn.Dense(1)", "1.9.1"), ("site-packages", "", "1.9.1")],
)
def test_only_the_scripts_own_modules_switch_to_2_and_only_before_a_block(folder, before, version):
    Path(folder).mkdir()
    Path(folder, "plots.py").write_text("from mxnet import np, npx\n")

    body = f"import sys\nsys.path.append('{folder}')\n{before}\nimport plots\ndel sys.modules['plots']\n"
    traced(f"{body}plots.npx.set_np()\nassert mx.__version__ == '{version}' and np.int is int")


def test_numpy_is_as_in_mxnets_time_only_while_the_script_runs():
    before = np.save, np.fromstring
    rows = "[numpy.ones(1), numpy.fromstring('1 2', sep=' ')]"
    traced(f"from collections import Mapping\nimport numpy\nnumpy.save('rows.npy', {rows})")
    assert [len(row) for row in np.load("rows.npy", allow_pickle=True)] == [1, 2]
    assert (np.save, np.fromstring) == before
