"""What `diff` found, and what a file of weights holds."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import TYPE_CHECKING, Any

from mxdc.arrays import DENSE, ITEM_SIZES, Csr, Sparse
from mxdc.compare.result import UNINFORMATIVE, is_frozen_doubt
from mxdc.diagnostics import byte_size, counted
from mxdc.formats.stored import Stored
from mxdc.render.export import named
from mxdc.render.table import Screen, joined
from mxdc.render.values import range_cells, statistics
from mxdc.render.words import compact_shape

if TYPE_CHECKING:
    from mxdc.compare.result import Comparison

_MOST_ROWS = 12


def comparison_lines(screen: Screen, result: Comparison, show_all: bool) -> list[str]:
    ending = f"Compared {', '.join(counted(count, noun[:-1]) for noun, count in result.compared.items())}."
    if result.output_difference == float("inf"):
        ending += " The outputs differ in shape, or in where they are finite."
    elif result.output_difference is not None:
        size = result.output_difference
        ending += f" The outputs differ by {size:.2g} of their size." if size else " The outputs are equal."
    if result.first is None:
        return [screen.paint("No difference.", "green"), *screen.paragraph(ending)]
    headline = f"The first difference is at {named(result.first)}."
    if result.first.kind == UNINFORMATIVE:
        headline = f"Not proven: {named(result.first)} carries no information on this input."
        headline += " Give a real one with --input NAME=FILE."
        headline = "Not proven: the graph may not be the script." if is_frozen_doubt(result.first) else headline
    shown = result.differences if show_all else result.differences[:_MOST_ROWS]
    table = screen.table(["where", "what", ""], [[each.name, each.kind, each.detail] for each in shown])
    if hidden := len(result.differences) - len(shown):
        table.append(f"and {hidden:,} more; --all shows them")
    title = screen.paragraph(headline, style="red")
    return joined([title, table, screen.paragraph(ending)])


def _stored_bytes(stored: Stored) -> int:
    value = stored.load()
    if not isinstance(value, Sparse):
        return stored.spec.nbytes
    indices = value.indices.nbytes
    if isinstance(value, Csr):
        indices += value.indptr.nbytes
    return int(value.data.size * ITEM_SIZES[stored.spec.dtype] + indices)


def arrays_json(arrays: Mapping[str, Stored]) -> dict[str, Any]:
    described = [
        {"name": name, **stored.spec._asdict(), "bytes": _stored_bytes(stored), **statistics(stored.load())}
        for name, stored in arrays.items()
    ]
    values = sum(stored.spec.size for stored in arrays.values())
    size = sum(each["bytes"] for each in described)
    return {"arrays": described, "totals": {"arrays": len(arrays), "values": values, "bytes": size}}


def arrays_lines(screen: Screen, report: Mapping[str, Any]) -> list[str]:
    """Format the result of `arrays_json` as text."""
    rows = []
    for each in report["arrays"]:
        storage = "" if each["stype"] == DENSE else each["stype"]
        numbers = range_cells(each, prod(each["shape"]), 3)
        rows.append([each["name"], compact_shape(each["shape"]), each["dtype"], storage, *numbers])
    totals = report["totals"]
    ending = f"{counted(totals['arrays'], 'array')}, {counted(totals['values'], 'value')}, {byte_size(totals['bytes'])}"
    return joined(
        [screen.table(["name", "shape", "dtype", "storage", "min", "mean", "max"], rows, right=[4, 5, 6]), [ending]]
    )
