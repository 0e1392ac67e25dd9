"""Where a traced script read a size, a value or the mode. The graph keeps only what followed from that one call."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mxdc.diagnostics import MxdcError, quoted, warn
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.model.state import ModelState

FROZEN = "__script_frozen__"
_HOW_TO_TRACE = {
    "train": "to trace the training form, make the script's last call of the model inside `autograd.record()`",
    "predict": "to trace the predicting form, make the script's last call of the model outside `autograd.record()`",
}


class Read(NamedTuple):
    kind: str  # "size", "value", or for the mode what the script was told: "train" or "predict"
    place: str  # such as "script.py:12"


def frozen_attribute(reads: Iterable[Read], shape: Shape) -> str:
    """Return the attribute for an input that had this shape in the trace."""
    return json.dumps({"shape": shape, "reads": list(reads)})


class Frozen(NamedTuple):
    """Each method returns why the graph may not be the script in some respect, or None."""

    reads: list[Read]
    shapes: dict[str, Shape]  # of the inputs in the trace

    def _places(self, kind: str) -> str:
        return quoted(dict.fromkeys(read.place for read in self.reads if read.kind == kind), 2)

    def _has(self, kind: str) -> bool:
        return any(read.kind == kind for read in self.reads)

    def at_sizes(self, shapes: Mapping[str, Shape | None]) -> str | None:
        for name, traced in self.shapes.items() if self._has("size") else ():
            if (shape := shapes.get(name)) is not None and (UNKNOWN in shape or tuple(shape) != traced):
                return (
                    f"the script reads a size at {self._places('size')}, and the graph keeps the number that it had "
                    f"with `{name}` {shape_text(traced)}, which may be wrong for {shape_text(shape)}"
                )
        return None

    def in_mode(self, training: bool) -> str | None:
        other, wanted = ("predict", "training") if training else ("train", "prediction")
        if not self._has(other):
            return None
        asking = f"the script asks `is_training()` or `is_recording()` at {self._places(other)}"
        return f"{asking}, and the graph lacks what it does in {wanted}"

    def summary(self) -> list[str]:
        """Return all that was frozen, for a file that may be used in any way."""
        sizes = (
            f"the script reads a size at {self._places('size')}, and the graph keeps that number"
            if self._has("size")
            else None
        )
        return [each for each in (sizes, self.in_mode(False), self.in_mode(True), self.on_values()) if each]

    def on_values(self) -> str | None:
        if not self._has("value"):
            return None
        return (
            f"the script reads an array's value at {self._places('value')}, and the graph keeps what followed from it"
        )


def frozen_in(graph: Graph) -> Frozen:
    reads: dict[Read, None] = {}
    shapes = {}
    for node in graph.variables:
        if FROZEN in node.op.text:
            try:
                found = json.loads(node.op.text[FROZEN])
                shapes[node.name] = tuple(map(int, found["shape"]))
                reads |= dict.fromkeys(Read(str(kind), str(place)) for kind, place in found["reads"])
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
                raise MxdcError("bad-graph", f"`{node.name}`: its attribute `{FROZEN}` is damaged") from None
    return Frozen(list(reads), shapes)


def warn_of_frozen(model: ModelState, modes: Iterable[bool], with_values: bool = False) -> None:
    """Warn if the model is used at sizes, or in one of the `modes` (true for training), that were not traced."""
    frozen = frozen_in(model.graph)
    if not frozen.reads:
        return
    if doubt := frozen.at_sizes({node.name: model.facts.shapes[node.entry] for node in model.graph.variables}):
        warn("frozen-size", doubt, help="trace it at these sizes, or use operators such as `mean` and `reshape_like`")
    for training in modes:
        if doubt := frozen.in_mode(training):
            warn("frozen-mode", doubt, help=_HOW_TO_TRACE["train" if training else "predict"])
    if with_values and (doubt := frozen.on_values()):
        warn("frozen-value", doubt, help="use operators such as `where` in place of Python on values")
