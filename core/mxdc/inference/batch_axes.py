"""Following the batch through a graph, to prove that no sample's outputs depend on the other samples.

The proof is made at one batch size, from each operator's `parallel_axes`. It carries over to another size if every
shape there is the one that the proof predicts. An operator that does not state its parallel axes ends the proof.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from math import prod
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape, is_known
from mxdc.lazy import np
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.common.axes import with_size
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.ops.graphs.control_flow import Foreach
from mxdc.ops.int8.layers import IntegerLayer
from mxdc.ops.tensor.creation import Filled


class BatchAxis(NamedTuple):
    """Where a value holds the samples. After a reshape, the axis may be (outer, samples, inner) merged into one."""

    axis: int
    outer: int = 1

    def split(self, value: Array, count: int) -> Array:
        """Return, along a new first axis, what a batch of each of the `count` samples alone would give."""
        size = value.shape[self.axis] // count
        unmerged = value.reshape(with_size(value.shape, self.axis, self.outer, count, size // self.outer))
        return np.moveaxis(unmerged, self.axis + 1, 0).reshape(count, *with_size(value.shape, self.axis, size))


Axes = list[BatchAxis | None]  # None stands for a value that is the same for all samples


class MayMixSamples(Exception):
    def __init__(self, node: Node) -> None:
        super().__init__(f"`{node.name}` ({node.op.spelling})")


def batch_axes(
    graph: Graph, facts: Mapping[int, Facts], inputs: Mapping[int, BatchAxis], arbitrary: Container[int] = ()
) -> dict[int, BatchAxis | None]:
    """Return where each entry holds the samples, or raise `MayMixSamples`.

    `facts` are by batch size, and the proof is made at the first. At 1 it is only a guess. `inputs` are by entry.
    `arbitrary` are the entries of variables that get random values, and so may grow with the batch.
    """
    size, first = next(iter(facts.items()))
    found: dict[int, BatchAxis | None] = dict(inputs)
    for node in graph.nodes:
        if node.entry in arbitrary or (isinstance(node.op, Filled) and size > 1):
            found[node.entry] = _growing_axis(node.entry, facts)
        elif any(map(found.get, node.inputs)):
            found.update(zip(node.outputs, _through(node, facts, list(map(found.get, node.inputs))), strict=False))
        for entry in node.outputs:
            shape, batch = first.shapes[entry], found.get(entry)
            for other_size, other in facts.items():
                expected = shape
                if batch and shape:
                    expected = with_size(shape, batch.axis, shape[batch.axis] // size * other_size)
                if other.shapes[entry] != expected:
                    raise MayMixSamples(node)
    return found


def _growing_axis(entry: int, facts: Mapping[int, Facts]) -> BatchAxis | None:
    """Any axis of a constant, such as an RNN's zero state, can count as the batch's, so a wrong guess proves less."""
    shapes = {size: each.shapes[entry] or () for size, each in facts.items()}
    axes = range(min(map(len, shapes.values())))
    return next((BatchAxis(axis) for axis in axes if all(shape[axis] == size for size, shape in shapes.items())), None)


def _through(node: Node, facts: Mapping[int, Facts], given: Axes) -> Axes:
    op = node.op
    if isinstance(op, SubgraphOp | Foreach):
        return _through_subgraph(node, op, facts, given)
    size, first = next(iter(facts.items()))
    entries = node.inputs, node.outputs
    if isinstance(op, IntegerLayer):  # the other operands are ranges, which are too small to hold a batch
        op = op.plain
        entries = node.inputs[: len(op.inputs)], [node.entry] * len(op.outputs)  # type: ignore[assignment]
    inputs, outputs = ([shape for entry in part if is_known(shape := first.shapes[entry])] for part in entries)
    if len(inputs) + len(outputs) != sum(map(len, entries)):
        raise MayMixSamples(node)
    if op.view:
        return [given[0] and _reshaped(node, given[0], inputs[0], outputs[0], size)]
    parallel = op.parallel_axes(inputs, outputs)
    if parallel is None:
        raise MayMixSamples(node)
    read = [index for index, name in enumerate(op.inputs) if name not in op.unread]
    for axes in parallel:
        carried = {
            batch.outer for batch, axis in zip(given, axes[: len(inputs)], strict=False) if batch and batch.axis == axis
        }
        if len(carried) == 1 and all(_fits(given[index], axes[index], inputs[index]) for index in read):
            results = [None if axis is None else BatchAxis(axis, *carried) for axis in axes[len(inputs) :]]
            return results if op is node.op else results[:1]
    if any(given[index] for index in read):
        raise MayMixSamples(node)
    return []  # it reads only sizes, and the caller checks that the batch's is not among them


def _fits(batch: BatchAxis | None, axis: int | None, shape: Shape) -> bool:
    """An operand must hold the samples along the parallel axis, or else be the same all along it."""
    return batch.axis == axis if batch else axis is None or shape[axis] == 1


def _reshaped(node: Node, batch: BatchAxis, source: Shape, result: Shape, size: int) -> BatchAxis:
    before = prod(source[: batch.axis]) * batch.outer
    fitting = []
    for axis in range(len(result) if prod(result) else 0):
        outer, rest = divmod(before, prod(result[:axis]))
        if not rest and result[axis] % (outer * size) == 0:
            fitting.append(BatchAxis(axis, outer))
    if not fitting:
        raise MayMixSamples(node)
    return min(fitting, key=lambda each: result[each.axis] != size)  # Only a batch of 1 fits several.


def _through_subgraph(
    node: Node, op: HoldsGraphs, facts: Mapping[int, Facts], given: Sequence[BatchAxis | None]
) -> Axes:
    body = op.subgraphs[0]
    inputs = {}
    for variable, source in zip(body.arguments, op.wiring[0], strict=True):
        if batch := given[source]:
            if source in op.sliced and batch.axis == 0:
                raise MayMixSamples(node)
            inputs[variable.entry] = batch._replace(axis=batch.axis - (source in op.sliced))
    if any(given[len(op.wiring[0]) :]):
        raise MayMixSamples(node)
    found = batch_axes(body, {size: next(inner_facts(node, each))[2] for size, each in facts.items()}, inputs)
    results = list(map(found.get, body.heads))
    if any(given[state] != results[output] for state, output in op.carried.items()):
        raise MayMixSamples(node)
    stacked = op.num_out_data if isinstance(op, Foreach) else 0
    return [batch and batch._replace(axis=batch.axis + (index < stacked)) for index, batch in enumerate(results)]
