"""The plain kernels of the hot operators against their definitions, their shape rules, and their refusals."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import mxdc
from mxdc.arrays import RowSparse
from mxdc.ops.base.registry import make
from mxdc.runtime.bind import call_now
from mxdc.runtime.context import RunContext
from support.graphs import Sketch


def apply(name, *inputs, training=False, **attrs):
    return call_now(make(name, **attrs).in_mode(training, 0), inputs, RunContext())


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


AXES = st.lists(
    st.tuples(*(st.integers(*span) for span in [(1, 5), (1, 3), (1, 3), (1, 2), (0, 2)])), min_size=1, max_size=3
)


@settings(max_examples=40)
@given(AXES, st.integers(1, 2), st.booleans())
def test_convolution_is_its_sum_and_deconvolution_its_transpose(axes, groups, channels_last):
    sizes, kernel, stride, dilate, pad = map(np.array, zip(*axes, strict=True))
    room = sizes + 2 * pad - (kernel - 1) * dilate - 1
    assume(room.min() >= 0)
    data, weight = normal(2, 2 * groups, *sizes), normal(3 * groups, 2, *kernel)
    expected = np.zeros((2, groups, 3, *room // stride + 1))
    for place, tap in product(np.ndindex(expected.shape[3:]), np.ndindex(*kernel)):
        source = place * stride + tap * dilate - pad
        if ((source >= 0) & (source < sizes)).all():
            pixel, filters = data[(..., *source)].reshape(2, groups, 2), weight[(..., *tap)].reshape(groups, 3, 2)
            expected[(..., *place)] += np.einsum("ngc,gkc->ngk", pixel, filters)
    expected = expected.reshape(2, -1, *expected.shape[3:])

    attrs = {"kernel": kernel, "stride": stride, "dilate": dilate, "pad": pad, "adj": room % stride}
    attrs = {key: tuple(value.tolist()) for key, value in attrs.items()} | {"num_group": groups, "no_bias": True}
    if channels_last:
        attrs["layout"] = f"N{'DHW'[-len(axes) :]}C"
        data, weight, expected = (np.moveaxis(each, 1, -1).copy() for each in (data, weight, expected))
    np.testing.assert_allclose(
        apply("Convolution", data, weight, num_filter=3 * groups, **attrs)[0], expected, atol=1e-12
    )
    dy = normal(*expected.shape)
    (transposed,) = apply("Deconvolution", dy, weight, num_filter=2 * groups, **attrs)
    assert np.vdot(transposed, data) == pytest.approx(np.vdot(dy, expected))


@pytest.mark.parametrize(
    ("name", "attrs", "expected"),
    [
        ("Pooling", {}, [-1, -2, -4]),
        ("Pooling", {"pool_type": "sum"}, [-3, -9, -4]),
        ("Pooling", {"pool_type": "avg"}, [-1, -3, -2]),  # the padding counts, and the overhang does not
        ("Pooling", {"pool_type": "avg", "count_include_pad": False}, [-1.5, -3, -4]),
        ("Pooling", {"pool_type": "lp", "p_value": 2}, [5**0.5, 29**0.5, 4]),
        ("Pooling_v1", {}, [0, -2, 0]),  # it pads with zeros
        ("Pooling_v1", {"pool_type": "avg"}, [-1, -3, -4 / 3]),
    ],
)
def test_pooling_at_the_edges(name, attrs, expected):
    window = {"kernel": (1, 3), "stride": (1, 2), "pad": (0, 1), "pooling_convention": "full"}
    np.testing.assert_allclose(
        apply(name, -np.arange(1.0, 5).reshape(1, 1, 1, 4), **window, **attrs)[0].ravel(), expected
    )


@pytest.mark.parametrize("attrs", [{"kernel": (2, 2)}, {"global_pool": True}])
def test_the_first_of_equal_maxima_gets_the_gradient(attrs):
    sketch = Sketch()
    model = sketch.model(sketch.add("Pooling", sketch.var("data"), **attrs))
    gradients = mxdc.backward(mxdc.plan(model.given({"data": np.array([[[[0.0, 1], [1, 1]]]])})))
    assert gradients["data"].ravel().tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("name", ["BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm"])
def test_moving_statistics_take_the_biased_variance_and_momentum_weights_the_old_value(name):
    op, inputs = make(name, momentum=0.75).in_mode(True, 0), [normal(5, 2, 3), *np.ones((4, 2))]
    states = op.new_states(inputs, call_now(op, inputs, RunContext()))
    np.testing.assert_allclose(states[3], 0.75 + 0.25 * inputs[0].mean((0, 2)))
    np.testing.assert_allclose(states[4], 0.75 + 0.25 * inputs[0].var((0, 2)))


def test_a_partitioned_batch_norm_with_relu_takes_the_attributes_of_the_original():
    values = {"data": normal(5, 2), "gamma": normal(2), "beta": np.ones(2), "mean": np.zeros(2), "var": np.ones(2)}
    inner, outer = Sketch(), Sketch()
    inner.add("Activation", inner.add("BatchNorm", *map(inner.var, values), eps=3, fix_gamma=False), act_type="relu")
    outer.add("_contrib_BatchNormWithReLU", *map(outer.var, values), subgraphs=[inner.document()])
    (found,) = mxdc.run(outer.model().given(values)).values()
    np.testing.assert_allclose(found, np.maximum(values["data"] * values["gamma"] / 2 + 1, 0))


def test_softmax_is_zero_past_the_length_and_survives_large_values():
    (found,) = apply("softmax", np.array([[1e4, 1e4, np.inf], [1, 2, 3]]), np.array([2, 0]), use_length=True)
    assert found.tolist() == [[0.5, 0.5, 0], [0, 0, 0]]


def test_a_row_sparse_weight_may_lack_rows():
    data, weight = normal(3, 4), RowSparse(normal(2, 4), [0, 3], (5, 4))
    bias = RowSparse(normal(1, 1), [2], (5, 1))
    expected = data @ weight.to_dense().T + bias.to_dense().ravel()
    np.testing.assert_allclose(apply("FullyConnected", data, weight, bias, num_hidden=5)[0], expected)


def test_each_sequence_runs_for_its_own_length_in_both_directions():
    attrs = {"mode": "lstm", "state_size": 2, "num_layers": 2, "bidirectional": True, "state_outputs": True}
    data, parameters, states, lengths = normal(4, 3, 2), normal(224), normal(2, 4, 3, 2), np.array([4, 1, 3])
    together = apply("RNN", data, parameters, *states, lengths, use_sequence_length=True, **attrs)
    for index, length in enumerate(lengths):
        alone = apply("RNN", data[:length, [index]], parameters, *states[:, :, [index]], **attrs)
        for whole, part in zip([together[0][:length], *together[1:]], alone, strict=True):
            np.testing.assert_allclose(whole[:, [index]], part)
        assert not together[0][length:, index].any()


def test_lstm_state_clipping_bounds_the_cell_and_can_stop_nan():
    attrs = {"mode": "lstm", "state_size": 1, "num_layers": 1, "state_outputs": True}
    attrs |= {"lstm_state_clip_min": -1, "lstm_state_clip_max": 2}
    inputs = np.zeros((1, 3, 1)), np.zeros(16), np.zeros((1, 3, 1)), np.array([[[-9], [9], [np.nan]]])
    np.testing.assert_array_equal(apply("RNN", *inputs, **attrs)[2].ravel(), [-1, 2, np.nan])
    np.testing.assert_array_equal(apply("RNN", *inputs, lstm_state_clip_nan=True, **attrs)[2].ravel(), [-1, 2, -1])


def inferred(name, shapes, **attrs):
    """The shapes of the inputs and then of the output, where 0 is an unknown size."""
    sketch = Sketch()
    node = sketch.add(name, *(sketch.var(f"x{index}", shape) for index, shape in enumerate(shapes)), **attrs)
    found = mxdc.infer(sketch.model(node)).to_json()
    return [tuple(size or 0 for size in each["shape"]) for each in (*found["inputs"], *found["outputs"])]


CONVOLUTION = {"kernel": (3, 3), "num_filter": 6, "no_bias": True}
GRU = {"mode": "gru", "state_size": 2, "num_layers": 1}


@pytest.mark.parametrize(
    ("name", "attrs", "given_shapes", "expected"),
    [
        (
            "Convolution",
            CONVOLUTION | {"num_group": 2},
            [(0, 0, 8, 0), (6, 5, 3, 3)],
            [(0, 10, 8, 0), (6, 5, 3, 3), (0, 6, 6, 0)],
        ),
        ("Deconvolution", CONVOLUTION, [(1, 0, 0, 4), (5, 0, 0, 0)], [(1, 5, 0, 4), (5, 6, 3, 3), (1, 6, 0, 6)]),
        (
            "Deconvolution",
            CONVOLUTION | {"target_shape": (7, 7)},
            [(1, 2, 0, 0), None],
            [(1, 2, 0, 0), (2, 6, 3, 3), (1, 6, 7, 7)],
        ),
        ("Pooling", {"global_pool": True}, [(0, 3, 0, 0)], [(0, 3, 0, 0), (0, 3, 1, 1)]),
        ("LayerNorm", {}, [(2, 0), None, (4,)], [(2, 4), (4,), (4,), (2, 4)]),
        ("RNN", GRU, [(0, 0, 0), (54,), (0, 7, 0)], [(0, 7, 5), (54,), (1, 7, 2), (0, 7, 2)]),
    ],
)
def test_sizes_flow_back_from_weights_and_unknown_ones_carry_through(name, attrs, given_shapes, expected):
    assert inferred(name, given_shapes, **attrs) == expected


@pytest.mark.parametrize(
    ("name", "attrs", "shapes", "message"),
    [
        ("Convolution", CONVOLUTION, [(1, 3, 2, 9), None], "does not fit in data"),
        ("Convolution", CONVOLUTION, [(1, 3, 9), None], "needs 4 dimensions"),
        ("Convolution", CONVOLUTION | {"num_group": 2}, [(1, 3, 9, 9), None], "cannot be divided into 2 groups"),
        ("Convolution", CONVOLUTION | {"stride": (2,)}, [None, None], "as many sizes as the kernel"),
        ("Convolution", CONVOLUTION | {"layout": "NCW"}, [None, None], "does not fit the 2-d kernel"),
        ("Deconvolution", CONVOLUTION | {"adj": (1, 0)}, [(1, 3, 4, 4), None], "less than its stride"),
        ("Deconvolution", CONVOLUTION | {"target_shape": (9, 6)}, [(1, 3, 4, 4), None], "reaches only"),
        ("Pooling", {}, [None], "1, 2 or 3 sizes"),
        ("Pooling", {"kernel": (2, 2), "stride": (0, 1)}, [None], "must be positive"),
        ("Pooling", {"kernel": (2,), "pool_type": "lp"}, [None], "p_value"),
        ("Pooling", {"kernel": (2, 2), "pooling_convention": "same"}, [None], "1-d pooling"),
        ("BatchNorm", {"axis": 2}, [(2, 3), *[None] * 4], "`axis` is 2"),
        ("softmax", {"temperature": 0}, [None], "must not be 0"),
        ("log_softmax", {"use_length": True}, [None], "only `softmax`"),
        ("RNN", GRU | {"projection_size": 1}, [None] * 3, "lstm only"),
        ("RNN", GRU, [None, (55,), None], "fit no number of input features"),
    ],
)
def test_refusals_name_their_cause(name, attrs, shapes, message):
    with pytest.raises(mxdc.MxdcError) as raised:
        inferred(name, shapes, **attrs)
    assert message in str(raised.value)
