"""What `mxdc infer` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from mxdc.diagnostics import MxdcError, printable
from mxdc.gc_pause import without_gc
from mxdc.inference.subgraphs import opened
from mxdc.inference.totals import totals
from mxdc.model.model import Model
from mxdc.render.nodes import Selection, block_table, fallback_lines, node_table, totals_table
from mxdc.render.table import Screen, joined

if TYPE_CHECKING:
    from mxdc.model.missing import NeededInput


@without_gc
def inference_lines(screen: Screen, model: Model, selection: Selection) -> list[str]:
    graph = model.graph
    facts = model.inner.facts
    roles = model.inner.roles
    table = (node_table if selection.depth is None else block_table)(screen, graph, facts, roles, selection)
    fallbacks = fallback_lines(screen, opened(graph, facts, selection.expand))
    return joined([table, fallbacks, totals_table(screen, graph, facts, roles, totals(graph, facts, roles))])


def partial_lines(screen: Screen, model: Model, error: MxdcError, selection: Selection) -> list[str]:
    """What was inferred before `error`, if anything."""
    from mxdc.inference.explain import InferenceError

    if not isinstance(error, InferenceError) or error.shapes is None:
        return []
    return node_table(
        screen, model.graph, error.shapes, model.inner.roles, selection._replace(expand=False), error.stopped_at
    )


def needed_lines(screen: Screen, needed: Sequence[NeededInput], command_line: str) -> list[str]:
    table = screen.table(["input needed", "what follows so far"], [[each.name, each.must_be] for each in needed])
    advice = screen.paint("Next:", "bold") + " give your own sizes; these are a guess"
    return ["", *table, "", advice, printable(f"  {command_line}")]
