"""Giving a model's nodes other names, or names of their own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import count

from mxdc.diagnostics import MxdcError, counted, did_you_mean, note, quoted
from mxdc.ir.builder import Rewriter
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import merge_shapes
from mxdc.model.state import ModelState


def _rebuilt(graph: Graph, names: Mapping[Node, str], merged: Mapping[Node, Node]) -> Graph:
    new = Rewriter(graph)
    for node in graph.nodes:
        if node in merged:
            new.replace(node.entry, new[merged[node].entry])
            continue
        copy = new.add(node.op, names.get(node, node.name), [new[entry] for entry in node.inputs], node.origin)
        new.entries.update(zip(node.outputs, copy.outputs, strict=True))
    return new.finish([new[head] for head in graph.heads])


def _repeated_variables(model: ModelState) -> dict[Node, Node]:
    """Pair each repeated variable with the first of its name, which gets the same value unless the shapes differ."""
    first: dict[str, Node] = {}
    repeats = {}
    for node in model.graph.variables:
        twin = first.setdefault(node.name, node)
        if twin is node:
            continue
        shapes = [model.facts.shapes[each.entry] for each in (node, twin)]
        if shapes[0] is None or shapes[1] is None or merge_shapes(shapes[0], shapes[1]) is not None:
            repeats[node] = twin
    return repeats


def with_unique_names(model: ModelState) -> ModelState:
    """A repeated name stays with its variable, or else with its last operator, which is the one `--output` means."""
    graph = model.graph
    merged = _repeated_variables(model)
    keeper = {node.name: node for node in (*graph.nodes, *reversed(graph.variables))}
    taken = set(keeper)
    suffixes = {name: count(1) for name in keeper}
    names: dict[Node, str] = {}
    for node in graph.nodes:
        if keeper[node.name] is not node and node not in merged:
            candidates = (f"{node.name}_{number}" for number in suffixes[node.name])
            names[node] = next(name for name in candidates if name not in taken)
            taken.add(names[node])
    if merged:
        note("merged", f"variables of one name are now one variable: {quoted({node.name: 0 for node in merged}, 3)}")
    if names:
        note("renamed", f"{counted(len(names), 'node')} with a repeated name got a suffix: {quoted(names.values(), 3)}")
    return model.with_graph(_rebuilt(graph, names, merged))


def renamed(model: ModelState, new_names: Mapping[str, str]) -> ModelState:
    """The names must be unique. A weight moves with its variable."""
    graph = model.graph
    nodes = {node.name: node for node in graph.nodes}
    for old, new in new_names.items():
        if old not in nodes:
            message = f"--rename has `{old}`, but the saved graph has no such node"
            raise MxdcError("unknown-name", message, help=did_you_mean(old, nodes))
        if not new:
            raise MxdcError("usage", f"--rename gives `{old}` an empty name")
    uses = Counter(new_names.get(name, name) for name in nodes)
    if clashes := [name for name, times in uses.items() if times > 1]:
        raise MxdcError("usage", f"after --rename, two nodes would be called {quoted(clashes)}")
    weights = {new_names.get(name, name): value for name, value in model.bindings.weights.items() if name in nodes}
    return model.with_graph(_rebuilt(graph, {nodes[old]: new for old, new in new_names.items()}, {}), weights)
