"""`diff` names the first difference."""

import numpy as np
import onnx
import pytest

import mxdc
from mxdc.api.diff import diff
from mxdc.api.export import export
from mxdc.api.run import activations
from support.graphs import Sketch
from support.networks import convnet, convnet_weights

SHAPES = {"data": (2, 3, 8, 8)}


def network(prefix="", weights=None, **changes):
    """`changes` gives attributes by node."""
    s = convnet(prefix)
    for node in s.nodes:
        node.setdefault("attrs", {}).update(changes.get(node["name"], {}))
        node["name"] = node["name"] if node["op"] == "null" else prefix + node["name"]
    return s.model(weights=weights or convnet_weights(prefix)).given(shapes=SHAPES)


def nudged(name, prefix=""):
    weights = convnet_weights(prefix)
    weights[prefix + name].flat[1] += 0.5
    return weights


def found(result):
    return [(each.kind, each.name) for each in result.differences]


def chain(*names):
    s = Sketch()
    x = s.var("x", (2, 2))
    for index, name in enumerate(names):
        x = s.add(name, x, name=f"n{index}")
    return s.model()


def test_names_spellings_and_stated_defaults_make_no_difference():
    result = diff(network(), network("net7_", conv0={"stride": "[1, 1]", "workspace": "64", "num_group": "1"}))
    assert (result.same, result.output_difference, result.compared) == (
        True,
        0,
        {"nodes": 7, "weights": 8, "layers": 7},
    )


def test_a_changed_weight_in_the_middle_names_its_layer():
    result = diff(network(), network("net7_", nudged("bn0_beta", "net7_")))
    assert found(result) == [("weight", "bn0"), ("value", "bn0")]
    assert "`bn0_beta`: 1 of 4 values changed" in result.first.detail


def test_a_changed_attribute_names_its_layer():
    result = diff(network(), network(pool0={"pool_type": "avg"}))
    assert found(result) == [("attribute", "pool0"), ("value", "pool0")]
    assert result.first.detail == "pool_type is max against avg"


def test_differences_come_in_graph_order():
    assert diff(network(), network(weights=nudged("fc0_bias"), bn0={"eps": "0.1"})).first.name == "bn0"


def test_an_added_removed_or_replaced_node_is_the_only_difference():
    plain = chain("relu", "exp", "relu", "exp")
    assert found(diff(plain, chain("relu", "exp", "sin", "relu", "exp"))) == [("missing", "n2")]
    assert found(diff(plain, chain("relu", "relu", "exp"))) == [("missing", "n1")]
    assert found(diff(plain, chain("relu", "exp", "tanh", "exp"))) == [("operator", "n2")]


def test_swapped_inputs():
    def difference(order):
        s = Sketch()
        s.add("elemwise_sub", *(s.var(name) for name in order), name="y")
        return s.model()

    assert diff(difference("ab"), difference("ba")).first[:2] == ("inputs", "y")


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        ("shape", {"shapes": {"x": (3, 2)}}),
        ("dtype", {"dtypes": {"x": "float16"}}),
        ("storage", {"stypes": {"x": "csr"}}),
    ],
)
def test_a_fact_is_reported_once_where_it_starts(kind, said):
    assert found(diff(chain("relu", "abs"), chain("relu", "abs").given(**said))) == [(kind, "n0")]


def test_inside_a_subgraph():
    def wrapped(scalar):
        inner, s = Sketch(), Sketch()
        inner.add("_mul_scalar", inner.var("x"), scalar=scalar, name="scale")
        s.add("_CachedOp", s.var("x"), subgraphs=[inner.document()], name="block")
        return s.model()

    assert found(diff(wrapped(2), wrapped(3))) == [("attribute", "block/scale")]


def test_weights_must_be_equal_unless_there_is_a_tolerance():
    a = {"arg:w": np.float32([1, np.nan]), "b": np.zeros(2), "only": np.zeros(1)}
    b = {"w": np.float32([1 + 1e-7, np.nan]), "b": np.zeros(3), "extra": np.zeros(1)}
    rest = [("shape", "b"), ("missing", "only"), ("missing", "extra")]
    assert found(diff(a, b)) == [("weight", "w"), *rest]
    assert found(diff(a, b, tolerance=1e-5)) == rest
    assert diff(a, a).same


def test_against_another_converters_file(tmp_path):
    """Its values are named after the nodes, and its input and output otherwise."""
    export(network(weights=nudged("bn0_beta")), tmp_path / "m.onnx")
    file = onnx.load(tmp_path / "m.onnx")
    new = {"data": "input0", "softmax_output": "output0"}
    for node in file.graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [new.get(name, name.removesuffix("_output")) for name in names]
    file.graph.input[0].name, file.graph.output[0].name = "input0", "output0"
    onnx.save(file, tmp_path / "m.onnx")
    assert diff(network(weights=nudged("bn0_beta")), tmp_path / "m.onnx").same
    assert diff(tmp_path / "m.onnx", convnet().model(weights=convnet_weights())).first[:2] == ("value", "bn0")


def test_against_saved_activations_and_against_weights():
    saved = activations(network())
    assert diff(network(), saved).same
    assert diff(network(weights=nudged("fc0_bias")), saved).first.name == "fc0"
    assert found(diff(network(), nudged("fc0_bias"))) == [("weight", "fc0_bias")]
    with pytest.raises(mxdc.MxdcError, match="none of the arrays"):
        diff(network(), {"stranger": np.zeros(1)})
