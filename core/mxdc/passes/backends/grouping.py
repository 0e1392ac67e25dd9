"""Finding groups of nodes that can each become one node, and making them so."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mxdc.ir.builder import GraphBuilder, Rewriter, extract
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import create, make


class Grouped(NamedTuple):
    """The node that a group becomes."""

    nodes: Sequence[Node]  # in graph order
    op_name: str
    name: str
    attrs: Mapping[str, str]
    extras: Sequence[tuple[str, Op, bool]] = ()  # extra inputs: name, variable, and whether it is auxiliary


def find_groups(graph: Graph, selected: Sequence[bool], joins: Callable[[Node, Node], bool]) -> list[list[Node]]:
    """Connected sets of selected nodes that make no cycle when each becomes one node.

    A node's level rises along every edge that leaves a group, and a group holds only nodes of one level. So no path
    can leave a group and come back, whichever of the groups are then used.
    """
    level = [0] * len(graph.nodes)
    edges: list[list[tuple[int, bool]]] = [[] for _ in graph.nodes]  # from each selected node: reader, and joinable
    for node in graph.nodes:
        for producer in dict.fromkeys(graph.producers[entry] for entry in node.inputs):
            joinable = selected[producer.index] and selected[node.index] and joins(producer, node)
            level[node.index] = max(
                level[node.index], level[producer.index] + (selected[producer.index] and not joinable)
            )
            if selected[producer.index]:
                edges[producer.index].append((node.index, joinable))
    # A group that is finished early moves up as far as its readers allow, where it may join one of them.
    for group in sorted(_components(selected, level, edges), key=lambda group: -level[group[0]]):
        inside = set(group)
        leaving = [
            (level[reader] - (not joinable), joinable)
            for index in group
            for reader, joinable in edges[index]
            if reader not in inside
        ]
        highest = min((bound for bound, _ in leaving), default=0)
        if (highest, True) in leaving:
            for index in group:
                level[index] = highest
    return [[graph.nodes[index] for index in group] for group in _components(selected, level, edges)]


def _components(
    selected: Sequence[bool], level: Sequence[int], edges: Sequence[Sequence[tuple[int, bool]]]
) -> list[list[int]]:
    parent = list(range(len(selected)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for index, leaving in enumerate(edges):
        for reader, joinable in leaving:
            if joinable and level[reader] == level[index]:
                parent[root(index)] = root(reader)
    groups: dict[int, list[int]] = {}
    for index, is_selected in enumerate(selected):
        if is_selected:
            groups.setdefault(root(index), []).append(index)
    return list(groups.values())


def _body(graph: Graph, nodes: Sequence[Node], heads: set[int]) -> tuple[Graph, list[int], list[int]]:
    """A group as a graph, with the outer entries that are its arguments and its heads.

    An input used twice is passed once.
    """
    inside = {node.index for node in nodes}
    builder = GraphBuilder(graph.dialect, graph.source)
    inner: dict[int, int] = {}
    for node in nodes:
        for entry in node.inputs:
            if entry not in inner:
                inner[entry] = builder.add(make("null", 0, graph.dialect), graph.entry_name(entry)).entry
        copied = builder.add(node.op, node.name, [inner[entry] for entry in node.inputs], node.origin)
        inner.update(zip(node.outputs, copied.outputs, strict=True))
    outputs = [
        entry
        for node in nodes
        for entry in node.outputs
        if entry in heads or any(reader.index not in inside for reader in graph.readers[entry])
    ]
    body = builder.finish([inner[entry] for entry in outputs])
    outer = {new: old for old, new in inner.items()}
    return extract(body), [outer[variable.entry] for variable in body.arguments], outputs


def with_groups(graph: Graph, groups: Sequence[Grouped]) -> Graph:
    """`graph`, all of whose nodes the heads need, with each group as one node. Outputs keep their names and order."""
    new = Rewriter(graph)
    heads = set(graph.heads)
    group_of = {node.index: number for number, group in enumerate(groups) for node in group.nodes}
    bodies = [_body(graph, group.nodes, heads) for group in groups]
    stack = list(reversed(graph.heads))
    while stack:
        node = graph.producers[stack[-1]]
        number = group_of.get(node.index)
        inputs = node.inputs if number is None else bodies[number][1]
        if stack[-1] in new.entries:
            stack.pop()
        elif waiting := [entry for entry in reversed(inputs) if entry not in new.entries]:
            stack += waiting
        elif number is None:
            new.copy(node)
        else:
            _add_group(new, groups[number], *bodies[number])
    return new.result()


def _add_group(new: Rewriter, group: Grouped, body: Graph, inputs: Sequence[int], outputs: Sequence[int]) -> None:
    text = {
        **group.attrs,
        "__output_names__": json.dumps([new.old.entry_name(entry) for entry in outputs], ensure_ascii=False),
    }
    extras = [new.add(variable, name).entry for name, variable, _ in group.extras]
    if extras:
        text["__ext_extra_inputs__"] = str(len(extras))
    if states := [index for index, (*_, is_aux) in enumerate(group.extras) if is_aux]:
        text["__ext_extra_aux__"] = str(states)
    op = create(group.op_name, text, len(inputs) + len(extras), new.dialect, (body,))
    node = new.add(op, group.name, [*(new[entry] for entry in inputs), *extras], group.nodes[-1].origin)
    for old, entry in zip(outputs, node.outputs, strict=True):
        new.replace(old, entry)
