"""Where MXNet's tensor operators differ from numpy's. The expected values are MXNet 1.9.1's, or 2.0's for `_np*`."""

import numpy as np
import pytest

from mxdc.diagnostics import MxdcError
from mxdc.inference.infer import infer_facts
from mxdc.inference.solving import Seeds
from mxdc.ir.shapes import to_optional
from mxdc.ops.base.scope import OpError
from mxdc.runtime.context import RunContext
from support.examples import Example
from support.graphs import Sketch


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


GRID = floats([1, 3, 3], [5, 2, 0])
HALVES = floats(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5)


def run(name, inputs, attrs):
    example = Example(name, inputs, attrs)
    return RunContext().run(example.graph(), example.values())[0]


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "expected"),
    [
        ("round", [HALVES], {}, floats(-3, -2, -1, 1, 2, 3)),
        ("rint", [HALVES], {}, floats(-3, -2, -1, 0, 1, 2)),
        ("_npi_around", [HALVES], {"decimal": 0}, floats(-2, -2, 0, 0, 2, 2)),
        ("sign", [floats(np.nan, -2, 0)], {}, floats(0, -1, 0)),
        ("_mod_scalar", [HALVES], {"scalar": 0}, np.zeros(6, np.float32)),
        ("_mod_scalar", [ints(7, -7, 3)], {"scalar": -3}, ints(-2, -1, 0)),
        ("_mul_scalar", [ints(7, -7)], {"scalar": 0.5}, ints(0, 0)),
        ("_mul_scalar", [ints(7, -7)], {"scalar": 0.5, "is_int": False}, np.array([3.5, -3.5])),
        ("_div_scalar", [ints(7, -7)], {"scalar": 2}, ints(3, -3)),
        ("_greater_equal_scalar", [ints(7, -7, 3)], {"scalar": 3.5}, ints(1, 0, 1)),
        ("_npi_greater_scalar", [ints(3, -4, 5)], {"scalar": 3.5, "is_int": False}, np.array([False, False, True])),
        ("_npi_true_divide_scalar", [ints(3, -4)], {"scalar": 2}, floats(1.5, -2)),
        ("_npi_add", [np.array([3], np.uint8), np.array([-4], np.int8)], {}, np.array([-1], np.int16)),
        ("_npi_add", [np.array([1], np.float16), np.array([3], np.int64)], {}, np.array([4], np.float16)),
        ("Cast", [floats(300, -3)], {"dtype": "uint8"}, np.array([44, 253], np.uint8)),
        ("clip", [ints(7, -7, 3)], {"a_min": -2.5, "a_max": 3.5}, ints(3, -2, 3)),
        ("hard_sigmoid", [floats(-5, 0, 2.5)], {}, floats(0, 0.5, 1)),
        ("smooth_l1", [floats(0.125, -1)], {"scalar": 2}, floats(0.03125, 0.875)),
        ("sum", [GRID], {"axis": ()}, floats(14)),
        ("sum", [GRID], {"axis": 0, "exclude": True}, floats(7, 7)),
        ("_npi_sum", [GRID], {"axis": ()}, GRID),
        ("argmax", [GRID], {"axis": 1}, floats(1, 0)),
        ("argsort", [GRID], {"is_ascend": False}, floats([1, 2, 0], [0, 1, 2])),
        ("topk", [GRID], {}, floats([1], [0])),
        ("topk", [GRID], {"k": 2, "axis": None, "ret_typ": "mask"}, floats([0, 1, 0], [1, 0, 0])),
        ("take", [GRID, floats(-1, 1.7, 9)], {}, GRID[[0, 1, 1]]),
        ("take", [GRID, floats(-1, 2)], {"mode": "wrap"}, GRID[[1, 0]]),
        ("pick", [GRID, floats(-1, 7)], {}, floats(1, 0)),
        ("Embedding", [floats(-1, 5), GRID], {"input_dim": 2, "output_dim": 3}, GRID),
        ("one_hot", [floats(-1, 1.7, 2)], {"depth": 2}, floats([0, 0], [0, 1], [0, 0])),
        ("gather_nd", [GRID, floats([1, 0], [0, 2])], {}, floats(5, 3)),
        ("scatter_nd", [floats(1, 2), floats([0, 0])], {"shape": (3,)}, floats(2, 0, 0)),
        ("where", [floats(1, 0), GRID, -GRID], {}, floats([1, 3, 3], [-5, -2, 0])),
        ("Concat", [GRID, GRID], {}, np.hstack([GRID, GRID])),
        ("broadcast_to", [floats([1], [2])], {"shape": (0, 2)}, floats([1, 1], [2, 2])),
        ("dot", [floats(7, -7, 3), floats(7, -7, 3)], {}, floats(107)),
        ("_npi_floor", [ints(3, -4)], {}, floats(3, -4)),
        ("_contrib_arange_like", [ints(0, 0)], {"start": 2, "step": 0.5}, ints(2, 2)),
        ("_contrib_arange_like", [GRID], {"axis": 1, "repeat": 2}, floats(0, 0, 1)),
    ],
)
def test_values(name, inputs, attrs, expected):
    np.testing.assert_array_equal(run(name, inputs, attrs), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "expected"),
    [
        ("max", [GRID], {"axis": 1}, [[[0, 1, 1], [1, 0, 0]]]),
        ("_maximum", [floats(1, 2), floats(1, 3)], {}, [[1, 0], [0, 1]]),
        ("_minimum", [floats(1, 4), floats(1, 3)], {}, [[1, 0], [0, 1]]),
        ("clip", [floats(-1, 0, 1, 2)], {"a_min": 0, "a_max": 1}, [[0, 1, 1, 0]]),
        ("BlockGrad", [floats(1, 2)], {}, [[0, 0]]),
        ("_contrib_round_ste", [floats(0.2, 1.7)], {}, [[1, 1]]),
        ("norm", [floats(0, 0)], {}, [[0, 0]]),
    ],
)
def test_gradients_at_ties_and_by_definition(name, inputs, attrs, expected):
    graph = Example(name, inputs, attrs).graph()
    dy = np.ones_like(run(name, inputs, attrs))
    np.testing.assert_array_equal(RunContext().gradients(graph, inputs, [dy], [True] * len(inputs)), expected)


