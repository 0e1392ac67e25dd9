"""Graphs in the forms that MXNet's front ends really save. Shapes, dtypes and storage types are real MXNet's."""

import numpy as np
import pytest
from scipy.special import erf

import mxdc
from mxdc.arrays import Spec
from mxdc.inference.infer import infer_call
from mxdc.ir.graph import NUMPY
from mxdc.ops.base.registry import make
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext
from support.graphs import Sketch, output

X, V = np.arange(6, dtype="float32").reshape(3, 2), np.float32([1, 2])


def numpy_sketch():
    return Sketch(20000, np_shape=True)


def outputs(model):
    return [value.tolist() for value in mxdc.run(model).values()]


def apply(name, *values, **attributes):
    return call_now(make(name, len(values), NUMPY, **attributes), values, RunContext())[0]


def test_foreach_sees_a_vector_as_rows_of_one_value():
    body, s = Sketch(), Sketch()
    body.add("_mul_scalar", body.var("row"), scalar=2)
    places = {"in_data_locs": [0], "in_state_locs": [], "remain_locs": []}
    s.add("_foreach", s.var("v"), subgraphs=[body.document()], num_args=2, num_outputs=1, num_out_data=1, **places)
    model = s.model().given({"v": V})
    assert outputs(model) == [[[2], [4]]]
    assert mxdc.backward(mxdc.plan(model))["v"].tolist() == [2, 2]


def test_foreach_as_mxnet_2_exports_it():
    """No attributes, and each output has its own copies of the variables."""
    body, s = numpy_sketch(), numpy_sketch()
    heads = [
        body.add(op, body.var("state_subgraph0"), body.var("data_subgraph0")) for op in ("_npi_multiply", "_npi_add")
    ]
    x, v = s.var("x"), s.var("v")
    loop = s.add("_npx_foreach", x, x, v, v, subgraphs=[body.document(*heads)])
    model = s.model(loop, output(loop, 1)).given({"x": X, "v": V})
    assert outputs(model) == [[[0, 2], [2, 9], [12, 30]], [7, 11]]
    assert mxdc.backward(mxdc.plan(model))["v"].tolist() == (X.sum(0) + 1).tolist()


@pytest.mark.parametrize(("flag", "expected"), [(1, [1, 4]), (0, [-1, -2])])
def test_cond_as_mxnet_2_exports_it(flag, expected):
    graphs, s = [numpy_sketch() for _ in range(3)], numpy_sketch()
    for sketch, op, number in zip(graphs, ("_copy", "square", "negative"), (1, 0, 0), strict=True):
        sketch.add(op, sketch.var(f"data_subgraph{number}"))
    s.add("_npx_cond", s.var("flag"), s.var("v"), subgraphs=[each.document() for each in graphs])
    assert outputs(s.model().given({"flag": np.float32([flag]), "v": V})) == [expected]


@pytest.mark.parametrize(("op", "subgraphs"), [("_npx_while_loop", 2), ("_npi_choice", 0)])
def test_what_the_export_lost_for_good_is_named(op, subgraphs):
    inner, s = numpy_sketch(), numpy_sketch()
    inner.add("_copy", inner.var("data_subgraph0"))
    s.add(op, s.var("x"), subgraphs=[inner.document()] * subgraphs)
    with pytest.raises(mxdc.MxdcError, match="exported it without its attributes"):
        s.model()


def test_the_weights_of_an_int8_dense_layer_are_bytes_unless_quantized_by_channel():
    for by_channel, dtype in [(False, "int8"), (True, "float32")]:
        body, s = Sketch(), Sketch()
        body.add("FullyConnected", body.var("x"), body.var("w"), num_hidden=3, no_bias=True)
        attrs = {"quantized": True, "channel_wise_quantize": by_channel}
        s.add("_sg_mkldnn_fully_connected", s.var("x", (2, 4)), s.var("w"), subgraphs=[body.document()], **attrs)
        assert mxdc.infer(s.model().given(dtypes={"x": "uint8"}))["w"].dtype == dtype


def test_a_quantized_rnn_has_no_unknown_attribute():
    op = make("_contrib_quantized_rnn", mode="lstm", state_size=2, num_layers=1, quantized=True)
    assert op.unknown_keys() == []


@pytest.mark.parametrize(
    ("name", "attributes", "stypes", "expected"),
    [
        ("dot", {"transpose_b": True}, ["default", "csr"], "csr"),
        ("slice", {"begin": (1,), "end": (2,), "step": (1,)}, ["csr"], "csr"),
        ("slice", {"begin": (1, 0), "end": (2, 2), "step": (1, 1)}, ["csr"], "default"),
        ("_scatter_elemwise_div", {}, ["csr", "default"], "default"),
    ],
)
def test_storage_types(name, attributes, stypes, expected):
    specs = tuple(Spec((3, 3), "float32", stype) for stype in stypes)
    assert infer_call(make(name, **attributes), specs)[2][0] == expected


