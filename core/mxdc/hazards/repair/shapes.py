"""Keeping a repaired graph inferable: MXNet finds some shapes backwards, which not every added node lets it do."""

from __future__ import annotations

from mxdc.diagnostics import MxdcError, quoted, warn
from mxdc.inference.solver import Rules
from mxdc.inference.solving import SHAPES, Seeds, solve_shapes
from mxdc.ir.builder import map_ops
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape, is_known
from mxdc.model.state import ModelState
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import ShapeScope


def _infer_as_mxnet(op: Op, scope: ShapeScope) -> None:
    if not op.name.startswith(("broadcast_", "Reshape", "reshape_like")):
        op.infer_shape(scope)
        return
    for position, shape in Rules[Shape](SHAPES).derive(op, [*scope.inputs, None]):
        if position == len(scope.inputs):
            scope.output(shape)


def _open_sources(graph: Graph, inputs: dict[str, Shape | None]) -> set[str]:
    """Name the variables and constants whose shapes MXNet cannot infer from those of the inputs."""
    seeds = Seeds.by_name(graph, inputs, {}, {}, "the inputs").shapes
    shapes = solve_shapes(graph, seeds, Rules[Shape](SHAPES._replace(rule=_infer_as_mxnet))).table
    return {node.name for node in graph.nodes if not node.inputs and not is_known(shapes[node.entry])}


def with_inferable_shapes(original: ModelState, sized: ModelState, repaired: Graph) -> Graph:
    """Declare the weights' shapes that MXNet no longer finds. `sized` is the original with a shape for each input."""
    inputs = {
        node.name: sized.facts.shapes[node.entry]
        for node in sized.graph.variables
        if sized.roles[node.entry] == "input"
    }
    weights = {
        node.name: shape
        for node in original.graph.variables
        if original.roles[node.entry] in ("weight", "aux") and is_known(shape := original.facts.shapes[node.entry])
    }
    open_before = _open_sources(original.graph, inputs)
    lost = _open_sources(repaired, inputs) - open_before

    def declared(node: Node) -> Op:
        if node.is_variable and node.name in lost and node.name in weights:
            return node.op.with_text({"__shape__": attribute_text(weights[node.name])})
        return node.op

    if lost:
        repaired = map_ops(repaired, declared)
        lost = _open_sources(repaired, inputs) - open_before
    if constants := sorted(lost.difference(original.variable_names)):
        raise MxdcError(
            "cannot-repair",
            f"after the repair, MXNet could no longer infer the shape of {quoted(constants, 3)}",
            help="give it a full shape where the graph is built, or make it an input",
        )
    if lost:
        warn("needs-shape", f"MXNet must now be given the shape of {quoted(sorted(lost), 3)}, which it used to infer")
    return repaired
