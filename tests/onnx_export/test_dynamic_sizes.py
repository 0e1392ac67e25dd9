"""Sizes are called equal only if they are, at every size."""

import warnings

import numpy as np
import onnx
import pytest

import mxdc
from mxdc.exporters.onnx.running import OnnxFile
from mxdc.inference.linear_sizes import sizes_following
from mxdc.inference.solver import Failure
from mxdc.inference.solving import solve_shapes
from mxdc.ir.shapes import merge_shapes
from mxdc.ops.common.axes import with_size
from support.examples import all_examples
from support.graphs import Sketch


def size_names(path):
    graph = onnx.load(path).graph
    return [[size.dim_param for size in each.type.tensor_type.shape.dim] for each in (*graph.input, *graph.output)]


HALVE = ("Pooling", {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)})
DOUBLE = ("UpSampling", {"scale": 2, "sample_type": "nearest", "num_args": 1})


@pytest.mark.parametrize(
    ("layers", "kept"),
    [
        ([HALVE, DOUBLE], [0]),
        ([DOUBLE, HALVE], [0, 2, 3]),
        ([("Pooling", {"kernel": (3, 3), "pad": (1, 1)})], [0, 2, 3]),
        ([("Pooling", {"kernel": (3, 1)})], [0, 3]),
        ([("slice", {"begin": (None, None, 0), "end": (None, None, 100_000)})], [0, 3]),
        ([("Reshape", {"shape": (-3, 0, 0)}), ("Reshape", {"shape": (-4, -1, 2, 0, 0)})], [0, 2, 3]),
    ],
)
def test_an_output_shares_the_names_of_the_sizes_that_it_keeps(layers, kept, tmp_path):
    s = Sketch()
    x = s.var("data")
    for name, attrs in layers:
        x = s.add(name, x, **attrs)
    mxdc.export(s.model().given(shapes={"data": (None, 2, None, None)}), tmp_path / "m.onnx")
    given, made = size_names(tmp_path / "m.onnx")
    assert [axis for axis, name in enumerate(made) if name and name in given] == kept


@pytest.mark.parametrize(("name", "count"), [("elemwise_add", 1), ("broadcast_add", 3)])
def test_inputs_share_a_name_only_if_neither_can_stretch(name, count, tmp_path):
    s = Sketch()
    s.add(name, s.var("a"), s.var("b"))
    mxdc.export(s.model().given(shapes={"a": (None,), "b": (None,)}), tmp_path / "m.onnx")
    assert len({names[0] for names in size_names(tmp_path / "m.onnx")}) == count


@pytest.mark.parametrize("length", [5, 128, 200])
def test_zeros_take_the_size_of_what_they_are_added_to(length, tmp_path):
    s = Sketch()
    first = s.add("slice", s.var("data"), begin=(None, 0), end=(None, 128))
    s.add("elemwise_add", first, s.add("_zeros", shape=(0, 0)))
    mxdc.export(s.model().given(shapes={"data": (None, None)}), tmp_path / "m.onnx")
    data = np.arange(2 * length, dtype="float32").reshape(2, length)
    (got,) = OnnxFile(str(tmp_path / "m.onnx")).run({"data": data}).values()
    np.testing.assert_array_equal(got, data[:, :128])


@pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")
def test_every_proven_size_holds_at_real_sizes():
    checked = 0
    for example in all_examples():
        graph = example.graph()
        ranks = {f"x{index}": value.ndim for index, value in enumerate(example.values())}
        unknown = {node.entry: ((mxdc.UNKNOWN,) * ranks[node.name], "") for node in graph.variables}
        shapes = solve_shapes(graph, unknown).table
        seeds = {node.entry: (shapes[node.entry], "") for node in graph.variables}
        for origin in [(entry, axis) for entry, (shape, _) in seeds.items() for axis in range(len(shape or ()))]:
            if shapes[origin[0]][origin[1]] is not mxdc.UNKNOWN:
                continue
            proven = sizes_following(graph, shapes, origin)
            for n in (1, 2, 3, 5, 12, 1031):
                trial = {origin[0]: (with_size(shapes[origin[0]], origin[1], n), "")}
                try:
                    table = solve_shapes(graph, seeds | trial).table
                except Failure:
                    continue
                if any(a and b and merge_shapes(a, b) is None for a, b in zip(shapes, table, strict=True)):
                    continue  # the sizes that the file states exclude this one, as for a split past the end
                for (entry, axis), formula in proven.items():
                    assert table[entry][axis] == formula.at(n), (example.label, origin, n)
                    checked += (entry, axis) != origin
    assert checked > 5000


@pytest.mark.parametrize("suffix", ["onnx", "py"])
@pytest.mark.parametrize("cause", ["reshape", "reshape_in_two_steps", "other input", "attribute"])
def test_a_size_that_was_left_dynamic_is_never_fixed_in_silence(cause, suffix, tmp_path):
    s = Sketch()
    shapes = {"data": (None, 5)}
    if cause == "other input":
        s.add("elemwise_add", s.var("data"), s.var("other"))
        shapes["other"] = (2, 5)
    elif cause == "attribute":
        s.add("relu", s.var("data", __shape__=(2, 5)))
    else:
        s.add("Reshape", s.add("tile", s.var("data"), reps=(2, 1)) if "two" in cause else s.var("data"), shape=(4, 5))
    export = mxdc.export if suffix == "onnx" else mxdc.export_torch
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = export(s.model().given(shapes=shapes), tmp_path / f"m.{suffix}")
    is_warned = any("axis 0 of `data` was left dynamic" in str(each.message) for each in caught)
    assert is_warned or (cause in ("attribute", "reshape") and result.inputs["data"].shape == (None, 5))