def test_values_of_the_rarer_numpy_forms():
    assert apply("_npi_pad", V, pad_width="[[1],[2]]").tolist() == [0, 1, 2, 0, 0]
    assert apply("_npi_max", X, axis=1, initial=2).tolist() == [2, 3, 5]
    assert apply("_npi_sum", X, initial=2) == 17
    assert apply("Custom:resize_fallback", V, new_shape=3).tolist() == [1, 2, 1]
    assert apply("fill_element_0index", X[:2], V + 6, V - 1).tolist() == [[7, 1], [2, 8]]
    assert apply("_onehot_encode", V - 1, X[:2]).tolist() == [[1, 0], [0, 1]]
    assert apply("_npi_eigvalsh", np.int32([[2, 1], [1, 2]])).dtype == "float64"


def test_a_window_mask_is_float32_whatever_the_scores_are():
    specs = Spec((1, 4, 1, 3), "float16"), Spec((1,), "int32"), Spec((1,), "int32")
    assert infer_call(make("_npx_sldwin_atten_mask_like", w=1, symmetric=True), specs)[1][0] == "float32"


def test_a_multivariate_normal_has_its_covariance():
    cov = np.float32([[2, 1], [1, 3]])
    drawn = apply("Custom:mvn_fallback", V, cov, size=20_000)
    np.testing.assert_allclose(drawn.mean(0), V, atol=0.05)
    np.testing.assert_allclose(np.cov(drawn.T), cov, atol=0.1)


def test_gelu_stays_right_far_from_zero():
    x = np.float32([sign * size for sign in (1, -1) for size in np.geomspace(0.1, 1e30, 2000)])
    s = Sketch()
    s.add("LeakyReLU", s.var("x"), act_type="gelu")
    expected = x * (0.5 + 0.5 * erf(x.astype("float64") / np.sqrt(2)))
    np.testing.assert_allclose(outputs(s.model().given({"x": x}))[0], expected, rtol=1e-6, atol=1e-6)


def test_the_twin_for_central_differences_shares_a_tie():
    s = Sketch()
    s.add("max", s.var("x"))
    graph, tied = s.graph(), np.float32([3, 1, 3])
    op = graph.nodes[-1].op
    given = mxdc.Given([np.float32([1])], [tied], [np.float32([3])], [True], RunContext())
    assert (op.gradient(given).tolist(), op.as_derivative().gradient(given).tolist()) == ([1, 0, 1], [0.5, 0, 0.5])


@pytest.mark.parametrize(("version", "dtype", "root"), [(10901, "int32", 2), (20000, "float32", np.float32(5**0.5))])
def test_numpy_functions_of_integers_give_floats_only_since_mxnet_2(version, dtype, root):
    s = Sketch(version, np_shape=True)
    s.add("_npi_sqrt", s.var("x"))
    (result,) = mxdc.run(s.model().given({"x": np.int32([5])})).values()
    assert (result.dtype, result[0]) == (dtype, root)


def test_truth_values_have_a_least_common_multiple():
    assert apply("_npi_lcm", np.array([True, False]), np.array([True, True])).tolist() == [True, False]


def test_attention_as_mxnet_2_fuses_it_has_no_inner_graph():
    projections = np.random.default_rng(0).standard_normal((2, 5, 24)).astype("float32")
    s = numpy_sketch()
    x = s.var("x")
    s.add("_sg_onednn_selfatt_valatt", s.add("_sg_onednn_selfatt_qk", x, heads=2), x, heads=2)
    queries, keys, values = (part.reshape(2, 5, 2, 4) for part in np.split(projections, 3, -1))
    expected = np.einsum("bshw,bthw,bthv->bshv", queries, keys, values).reshape(2, 5, 8)
    np.testing.assert_allclose(outputs(s.model().given({"x": projections}))[0], expected, atol=1e-4)


def test_coordinates_of_length_zero_are_refused():
    with pytest.raises(mxdc.OpError, match="no coordinates"):
        make("gather_nd").output_shape((3, 4), (0, 5))


@pytest.mark.parametrize("op", ["arcsin", "arccos", "arctanh", "erfinv", "arccosh", "_linalg_potrf", "_linalg_syevd"])
def test_random_inputs_are_valid_and_verify_raises_no_false_alarm(op):
    s = Sketch()
    s.add(op, s.var("x", (2, 4, 4)))
    assert np.isfinite(outputs(s.model())[0]).all()
    assert mxdc.verify(mxdc.plan(s.model())).passed
