"""What `mxdc infer` prints: a row for each node or block, and the totals."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

from mxdc.arrays import DENSE
from mxdc.diagnostics import byte_size, counted
from mxdc.inference.fallbacks import fallback_text
from mxdc.inference.subgraphs import opened
from mxdc.inference.totals import Totals, multiply_adds
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.name_blocks import block_names
from mxdc.ir.roles import Role
from mxdc.ir.shapes import is_known
from mxdc.render.table import Cell, Screen, Styled
from mxdc.render.words import ROLE_WORDS, entry_shape, matches, operator_word, short_count, storage_word


class Selection(NamedTuple):
    """Which rows a table shows."""

    patterns: Sequence[str] = ()  # globs over names and operators
    depth: int | None = None  # fold nodes into blocks of this depth
    expand: bool = False  # open subgraphs
    everything: bool = False  # no summary in place of a long table


def node_table(
    screen: Screen, graph: Graph, facts: Facts, roles: Mapping[int, Role], selection: Selection, stop: int | None = None
) -> list[str]:
    """`stop` ends the table before that node. Columns in which all entries agree are left to the totals."""
    show_dtype = len(set(facts.dtypes)) > 1
    show_stype = set(facts.stypes) != {DENSE}
    rows: list[list[Cell]] = []
    for path, owner, known, node in opened(graph, facts, selection.expand):
        if node.index == stop and owner is graph:
            break
        kind = ROLE_WORDS[roles[node.entry]] if node.op.is_variable else operator_word(node)
        if selection.patterns and not matches(selection.patterns, path, kind):
            continue
        style = ""
        if node.op.is_variable:
            style = "green" if kind in ("input", "label") else "dim"
        work = 0 if node.op.is_variable or stop is not None else multiply_adds(node, known)
        for index in range(node.op.visible_outputs):
            entry = node.entry + index
            first = [path, kind] if not index else [f"  {node.op.outputs[index]}", ""]
            dtype = known.dtypes[entry] * (show_dtype or known is not facts)
            stype = storage_word(known.stypes[entry]) * show_stype
            cells = [*first, entry_shape(known, entry), dtype, stype, short_count(work) if work and not index else ""]
            rows.append([Styled(cell, style) for cell in cells] if style and screen.colour else list(cells))
        if show_stype and fallback_text(owner, known, node):
            rows[-1][4] = Styled(f"{storage_word(known.stypes[node.entry])}, fallback", "yellow")
    return screen.table(["node", "operator", "shape", "dtype", "storage", "mult-adds"], rows, right=[5])


def block_table(
    screen: Screen, graph: Graph, facts: Facts, roles: Mapping[int, Role], selection: Selection
) -> list[str]:
    operators = [node for node in graph.nodes if not node.op.is_variable]
    blocks: dict[str, list[Node]] = {}
    for node, name in zip(operators, block_names([node.name for node in operators], selection.depth or 1), strict=True):
        if not selection.patterns or matches(selection.patterns, name, node.name, node.op.spelling):
            blocks.setdefault(name, []).append(node)
    rows = []
    seen = set[int]()
    for name, nodes in blocks.items():
        weights = {entry for node in nodes for entry in node.inputs if roles.get(entry) == "weight"} - seen
        seen |= weights
        parameters = sum(prod(shape) for entry in weights if is_known(shape := facts.shapes[entry]))
        work = sum(multiply_adds(node, facts) for node in nodes)
        counts = [short_count(count) if count else "" for count in (parameters, work)]
        rows.append([name, f"{len(nodes):,}", entry_shape(facts, nodes[-1].entry), *counts])
    return screen.table(["block", "nodes", "last output", "parameters", "mult-adds"], rows, right=[1, 3, 4])


def fallback_lines(screen: Screen, nodes: Iterator[tuple[str, Graph, Facts, Node]]) -> list[str]:
    lines = []
    for path, graph, facts, node in nodes:
        if text := fallback_text(graph, facts, node):
            lines += screen.paragraph(f"fallback: `{path}` ({node.op.spelling}) {text}", rest="  ", style="yellow")
    return lines


def _writer(graph: Graph) -> str:
    release = graph.dialect.release
    if any(node.origin for node in graph.nodes):
        return f"mxdc trace, for MXNet {release}"
    return f"MXNet {release}" if release else "not stated, as before MXNet 0.9"


def totals_table(screen: Screen, graph: Graph, facts: Facts, roles: Mapping[int, Role], totals: Totals) -> list[str]:
    def listed(entries: Mapping[int, str]) -> list[str]:
        texts = [f"{name} {entry_shape(facts, entry)}" for entry, name in entries.items()]
        return texts if len(texts) <= 6 else [*texts[:5], f"and {len(texts) - 5:,} more"]

    def with_role(role: Role) -> dict[int, str]:
        return {node.entry: node.name for node in graph.variables if roles[node.entry] == role}

    at_least = "at least " if totals.unknown else ""
    weights = len(set(with_role("weight").values()))
    states = len(set(with_role("aux").values()))
    uniform = [facts.dtypes[0]] if len(set(facts.dtypes)) == 1 else []
    if set(facts.stypes) == {DENSE}:
        uniform.append("dense")
    operators = f"{len(graph.nodes) - len(graph.variables):,}"
    if uniform:
        operators += f"; all values are {' and '.join(uniform)}"
    sections = {
        "inputs": listed(with_role("input")),
        "labels": listed(with_role("label")),
        "outputs": listed(dict(zip(graph.heads, graph.output_names, strict=True))),
        "operators": [operators],
    }
    if weights:
        sections["parameters"] = [
            f"{totals.parameters:,} in {counted(weights, 'weight')} ({byte_size(totals.parameter_bytes)})"
        ]
    if states:
        sections["aux states"] = [f"{totals.aux_values:,} in {counted(states, 'array')}"]
    if totals.multiply_adds:
        sections["multiply-adds"] = [f"{at_least}{totals.multiply_adds:,}"]
    if totals.activation_bytes:
        sections["activations"] = [at_least + byte_size(totals.activation_bytes)]
    if totals.unknown:
        sections["unknown"] = [f"the shapes of {counted(totals.unknown, 'node')}, which the totals leave out"]
    sections["written by"] = [_writer(graph)]
    rows: list[list[Cell]] = [
        [Styled("" if index else title, "bold"), text]
        for title, texts in sections.items()
        for index, text in enumerate(texts)
    ]
    return screen.table(["", ""], rows)
