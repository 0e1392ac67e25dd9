import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mxdc
from mxdc.arrays import Spec, to_dense
from mxdc.formats.stored import Stored
from mxdc.formats.values import load_arrays
from mxdc.formats.weights import write_arrays
from support.graphs import Sketch
from support.networks import convnet, convnet_weights, embedding_twice
from support.oracle import run_in_mxnet
from support.random_graphs import OPERATORS, random_case

SAMPLES = Path(__file__).parents[2] / "samples"
pytestmark = pytest.mark.filterwarnings("ignore:.*prediction only")


def operators_of(model):
    return [node["op"] for node in mxdc.infer(model).to_json()["nodes"] if node["op"] != "null"]


def partitioned(model, *name_lists):
    for names in name_lists:
        result = mxdc.optimize(model, ["default"], {"op_names": names})
        assert result.culprit is None
        model = result.model
    return model


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_partitioning_twice_changes_no_output_and_no_gradient(seed):
    case, choose = random_case(seed, "float64"), random.Random(seed)
    model = partitioned(
        case.model(), *(choose.sample([*OPERATORS, "_CachedOp"], choose.randint(3, 16)) for _ in range(2))
    )
    outputs, gradients = case.reference()
    assert model.output_names == case.model().output_names
    np.testing.assert_allclose(list(mxdc.run(model).values()), outputs, rtol=1e-9, atol=1e-9)
    planned = mxdc.plan(model, static_alloc=seed % 2 == 0, grad_req=case.reqs)
    for name, got in mxdc.backward(planned, head_grads=case.head_grads, initial_grads=case.initial_grads).items():
        np.testing.assert_allclose(got, gradients[name], rtol=1e-9, atol=1e-9)


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_partitioning_twice_changes_no_storage_type(seed):
    choose, s = random.Random(seed), Sketch()
    unary = ["square", "abs", "negative", "tanh", "exp", "_copy"]
    rows = [s.var(f"rows{index}", (4, 6), __storage_type__=2) for index in range(2)]
    for _ in range(choose.randint(1, 5)):
        name = choose.choice([*unary, "elemwise_add", "elemwise_mul"])
        rows.append(s.add(name, *(choose.choice(rows) for _ in range(1 if name in unary else 2))))
    table = s.var("table", (6, 3))
    lookup = s.add("Embedding", s.var("ids", (4,)), table, input_dim=6, output_dim=3, sparse_grad=True)
    s.add("elemwise_add", s.add("dot", rows[-1], table), lookup)
    model = s.model().cut([s.nodes[-1]["name"], s.nodes[rows[-1][0]]["name"]])
    names = [*unary, "elemwise_add", "elemwise_mul", "dot", "Embedding", "_CachedOp"]
    after = partitioned(model, *(choose.sample(names, choose.randint(2, 9)) for _ in range(2)))
    assert mxdc.infer(after).outputs == mxdc.infer(model).outputs
    was, now = (mxdc.backward(mxdc.plan(each, grad_req={"rows*": "null"}))["table"] for each in (model, after))
    assert type(now) is type(was)
    np.testing.assert_allclose(to_dense(now), to_dense(was), rtol=1e-4, atol=1e-5)


def test_a_group_never_closes_a_cycle_and_takes_a_repeated_input_once():
    s = Sketch()
    x = s.var("x", (2,))
    first = s.add("elemwise_mul", x, x)
    s.add("elemwise_add", first, s.add("sin", first))
    nodes = mxdc.infer(partitioned(s.model(), ["elemwise_mul", "elemwise_add"])).to_json()["nodes"]
    assert [(node["op"], len(node["inputs"])) for node in nodes[1:]] == [("_CachedOp", 1), ("sin", 1), ("_CachedOp", 2)]


def test_output_names_and_auxiliary_states_survive_saving(tmp_path):
    model = convnet().model(weights=convnet_weights())
    mxdc.save(partitioned(model, ["BatchNorm", "FullyConnected", "Softmax"]), tmp_path / "graph.json")
    assert mxdc.load(tmp_path / "graph.json").output_names == ["softmax_output"]
    assert b"aux:bn0_moving_var" in (tmp_path / "graph.params").read_bytes()


