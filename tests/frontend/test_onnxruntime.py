"""The backend `onnxruntime`, in each way that it is reached. The same model on numpy is the reference."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mxdc.mxnet.gluon import nn

import mxdc
from mxdc import mxnet as mx
from mxdc.exporters.onnx import installed, session
from mxdc.mxnet import autograd, gluon, nd
from support.graphs import Sketch
from support.networks import convnet, convnet_weights

X = np.random.default_rng(0).normal(size=(4, 3, 8, 8)).astype("float32")


@pytest.fixture
def engine(monkeypatch):
    """Lists "open" for each session that is made, and "run" for each call of one."""
    events = []
    for event, name in (("open", "__init__"), ("run", "run")):
        method = getattr(session.OnnxSession, name)
        monkeypatch.setattr(session.OnnxSession, name, lambda *a, e=event, m=method: events.append(e) or m(*a))
    return events


def assert_close(found, expected):
    found, expected = (each.asnumpy() if hasattr(each, "asnumpy") else each for each in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def network(*middle):
    mx.random.seed(0)
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), *middle, nn.GlobalAvgPool2D(), nn.Dense(3))
    net.initialize(mx.init.Xavier())
    net(nd.array(X))
    return net


def model():
    return convnet().model(weights=convnet_weights()).given({"data": X})


def only(outputs):
    (value,) = outputs.values()
    return value.copy()


class Doubling(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)


class DoublingProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Doubling()


@pytest.mark.parametrize("way", ["optimize_for", "hybridize", "environment"])
def test_a_block_predicts_in_one_session_for_all_sizes(way, engine, monkeypatch):
    reference, net = network(), network()
    if way == "optimize_for":
        net.optimize_for(nd.array(X), backend="onnxruntime", static_alloc=True)
    elif way == "hybridize":
        net.hybridize(backend="onnxruntime")
    else:
        monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "onnxruntime")
        net.hybridize()
    for count in (4, 2, 1, 3, 4):
        engine[:] = [event for event in engine if event == "open"]
        assert_close(net(nd.array(X[:count])), reference(nd.array(X[:count])))
        assert engine.count("run") == 1
    assert engine.count("open") == 2  # for the first size, and then for any batch


def test_the_environment_reaches_a_module_that_is_reshaped(engine, monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "onnxruntime")
    module = mx.mod.Module(mx.sym.load_json(json.dumps(convnet().document())))
    module.bind([("data", X.shape)], [("softmax_label", (4,))], for_training=False)
    weights = {name: nd.array(value) for name, value in convnet_weights().items()}
    module.set_params(weights, weights, allow_extra=True)
    expected = only(mxdc.run(model()))
    for count in (4, 2, 3, 4):
        module.forward(mx.io.DataBatch([nd.array(X[:count])]), is_train=False)
        assert_close(module.get_outputs()[0], expected[:count])
    assert (engine.count("open"), engine.count("run")) == (2, 4)


@pytest.mark.parametrize("train_mode", [True, False])
def test_recording_stays_on_numpy_and_the_next_prediction_sees_the_update(train_mode, engine):
    reference, net = network(), network()
    net.optimize_for(nd.array(X), backend="onnxruntime")
    for each in (reference, net):
        trainer = gluon.Trainer(each.collect_params(), "sgd", {"learning_rate": 0.5})
        for _ in range(2):
            engine.clear()
            with autograd.record(train_mode):
                loss = each(nd.array(X)).square().sum()
            loss.backward()
            trainer.step(4)
            assert not engine
    for name, parameter in reference.collect_params().items():
        assert_close(net.collect_params()[name].data(), parameter.data())
    assert_close(net(nd.array(X)), reference(nd.array(X)))
    assert "run" in engine


def test_a_weight_that_changes_before_every_call_stops_making_sessions(engine):
    reference, net = network(), network()
    net.optimize_for(nd.array(X), backend="onnxruntime")
    for _ in range(6):
        for each in (reference, net):
            each[0].weight.data()[0] += 0.25
        assert_close(net(nd.array(X)), reference(nd.array(X)))
    assert engine.count("open") == 3


def test_a_custom_operator_stays_on_numpy_between_two_groups(engine, said):
    mx.operator.register("test_doubling")(DoublingProp)
    reference, net = (network(nn.HybridLambda(lambda F, x: F.Custom(x, op_type="test_doubling"))) for _ in range(2))
    net.optimize_for(nd.array(X), backend="onnxruntime")
    engine.clear()
    assert_close(net(nd.array(X)), reference(nd.array(X)))
    assert engine == ["run", "run"]
    (message,) = [each.message for each in said if each.code == "stays-on-numpy"]
    assert "1 of 6 nodes" in message and "your own code" in message


def test_it_goes_on_from_another_backend_and_exports_plain_operators(engine):
    reference, net = network(), network()
    net.optimize_for(nd.array(X), backend="inference")
    net.optimize_for(nd.array(X), backend="onnxruntime", clear=False)
    assert "run" in engine
    graph, weights = net.export("net")
    with open(graph) as file:
        operators = {node["op"] for node in json.load(file)["nodes"]}
    assert operators == {"null", "Convolution", "Activation", "Pooling", "FullyConnected"}
    assert_close(gluon.SymbolBlock.imports(graph, ["data"], weights)(nd.array(X)), reference(nd.array(X)))


def test_a_symbol_is_partitioned_without_shapes(engine):
    symbol = mx.sym.load_json(json.dumps(convnet(head=None).document())).optimize_for("onnxruntime")
    arrays = {name: nd.array(value) for name, value in (convnet_weights() | {"data": X}).items()}
    expected = only(mxdc.run(convnet(head=None).model(weights=convnet_weights()).given({"data": X})))
    for each in (symbol, pickle.loads(pickle.dumps(symbol))):
        assert_close(each.bind(mx.cpu(), arrays, aux_states=arrays).forward()[0], expected)
    assert "run" in engine


def test_a_runner_follows_sizes_and_weights_and_says_what_ran_where(engine):
    reference, runner = mxdc.Runner(model()), mxdc.Runner(model(), backend="onnxruntime")
    for inputs in ({}, {"data": X[:3]}, {"fc0_bias": np.arange(5)}, {"data": np.ones((1, 3, 9, 9))}):
        assert_close(only(runner.run(inputs)), only(reference.run(inputs)))
    assert engine.count("run") == 4
    names = ["conv0", "bn0", "relu0", "pool0", "drop0", "fc0", "softmax"]
    assert (runner.placement, reference.placement) == ({"numpy": [], "onnxruntime": names}, {"numpy": names})


def test_random_and_sparse_nodes_stay_on_numpy():
    s = Sketch()
    product = s.add("dot", s.var("rows", (3, 4), __storage_type__="2"), s.var("w", (4, 2)), name="product")
    noise = s.add("_random_normal", shape=(3, 2), name="noise")
    s.add("tanh", s.add("elemwise_add", product, noise, name="sum"), name="squash")
    runner = mxdc.Runner(s.model(), backend="onnxruntime", seed=3)
    assert_close(only(runner.run()), only(mxdc.Runner(s.model(), backend="onnxruntime", seed=3).run()))
    assert runner.placement == {"numpy": ["product", "noise"], "onnxruntime": ["sum", "squash"]}


def test_a_variable_of_which_only_the_shape_is_read_needs_no_value():
    s = Sketch()
    s.add("reshape_like", s.var("data"), s.var("like", (8, 96)))
    found = only(mxdc.Runner(s.model().given({"data": X}), backend="onnxruntime").run())
    assert np.array_equal(found, X.reshape(8, 96))


def test_nodes_of_one_name_are_not_mixed_up():
    s = Sketch()
    data = s.var("data", (2, 3))
    parts = [s.add(op, s.add("Dropout", data, p=0, mode="always", name="same"), name="same") for op in ("sin", "cos")]
    kept = [s.add("Dropout", part, p=0, mode="always", name="same") for part in parts]
    s.add("elemwise_sub", *kept, name="difference")
    runner = mxdc.Runner(s.model(), backend="onnxruntime")
    assert_close(only(runner.run()), only(mxdc.run(s.model())))
    assert runner.placement["onnxruntime"] == ["same", "same", "difference"]


def test_a_group_that_does_not_export_for_later_inputs_runs_on_numpy_with_a_warning(said):
    s = Sketch(20000, True)
    s.add("_npi_tanh", s.var("data"), name="squash")
    runner = mxdc.Runner(s.model().given({"data": X}), backend="onnxruntime")
    runner.run()
    assert only(runner.run({"data": X[:0]})).shape == (0, 3, 8, 8)
    assert runner.placement == {"numpy": ["squash"]}
    assert [each.severity for each in said if each.code == "stays-on-numpy"] == ["warning"]


def test_optimize_compares_what_the_engine_computes_and_its_file_runs_there(cli, engine, monkeypatch):
    mxdc.save(model(), "net.json")
    arguments = ["net.json", "--shape", "data=2,3,8,8"]
    assert cli("optimize", *arguments, "--backend", "onnxruntime", "-o", "out.json").status == 0
    engine.clear()
    assert cli("run", "out.json", *arguments[1:]).status == 0
    assert engine == ["open", "run"]
    run = session.OnnxSession.run
    monkeypatch.setattr(session.OnnxSession, "run", lambda *a: [value[:, ::-1] for value in run(*a)])
    assert cli("optimize", *arguments, "--backend", "onnxruntime").status == 1


def test_the_command_reports_the_placement_and_runs_samples(cli, engine):
    mxdc.save(model(), "net.json")
    np.save("x.npy", X)
    command = ["run", "net.json", "--input", "data=x.npy", "--backend", "onnxruntime"]
    report = json.loads(cli(*command, "--option", "providers=CPUExecutionProvider", "--json").out)
    assert report["placement"]["numpy"] == []
    assert cli(*command, "--batch-size", "3", "-o", "rows.npz").status == 0
    assert_close(np.load("rows.npz")["softmax_output"], only(mxdc.run(model())))
    assert engine.count("run") == 3
    assert "numpy runs this" in cli(*command, "--train").err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--backend", "fuse"], "mxdc optimize"),
        (["--option", "providers=CPUExecutionProvider"], "no option `providers`"),
        (["--backend", "onnxruntime", "--option", "provider=x"], "no option `provider`"),
        (["--backend", "onnxruntime", "--option", "providers=Magic"], "no execution provider `Magic`"),
        (["--backend", "onnxruntime", "--all"], "leave out --backend"),
    ],
)
def test_the_command_refuses(cli, arguments, words):
    mxdc.save(model(), "net.json")
    outcome = cli("run", "net.json", "--shape", "data=1,3,8,8", *arguments)
    assert outcome.status == 2 and words in outcome.err


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_predicts_and_ends():
    script = """
import os, signal, sys, mxdc
model = mxdc.load(sys.argv[1]).given(shapes={"data": (1024, 1, 16, 16)})
runner = mxdc.Runner(model, backend="onnxruntime", threads=2)
before = runner.run()["softmax_output"].copy()
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1] != 0)
signal.alarm(20)
sys.exit(not (runner.run()["softmax_output"] == before).all())
"""
    sample = Path(__file__).parents[2] / "samples/strokes"
    assert subprocess.run([sys.executable, "-c", script, sample], capture_output=True).returncode == 0


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(installed, "find_spec", lambda _: None)
    with pytest.raises(mx.MXNetError, match="pip install onnx onnxruntime"):
        network().optimize_for(nd.array(X), backend="onnxruntime")
