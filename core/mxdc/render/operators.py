"""Operators as text: the list, one in detail, and those of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from mxdc.diagnostics import counted, quoted
from mxdc.render.table import Cell, Screen, Styled

GradientSupport = Literal["yes", "defined", "loss", "zero", "none"]
GRADIENT_MEANINGS: dict[GradientSupport, str] = {
    "yes": "the derivative",
    "defined": "MXNet's own definition, which is not the derivative",
    "loss": "a loss head: it starts backward by itself, and ignores the incoming gradient",
    "zero": "no gradient passes",
    "none": "backward cannot pass through it",
}
ExportSupport = Literal["yes", "fixed", "no"]
EXPORT_MEANINGS: dict[ExportSupport, str] = {
    "yes": "it exports",
    "fixed": "it exports when the shapes of its inputs are fixed",
    "no": "it does not export",
}


class AttributeInfo(NamedTuple):
    name: str
    expects: str  # in words
    default: str | None  # as a graph file would spell it; None if the attribute is required


class OperatorInfo(NamedTuple):
    name: str
    aliases: tuple[str, ...]
    summary: str
    attributes: tuple[AttributeInfo, ...]
    hints: tuple[str, ...]  # attributes that are accepted and cannot change a result
    gradient: GradientSupport
    sparse: bool  # whether it has kernels for sparse values; otherwise they are made dense first
    refusal: str | None  # why it cannot run
    export: ExportSupport  # to ONNX; `export` may still refuse certain attributes or dtypes
    nodes: tuple[str, ...] = ()  # for a model: the paths of the nodes that use it
    unknown_attributes: tuple[str, ...] = ()  # for a model: keys that those nodes have and it ignores
    torch: bool = False  # whether it exports to PyTorch; certain attributes or dtypes may still be refused

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"attributes": [attribute._asdict() for attribute in self.attributes]}


def _support(info: OperatorInfo) -> list[Cell]:
    return [
        Styled(info.gradient, "yellow" if info.gradient == "none" else ""),
        "yes" if info.sparse else "",
        Styled(info.export, "yellow" if info.export == "no" else ""),
        Styled("yes" if info.torch else "no", "" if info.torch else "yellow"),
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
        *screen.table(["operator", "gradient", "sparse", "onnx", "torch", "attributes"], rows),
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
        "torch": EXPORT_MEANINGS["yes" if info.torch else "no"],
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
    """List the operators that are `shown`. The verdict covers all of `infos`."""
    rows = [[info.name, f"{len(info.nodes):,}", *_support(info), _remark(info)] for info in shown]
    lines = screen.table(["operator", "nodes", "gradient", "sparse", "onnx", "torch", "problem"], rows, right=[1])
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
    if staying := [info.name for info in infos if not info.torch]:
        lines += screen.paragraph(f"{quoted(staying)} cannot be exported to PyTorch.", style="yellow")
    return lines


def operators_json(shown: Sequence[OperatorInfo], used: Sequence[OperatorInfo] | None = None) -> dict[str, Any]:
    """With `used`, which are all of a graph's operators, it also says whether that graph runs and exports."""
    listed = {"operators": [info.to_json() for info in shown]}
    if used is None:
        return listed
    return {
        "runs": not any(info.refusal for info in used),
        "exports": all(info.export != "no" for info in used),
        **listed,
    }
