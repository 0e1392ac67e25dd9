"""Turning an inference failure into a message that shows the facts, their sources and a fix."""

from __future__ import annotations

from typing import Any

from mxdc.arrays import DENSE
from mxdc.diagnostics import MxdcError
from mxdc.inference.fitting import Fit, Fitter, shape_option
from mxdc.inference.solver import Failure, Solver
from mxdc.inference.solving import DEFAULT_DTYPE, Seeds
from mxdc.ir.facts import DENSE_KERNEL, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import UNKNOWN, shape_text
from mxdc.ops.base.scope import Conflict
from mxdc.ops.math.binary import Binary
from mxdc.ops.nn.pooling import Pooling


class InferenceError(MxdcError):
    """`shapes` holds what was inferred before the conflict, which arose at node `stopped_at`."""

    shapes: Facts | None = None
    stopped_at = 0


def _text(fact: Any) -> str:
    return fact if isinstance(fact, str) else shape_text(fact)


def _label(solver: Solver[Any], slot: str, entry: int) -> tuple[str, str, str]:
    source = solver.sources[entry]
    graph = solver.graph
    producer = graph.producers[entry]
    if isinstance(source, Node):
        origin = f"from `{producer.name}`" if source is producer else f"`{producer.name}`, as `{source.name}` requires"
    else:
        origin = f"`{producer.name}`" + (f", from {source}" if source else "")
    return slot, _text(solver.table[entry]), origin


def explain(failure: Failure, graph: Graph, seeds: Seeds) -> InferenceError:
    solver = failure.solver
    node = failure.node
    error = failure.error
    outer_solver, outer_node = failure.enclosing[0] if failure.enclosing else (solver, node)
    kind = solver.rules.kind.kind
    who = f"`{'/'.join([*(outer.name for _, outer in failure.enclosing), node.name])}` ({node.op.spelling})"
    shown = dict(zip(node.op.inputs, node.inputs, strict=True))
    message = f"{who}: {error}"
    notes = []
    if isinstance(error, Conflict):
        slot = (node.op.inputs if error.is_input else node.op.outputs)[error.index]
        entry = (node.inputs if error.is_input else node.outputs)[error.index]
        shown = dict(list(shown.items())[:6]) | {slot: entry}
        message = f"`{solver.graph.entry_name(entry)}` does not fit {who}"
        notes.append(f"`{node.name}` needs its {slot} to be {_text(error.want)}, not {_text(error.have)}")
    labels = [_label(solver, slot, entry) for slot, entry in list(shown.items())[:7]]
    place = graph.place(outer_node)
    help = error.help

    if kind == "dtype":
        help = help or _dtype_help(graph, seeds, outer_node, outer_solver)
    elif twin := _broadcasting_variant(solver, node):
        help = f"these shapes would broadcast, which {node.op.name} never does; use {twin}"
    elif culprit := _culprit(graph, seeds, outer_node):
        variable, fit = culprit
        given, source = seeds.shapes[variable.entry]
        notes = [f"it reaches {who}, where the conflict shows" if notes else message, *notes]
        message = f"the shape of `{variable.name}`, {shape_text(given)}, does not fit this network"
        if variable.entry not in shown.values() or failure.enclosing:
            labels.insert(0, ("input", shape_text(given), f"`{variable.name}`, from {source}"))
        notes += [f"of `{variable.name}`, {sizes}" for sizes in [fit.sizes_text()] if sizes]
        place = graph.place(variable)
        help = f"a shape that fits: {shape_option(variable.name, fit.shape)}"

    if kind == "shape" and _may_have_rounded_up(graph, outer_node):
        notes.append(
            "MXNet 0.7 rounded the size of a Pooling up, and later releases round down; if this file is that old, "
            'add "pooling_convention": "full" to its Pooling nodes'
        )

    code = f"{kind}-conflict" if isinstance(error, Conflict) or kind == "shape" else "invalid-input"
    problem = InferenceError(code, message, place=place, labels=labels, notes=notes, help=help)
    if kind == "shape":
        count = graph.entry_count
        problem.shapes = Facts(
            outer_solver.table, [DEFAULT_DTYPE] * count, [DENSE] * count, [DENSE_KERNEL] * len(graph.nodes)
        )
        problem.stopped_at = outer_node.index
    return problem


def _upstream_inputs(graph: Graph, node: Node) -> list[Node]:
    """The data inputs and labels that `node` depends on."""
    roles = roles_by_place(graph)
    return [each for each in graph.depth_first(node.inputs) if roles.get(each.entry) in ("input", "label")]


def _may_have_rounded_up(graph: Graph, node: Node) -> bool:
    """Files from before 0.9 have no version, and those from before the attribute existed never name it."""
    ops = [each.op for each in graph.depth_first(node.inputs) if type(each.op) is Pooling]
    return graph.dialect.version < 900 and any("pooling_convention" not in op.text for op in ops)


def _culprit(graph: Graph, seeds: Seeds, node: Node) -> tuple[Node, Fit] | None:
    """Find an input of `node` for which another shape resolves the conflict. Shapes from options are tried first."""
    inputs = [
        each for each in _upstream_inputs(graph, node) if each.entry in seeds.shapes and each.entry not in seeds.weights
    ]
    inputs.sort(key=lambda each: seeds.shapes[each.entry][1].startswith("the graph"))
    for variable in inputs[:4]:
        if fit := Fitter(graph, seeds.shapes, variable.entry).repair(seeds.shapes[variable.entry][0]):
            return variable, fit
    return None


def _broadcasting_variant(solver: Solver[Any], node: Node) -> str | None:
    shapes = [solver.table[entry] for entry in node.inputs]
    if not isinstance(node.op, Binary) or shapes[0] is None or shapes[1] is None or shapes[0] == shapes[1]:
        return None
    pairs = zip(shapes[0][::-1], shapes[1][::-1], strict=False)
    compatible = all(a == b or {a, b} & {1, UNKNOWN} for a, b in pairs)
    return node.op.broadcasting_variant if compatible else None


def _dtype_help(graph: Graph, seeds: Seeds, node: Node, solver: Solver[Any]) -> str:
    """MXNet never promotes dtypes, so the fix is nearly always to give an input the dtype of the weights."""
    dtypes = dict.fromkeys(solver.table[entry] for entry in node.inputs)
    for variable in _upstream_inputs(graph, node):
        own = seeds.dtypes.get(variable.entry, (None,))[0]
        others = [dtype for dtype in dtypes if dtype not in (None, own)]
        if own in dtypes and own and others and variable.entry not in seeds.weights:
            return (
                f"`{variable.name}` is {own}, from {seeds.dtypes[variable.entry][1]}; --dtype "
                f"{variable.name}={others[0]} casts it"
            )
    return "this operator does not convert between dtypes; the graph needs a Cast here"
