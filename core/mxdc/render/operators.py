"""Operators as text: the list, one in detail, and those of a graph."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.api.ops import EXPORT_MEANINGS, GRADIENT_MEANINGS, OperatorInfo
from mxdc.diagnostics import counted, quoted
from mxdc.render.table import Cell, Screen, Styled


def _support(info: OperatorInfo) -> list[Cell]:
    return [
        Styled(info.gradient, "yellow" if info.gradient == "none" else ""),
        "yes" if info.sparse else "",
        Styled(info.export, "yellow" if info.export == "no" else ""),
    ]


def list_lines(screen: Screen, infos: Sequence[OperatorInfo]) -> list[str]:
    rows = [
        [
            info.name,
            *_support(info),
            Styled("inferred, not run", "yellow") if info.refusal else " ".join(each.name for each in info.attributes),
        ]
        for info in infos
    ]
    total = f"{counted(len(infos), 'operator')}, and {counted(sum(len(i.aliases) for i in infos), 'alias', 'aliases')}."
    return [
        *screen.table(["operator", "gradient", "sparse", "onnx", "attributes"], rows),
        "",
        *screen.paragraph(f"{total} `mxdc ops NAME` describes one."),
    ]


def detail_lines(screen: Screen, info: OperatorInfo) -> list[str]:
    facts = {
        "aliases": ", ".join(info.aliases),
        "runs": f"no: it {info.refusal}" if info.refusal else "yes",
        "gradient": GRADIENT_MEANINGS[info.gradient],
        "sparse": "has sparse kernels" if info.sparse else "sparse inputs are made dense first",
        "onnx": EXPORT_MEANINGS[info.export],
        "ignores": ", ".join(info.hints),
    }
    lines = [screen.paint(info.name, "bold"), *screen.paragraph(info.summary), ""]
    lines += screen.table(["", ""], [[Styled(title, "dim"), text] for title, text in facts.items() if text])
    rows: list[list[Cell]] = [
        [each.name, Styled("required", "bold") if each.default is None else each.default or '""', each.expects]
        for each in info.attributes
    ]
    return [*lines, "", *screen.table(["attribute", "default", "value"], rows)] if rows else lines


def _remark(info: OperatorInfo) -> Cell:
    if info.refusal:
        return Styled(f"{info.refusal} ({quoted(info.nodes, 2)})", "red")
    return Styled(f"ignores the unknown {quoted(info.unknown_attributes)}" if info.unknown_attributes else "", "yellow")


def graph_lines(screen: Screen, infos: Sequence[OperatorInfo], shown: Sequence[OperatorInfo]) -> list[str]:
    """The verdict is about all of `infos`, even if only some are `shown`."""
    rows = [[info.name, f"{len(info.nodes):,}", *_support(info), _remark(info)] for info in shown]
    lines = screen.table(["operator", "nodes", "gradient", "sparse", "onnx", "problem"], rows, right=[1])
    lines += [""] if lines else []
    if refused := [info.name for info in infos if info.refusal]:
        return [
            *lines,
            *screen.paragraph(f"This graph cannot run because of {quoted(refused)}.", style="red"),
            *screen.paragraph("It can still be inferred and drawn. --load FILE.py adds operators of your own."),
        ]
    lines += screen.paragraph("mxdc can run every operator in this graph.", style="green")
    if blocking := [info.name for info in infos if info.gradient == "none"]:
        lines += screen.paragraph(f"Backward cannot pass through {quoted(blocking)}.", style="yellow")
    if staying := [info.name for info in infos if info.export == "no"]:
        lines += screen.paragraph(f"{quoted(staying)} cannot be exported to ONNX.", style="yellow")
    return lines