def test_a_sparse_gradient_stays_sparse_through_a_partition():
    gradients = mxdc.plan(partitioned(embedding_twice().model(), ["Embedding"])).to_json()["gradients"]
    assert {each["name"]: each["stype"] for each in gradients}["table"] == "row_sparse"


def test_inference_leaves_plain_operators_and_no_label():
    result = mxdc.optimize(convnet().model(weights=convnet_weights()), ["inference"])
    assert operators_of(result.model) == ["Convolution", "Activation", "Pooling", "FullyConnected", "softmax"]
    assert result.model.variable_names == ["data", "conv0_folded_weight", "conv0_folded_bias", "fc0_weight", "fc0_bias"]
    assert (result.model.output_names, result.culprit) == (["softmax_output"], None)
    assert result.stages[-1].difference < 1e-6


@pytest.mark.parametrize(
    ("op", "attrs", "data", "weight"),
    [
        ("Deconvolution", {"kernel": (2, 2), "num_filter": 6, "num_group": 2}, (1, 4, 3, 3), (4, 3, 2, 2)),
        ("FullyConnected", {"num_hidden": 6, "no_bias": True}, (2, 5), (6, 5)),
        ("Convolution", {"kernel": (2,), "num_filter": 6, "no_bias": True}, (1, 4, 5), (6, 4, 2)),
    ],
)
@pytest.mark.parametrize("backend", ["inference", "fuse"])
def test_folding_into_each_kind_of_layer(op, attrs, data, weight, backend):
    s, rng = Sketch(), np.random.default_rng(0)
    slots = ("gamma", "beta", "mean", "var")
    s.add("BatchNorm", s.add(op, s.var("data", data), s.var("w"), **attrs), *map(s.var, slots))
    weights = {name: rng.uniform(0.5, 2, 6).astype("float32") for name in slots} | {"w": rng.random(weight, "float32")}
    result = mxdc.optimize(s.model(weights=weights), [backend])
    assert (len(operators_of(result.model)), result.stages[-1].difference < 1e-6) == (1, True)


def test_constants_fold_and_repeats_merge():
    s = Sketch()
    x, w = s.var("x", (2, 3)), s.add("exp", s.add("transpose", s.var("w")))
    s.add("dot", s.add("elemwise_mul", s.add("sin", x), s.add("sin", x)), w)
    result = mxdc.optimize(s.model(weights={"w": np.ones((4, 3), "float32")}), ["inference"])
    assert (operators_of(result.model), result.culprit) == (["sin", "elemwise_mul", "dot"], None)


def test_fuse_has_extra_inputs_and_its_gradients_are_those_of_prediction():
    model = convnet(head=None).model(weights=convnet_weights()).given(shapes={"data": (2, 3, 8, 8)})
    result = mxdc.optimize(model, ["fuse"])
    assert (operators_of(result.model)[0], result.stages[-1].extra_inputs) == ("_fused_layer", 2)
    with pytest.warns(mxdc.MxdcWarning, match="`fuse` made this graph for prediction only"):
        planned = mxdc.plan(result.model, train=False)
    fused, plain = mxdc.backward(planned), mxdc.backward(mxdc.plan(model, train=False))
    for name, gradient in plain.items():
        np.testing.assert_allclose(fused[name], gradient, rtol=1e-4, atol=1e-5)


def test_the_sample_backends_chain_and_the_extra_input_survives(cli):
    load = ("--load", SAMPLES / "backends.py")
    status, out, _ = cli(
        "optimize",
        SAMPLES / "strokes",
        *load,
        "--backend",
        "transposed",
        "--backend",
        "fold_scale",
        "-o",
        "out.json",
        "--json",
    )
    assert (status, [stage["extra_inputs"] for stage in json.loads(out)["stages"]]) == (0, [0, 1, 1])
    saved = mxdc.load("out.json")
    assert {"dense_weight_transposed", "conv0_fwd_scaled_weight"} <= set(saved.inner.bindings.weights)
    assert "conv0_weight" not in saved.inner.bindings.weights
    assert "transposed" in cli("optimize", "--list", *load).out


