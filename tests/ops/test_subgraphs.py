import numpy as np
import pytest

import mxdc
from support.graphs import Sketch, output
from support.networks import embedding_twice

RNG = np.random.default_rng(0)


def recurrence(dropout=False):
    """h <- tanh(h * w + x) over the rows of xs; gives every h and the last."""
    body, s = Sketch(), Sketch()
    h = body.add("elemwise_add", body.add("elemwise_mul", body.var("h"), body.var("w")), body.var("x"))
    h = body.add("tanh", body.add("Dropout", h) if dropout else h, name="squash")
    attrs = {
        "num_args": 4,
        "num_outputs": 2,
        "num_out_data": 1,
        "in_data_locs": [2],
        "in_state_locs": [0],
        "remain_locs": [1],
    }
    loop = s.add(
        "_foreach", s.var("xs"), s.var("h0"), s.var("w"), name="loop", subgraphs=[body.document(h, h)], **attrs
    )
    return s.model(loop, output(loop, 1))


def doubling(limit):
    """Doubles v while it is below `stop`, for at most `limit` steps."""
    condition, body, s = Sketch(), Sketch(), Sketch()
    condition.add("_lesser", condition.var("v"), condition.var("stop"))
    doubled = body.add("_mul_scalar", body.var("v"), scalar=2)
    attrs = {"num_args": 4, "num_outputs": 2, "num_out_data": 1, "max_iterations": limit}
    attrs |= {"cond_input_locs": [0, 1], "func_input_locs": [0], "func_var_locs": [0]}
    loop = s.add(
        "_while_loop",
        s.var("v"),
        s.var("stop"),
        subgraphs=[condition.document(), body.document(doubled, doubled)],
        **attrs,
    )
    return s.model(loop, output(loop, 1))


def test_foreach_equals_a_python_loop():
    values = {"xs": RNG.standard_normal((4, 3)), "h0": RNG.standard_normal(3), "w": RNG.standard_normal(3)}
    states = [values["h0"]]
    for x in values["xs"]:
        states.append(np.tanh(states[-1] * values["w"] + x))
    every, last = mxdc.run(recurrence().given(values)).values()
    np.testing.assert_allclose(every, states[1:])
    np.testing.assert_allclose(last, states[-1])


@pytest.mark.parametrize("dropout", [False, True])
def test_foreach_gradients_match_differences_with_the_same_dropout_masks(dropout):
    model = recurrence(dropout).given(shapes={"xs": (4, 30)})
    assert mxdc.infer(model)["w"].shape == (30,)
    assert mxdc.verify(mxdc.plan(model, static_alloc=True)).passed


@pytest.mark.parametrize(
    ("stop", "rows", "slope"), [(5, [2, 4, 8, 0], 14 + 8), (99, [2, 4, 8, 16], 30 + 16), (0, [0, 0, 0, 0], 1)]
)
def test_while_stops_early_at_the_limit_or_at_once(stop, rows, slope):
    model = doubling(4).given({"v": np.float32([1]), "stop": np.float32([stop])})
    stacked, last = mxdc.run(model).values()
    assert (stacked.ravel().tolist(), last.tolist()) == (rows, [max(*rows, 1)])
    assert mxdc.backward(mxdc.plan(model))["v"].tolist() == [slope]


@pytest.mark.parametrize(("flag", "value", "slope"), [(1, 9, 6), (0, -3, -1)])
def test_cond_takes_one_branch(flag, value, slope):
    graphs = [Sketch() for _ in range(3)]
    for sketch, op in zip(graphs, ("_copy", "square", "negative"), strict=True):
        sketch.add(op, sketch.var("inner"))
    s, locations = Sketch(), {"cond_input_locs": [0], "then_input_locs": [1], "else_input_locs": [1]}
    s.add(
        "_cond",
        s.var("flag"),
        s.var("x"),
        subgraphs=[each.document() for each in graphs],
        num_args=5,
        num_outputs=1,
        **locations,
    )
    model = s.model().given({"flag": np.float32([flag]), "x": np.float32([3])})
    assert next(iter(mxdc.run(model).values())).tolist() == [value]
    assert mxdc.backward(mxdc.plan(model))["x"].tolist() == [slope]


@pytest.mark.parametrize("depth", [1, 3])
def test_a_block_called_twice_keeps_a_row_sparse_gradient_at_any_depth(depth):
    block = Sketch()
    block.add("Embedding", block.var("ids"), block.var("table"), input_dim=20, output_dim=4, sparse_grad=True)
    for _ in range(depth - 1):
        block, inner = Sketch(), block
        block.add("_CachedOp", block.var("ids"), block.var("table"), subgraphs=[inner.document()])
    s = Sketch()
    table = s.var("table")
    s.add(
        "elemwise_add",
        *(s.add("_CachedOp", s.var(name), table, subgraphs=[block.document()]) for name in ("left", "right")),
    )
    planned = mxdc.plan(s.model().given({"left": np.float32([1, 5]), "right": np.float32([5, 7])}))
    gradient = mxdc.backward(planned)["table"]
    assert (gradient.stype, gradient.indices.tolist(), gradient.data[:, 0].tolist()) == (
        "row_sparse",
        [1, 5, 7],
        [1, 2, 1],
    )
    assert "fallback" not in {node["dispatch"] for node in planned.to_json()["nodes"]}


def test_add_merges_the_rows_of_a_sparse_gradient():
    model = embedding_twice().model().given({"left": np.float32([1, 1, 2]), "right": np.float32([2, 2, 2])})
    before = np.zeros((20, 4), "float32")
    before[[2, 9]] = 10
    gradient = mxdc.backward(mxdc.plan(model, grad_req={"table": "add"}), initial_grads={"table": before})["table"]
    assert (gradient.indices.tolist(), gradient.data[:, 0].tolist()) == ([1, 2, 9], [2, 14, 10])


def test_tables_open_subgraphs(cli):
    mxdc.save(recurrence(), "graph.json")
    assert "loop/squash " in cli("infer", "--shape", "xs=4,3", "--expand").out
    assert "loop/squash_backward" in cli("backward", "--shape", "xs=4,3", "--expand").out


def test_a_fused_batch_dot_without_an_inner_graph_follows_its_attributes():
    s = Sketch()
    s.add("_sg_onednn_batch_dot", s.var("a"), s.var("b"), name="y", transpose_b=True)
    a, b = np.random.default_rng(0).normal(size=(2, 2, 3, 4)).astype("float32")
    (found,) = mxdc.run(s.model().given(inputs={"a": a, "b": b})).values()
    np.testing.assert_allclose(found, a @ b.swapaxes(1, 2), atol=1e-5)


def test_an_int8_node_without_its_weights_range_is_inferred_and_refused():
    body, s = Sketch(), Sketch()
    body.add("FullyConnected", body.var("x"), body.var("w"), num_hidden=3, no_bias=True)
    x = s.add("_contrib_quantize_v2", s.var("x", (2, 4)))
    attrs = {"quantized": True, "enable_float_output": True}
    s.add(
        "_sg_mkldnn_fully_connected",
        x,
        s.var("w"),
        output(x, 1),
        output(x, 2),
        name="y",
        subgraphs=[body.document()],
        **attrs,
    )
    assert mxdc.infer(s.model())["y"] == ((2, 3), "float32", "default")
    with pytest.raises(mxdc.MxdcError, match="other ranges"):
        mxdc.run(s.model())
