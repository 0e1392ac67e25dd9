"""Freeing a batch size that a graph's reshapes spell out, as graphs that were built for one batch size do.

Which number is the batch is a guess. The result is kept only if it has the original's shapes at that size, which makes
it the same function there, and if it is proven to keep the samples apart at every size.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from mxdc.diagnostics import MxdcError, listening, note, quoted
from mxdc.inference.batch_axes import BatchAxis, MayMixSamples, batch_axes
from mxdc.ir.builder import map_ops
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Node
from mxdc.ir.shapes import UNKNOWN, Shape, is_known
from mxdc.model.state import ModelState
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Variable
from mxdc.ops.base.scope import OpError
from mxdc.ops.common.axes import with_size
from mxdc.ops.tensor.reshape import CodedReshape

_MOST_TRIALS = 64
_LARGEST_BATCH = 1 << 14


class SpelledBatch(NamedTuple):
    size: int
    freed: ModelState | None
    obstacle: str = ""  # why it cannot be freed


def random_inputs(model: ModelState, besides: Collection[int]) -> set[int]:
    """Return the entries of the inputs and labels that have no value."""
    variables = [node for node in model.graph.variables if not model.bindings.value_of(node.name)]
    return {node.entry for node in variables if model.roles[node.entry] in ("input", "label")}.difference(besides)


def open_batches(model: ModelState) -> dict[str, Shape]:
    """Return the shapes that the user gave with one unknown size, which is taken for the batch."""
    shapes = model.bindings.shapes
    return {
        name: shapes[name][0] for name in model.variable_names if name in shapes and shapes[name][0].count(UNKNOWN) == 1
    }


def at_batch_size(model: ModelState, shapes: Mapping[str, Shape], size: int) -> ModelState:
    """`size` replaces the unknown size in each of `shapes`. Values of those inputs give way, but leave their dtypes."""
    bindings = model.bindings
    dtypes = {name: stored.loaded_spec.dtype for name, stored in bindings.inputs.items() if name in shapes}
    narrow = {name: dtype for name, dtype in dtypes.items() if dtype != "float64"}  # The weights decide on these.
    others = {name: stored for name, stored in bindings.inputs.items() if name not in shapes}
    sized = {name: (with_size(shape, shape.index(UNKNOWN), size), "--shape") for name, shape in shapes.items()}
    changed = bindings._replace(
        inputs=others, shapes={**bindings.shapes, **sized}, dtypes={**narrow, **bindings.dtypes}
    )
    return model.with_bindings(changed)


def facts_if_any(model: ModelState) -> Facts | None:
    try:
        with listening(lambda _: None):
            return model.facts
    except MxdcError:
        return None


def _candidates(model: ModelState, shapes: Mapping[str, Shape]) -> Iterator[int]:
    """Yield the size that inference implies, then the numbers in reshapes, and then their divisors."""
    if facts := facts_if_any(at_batch_size(model, shapes, UNKNOWN)):
        for node in model.graph.variables:
            if node.name in shapes and is_known(shape := facts.shapes[node.entry]):
                yield shape[shapes[node.name].index(UNKNOWN)]
    recipes = [node.op.recipe for node in model.graph.nodes if isinstance(node.op, CodedReshape)]
    numbers = dict.fromkeys(number for recipe in recipes for number in recipe if number > 0)
    yield from numbers
    for number in numbers:
        yield from (size for size in range(1, min(number, _LARGEST_BATCH)) if number % size == 0)


def find_spelled_batch(model: ModelState, shapes: Mapping[str, Shape], must_be_fixed: bool) -> SpelledBatch | None:
    """`shapes` are those of the inputs, with the batch unknown. Return None if no batch size seems to be spelled out.

    A graph with a reshape to (1, -1) takes any batch, and flattens it. With `must_be_fixed`, such a graph stays.
    """

    def facts_at(size: int) -> Facts | None:
        return facts_if_any(at_batch_size(model, shapes, size))

    if must_be_fixed and facts_at(2) and facts_at(3):
        return None
    found = None
    for size in islice(dict.fromkeys(_candidates(model, shapes)), _MOST_TRIALS):
        if not (facts := facts_at(size)):
            continue
        is_fixed = not facts_at(2 * size)
        if is_fixed or not must_be_fixed:
            attempt = _freed(model, shapes, size, facts)
            if attempt is None or attempt.freed or is_fixed:
                return attempt
            found = found or attempt
    return found


def _freed(model: ModelState, shapes: Mapping[str, Shape], size: int, facts: Facts) -> SpelledBatch | None:
    graph = model.graph
    inputs = {
        node.entry: BatchAxis(shapes[node.name].index(UNKNOWN)) for node in graph.variables if node.name in shapes
    }
    arbitrary = random_inputs(model, inputs)
    try:
        axes = batch_axes(graph, {size: facts}, inputs, arbitrary)
        freed = model.with_graph(map_ops(graph, lambda node: _free_op(node, facts, axes)))
        by_size = {each: facts_if_any(at_batch_size(freed, shapes, each)) for each in (2, 3, size)}
        known = {each: found for each, found in by_size.items() if found}
        if len(known) < len(by_size) or known[size].shapes != facts.shapes:
            return SpelledBatch(size, None, "something other than a reshape fixes it too, such as an initial state")
        batch_axes(freed.graph, known, inputs, arbitrary)
    except MayMixSamples as error:
        return SpelledBatch(size, None, f"{error} is not known to keep the samples apart")
    changed = [new.name for old, new in zip(graph.nodes, freed.graph.nodes, strict=True) if new.op is not old.op]
    if not changed:
        return None
    note("freed-batch", f"the batch size of {size:,} that is spelled out in {quoted(changed, 3)} is made free")
    return SpelledBatch(size, freed)


def _free_op(node: Node, facts: Facts, axes: Mapping[int, BatchAxis | None]) -> Op:
    op = node.op
    batch = axes.get(node.entry)
    if batch is None:
        return op
    if isinstance(op, Variable) and op.declared_shape and len(op.declared_shape) > batch.axis:
        is_free = op.declared_shape[batch.axis] is UNKNOWN
        return op if is_free else op.declaring(with_size(op.declared_shape, batch.axis, UNKNOWN))
    if not isinstance(op, CodedReshape) or (before := axes.get(node.inputs[0])) is None:
        return op
    source, result = facts.shapes[node.inputs[0]] or (), facts.shapes[node.entry] or ()
    try:
        doubled = op.output_shape(with_size(source, before.axis, 2 * source[before.axis]))
    except OpError:
        doubled = None
    if doubled == with_size(result, batch.axis, 2 * result[batch.axis]):
        return op
    return op.reshaping_to(with_size(result, batch.axis, -1))