BROKEN = """
from mxdc import graph_pass

def broken(name):
    def register(change):
        def run(graph, weights, options):
            change(graph, weights, {node.name: node for node in graph.nodes})
            return graph, weights
        graph_pass(name)(run)
    return register

@broken("changes")
def _(graph, weights, nodes): weights["fc0_bias"] = weights["fc0_bias"] * 3
@broken("misfit")
def _(graph, weights, nodes): nodes["fc0"].attrs["num_hidden"] = "6"
@broken("cycle")
def _(graph, weights, nodes): nodes["relu0"].inputs[0] = nodes["pool0"]
@broken("typo")
def _(graph, weights, nodes): graph.replace(nodes["relu0"], graph.add("rleu", "new", nodes["bn0"]))
@broken("loses")
def _(graph, weights, nodes): del weights["fc0_bias"]
@broken("scribbles")
def _(graph, weights, nodes): weights["fc0_bias"] += 1
"""


@pytest.mark.parametrize(
    ("backend", "expected", "said"),
    [
        ("changes", 1, "the backend `changes` changes the outputs"),
        ("misfit", 2, "the backend `misfit` failed: `fc0_weight` does not fit `fc0`"),
        ("cycle", 2, "depends on itself"),
        ("typo", 2, "`new` (rleu): there is no such operator"),
        ("loses", 2, "reads `fc0_bias`, but the weights have no such array"),
        ("scribbles", 2, "broken.py:23"),
    ],
)
def test_a_faulty_backend_is_named_and_nothing_is_written(cli, backend, expected, said):
    Path("broken.py").write_text(BROKEN)
    mxdc.save(convnet().model(weights=convnet_weights()), "graph.json")
    status, _, err = cli(
        "optimize", "--load", "broken.py", "--backend", backend, "--backend", "inference", "-o", "out.json"
    )
    assert (status, Path("out.json").exists()) == (expected, False)
    assert said in err


@pytest.mark.oracle
def test_mxnet_runs_the_inference_result_for_resnet18_v2(cli):
    make = """
import mxnet as mx, numpy as np
net = mx.gluon.model_zoo.vision.resnet18_v2()
net.initialize(mx.init.Xavier(magnitude=2))
net.hybridize()
x = mx.nd.random.normal(shape=(2, 3, 64, 64))
for _ in range(3):
    with mx.autograd.record():
        y = net(x)
    y.backward()
net.export("resnet")
np.savez("original.npz", x=x.asnumpy(), y=net(x).asnumpy())
"""
    run_in_mxnet(make)
    assert (
        cli("optimize", "resnet", "--shape", "data=2,3,64,64", "--backend", "inference", "-o", "lean.json").status == 0
    )
    replay = """
import mxnet as mx, numpy as np
net = mx.gluon.SymbolBlock.imports("lean.json", ["data"], "lean.params")
np.save("lean.npy", net(mx.nd.array(np.load("original.npz")["x"])).asnumpy())
"""
    run_in_mxnet(replay)
    assert Path("lean.json").read_text().count('"BatchNorm"') < Path("resnet-symbol.json").read_text().count(
        '"BatchNorm"'
    )
    np.testing.assert_allclose(np.load("lean.npy"), np.load("original.npz")["y"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("backend", ["default", "inference"])
def test_a_weight_that_a_backend_leaves_alone_stays_bfloat16(backend, cli):
    s = Sketch()
    s.add("FullyConnected", s.var("data", (1, 3)), s.var("w"), num_hidden=2, no_bias=True)
    s.save(Path("graph.json"))
    write_arrays(Path("graph.params"), {"w": Stored(Spec((2, 3), "bfloat16"), lambda: np.ones((2, 3), "float32"), "w")})
    options = ["--option", "op_names=FullyConnected"] * (backend == "default")
    assert cli("optimize", "--backend", backend, *options, "-o", "out.json").status == 0
    assert [stored.spec.dtype for stored in load_arrays("out.params").values()] == ["bfloat16"]