@pytest.mark.parametrize(
    ("name", "shape", "attrs", "expected"),
    [
        ("Reshape", (2, 3, 4), {"shape": (4, 0, 2)}, (4, 3, 2)),
        ("Reshape", (2, 3, 4), {"shape": (-2, 1, 1)}, (2, 3, 4, 1, 1)),
        ("Reshape", (2, 3, 4, 5), {"shape": (-3, -3)}, (6, 20)),
        ("Reshape", (2, 3, 4), {"shape": (2, -4, -1, 3, -2)}, (2, 1, 3, 4)),
        ("Reshape", (10, 5, 4), {"shape": (-1, 0)}, (40, 5)),
        ("Reshape", (10, 5, 4), {"shape": (-1, 0), "reverse": True}, (50, 4)),
        ("Reshape", (2, 3), {"target_shape": (0, 2)}, (3, 2)),
        ("_npx_reshape", (2, 1, 4), {"newshape": (-2, -3, -6, 2, -1)}, (2, 2, 2)),
        ("_npx_reshape", (2, 3, 2, 2), {"newshape": (-5, -4)}, (6, 2, 2)),
    ],
)
def test_reshape_codes(name, shape, attrs, expected):
    assert run(name, [shape], attrs).shape == expected


def shapes_of(sketch):
    graph = sketch.graph()
    shapes = infer_facts(graph, Seeds(graph)).shapes
    return {node.name: to_optional(shapes[node.entry]) for node in graph.nodes}


def test_an_unknown_batch_size_leaves_the_other_sizes_known():
    sketch = Sketch()
    flat = sketch.add("Reshape", sketch.var("x", (0, 4, 6)), shape=(0, -1), name="flat")
    sketch.add("dot", flat, sketch.var("w", (0, 5)), name="y")
    assert shapes_of(sketch) == {"x": (None, 4, 6), "flat": (None, 24), "w": (24, 5), "y": (None, 5)}


def test_a_zero_state_takes_its_batch_size_from_its_readers_and_runs():
    sketch = Sketch()
    state = sketch.add("_zeros", shape=(0, 2), name="state")
    joined = sketch.add("Concat", sketch.add("_plus_scalar", state, scalar=1), sketch.var("x", (2, 3)))
    assert shapes_of(sketch)["state"] == (2, 2)
    (result,) = RunContext().run(sketch.graph(joined), [GRID])
    np.testing.assert_array_equal(result, np.hstack([np.ones((2, 2)), GRID]))


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "message"),
    [
        ("Reshape", [(2, 3)], {"shape": (4, -1)}, "cannot be reshaped"),
        ("Reshape", [(2, 3)], {"shape": (0, 0, 0)}, "cannot be reshaped"),
        ("broadcast_add", [(2, 3), (2, 4)], {}, "do not broadcast"),
        ("dot", [(2, 3), (4, 2)], {}, "3 and 4"),
        ("sum", [(2, 3)], {"axis": 2}, "axis 2 is out of range"),
        ("transpose", [(2, 3)], {"axes": (1, -1)}, "one axis twice"),
        ("SliceChannel", [(2, 3)], {"num_outputs": 2}, "2 equal parts"),
        ("slice_axis", [(2, 3)], {"axis": 1, "begin": 1, "end": 9}, "not within axis 1"),
        ("argmax_channel", [(2, 0)], {}, "empty axis"),
        ("_contrib_index_copy", [(), (2,), (2, 4)], {}, "rank of at least 1"),
        ("topk", [(2, 3)], {"k": 4}, "4 values of 3"),
        ("take", [GRID, floats(2)], {"mode": "raise"}, "index 2 is out of bounds"),
        ("gather_nd", [GRID, floats([0], [3])], {}, "index 3 is out of bounds"),
        ("_npi_einsum", [(2, 3)], {"subscripts": "ij->k"}, "not valid"),
        ("_npi_bitwise_and", [(2,), (2,)], {}, "works on integers"),
    ],
)
def test_misuse_is_explained(name, inputs, attrs, message):
    with pytest.raises((MxdcError, OpError), match=message):
        run(name, inputs, attrs)
