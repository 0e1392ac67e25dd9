"""What a comparison finds."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

from mxdc.json_reports import json_distance, with_schema

Verdict: TypeAlias = Literal["agrees", "differs", "not proven"]
UNINFORMATIVE = "uninformative"  # the kind of finding for an output whose agreement proves nothing
FROZEN_DOUBT = "it agrees with the graph, but "


class Difference(NamedTuple):
    """`kind` is operator, attribute, inputs, shape, dtype, storage, weight, value, distribution, outputs or missing.

    It is "uninformative" for an output that agrees but proves nothing, such as one that is all NaN.
    """

    kind: str
    name: str  # of the node or array in the first of the two
    detail: str
    op: str | None = None
    relative: float | None = None  # the L2 distance over the first one's norm; None if that is not finite


def is_frozen_doubt(doubt: Difference) -> bool:
    """Tell whether it is about what a trace froze, so that no other input would settle it."""
    return FROZEN_DOUBT in doubt.detail


def verdict_of(first: Difference | None) -> Verdict:
    if first is None:
        return "agrees"
    return "not proven" if first.kind == UNINFORMATIVE else "differs"


class Comparison(NamedTuple):
    """`differences` are in graph order, or for two files of arrays in the first one's order."""

    differences: list[Difference]
    compared: dict[str, int]  # how many nodes, weights, arrays and layers
    output_difference: float | None = None  # the largest relative L2 distance of an output that carries information

    @property
    def same(self) -> bool:
        return not self.differences

    @property
    def first(self) -> Difference | None:
        return self.differences[0] if self.differences else None

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.first)

    def to_json(self) -> dict[str, Any]:
        report = {
            "same": self.same,
            "first": self.first and self.first._asdict(),
            "differences": [difference._asdict() for difference in self.differences],
            "compared": self.compared,
            "output_difference": json_distance(self.output_difference),
        }
        return with_schema(report)
