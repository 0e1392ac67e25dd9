"""Fixing faults until none is left that has a fix. One fix can uncover another fault, hence the rounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mxdc.hazards.find.analysis import Analysis
from mxdc.hazards.repair.edits import Edits, edited
from mxdc.hazards.repair.fixes import Change, Fix
from mxdc.hazards.rule import Finding
from mxdc.json_reports import json_distance, with_schema
from mxdc.model.model import Model
from mxdc.model.state import ModelState
from mxdc.runs.planning import PlannedModel

MOST_ROUNDS = 8


class Repair(NamedTuple):
    """`remaining` holds the errors and warnings that `check` still gives for `model`.

    `difference` is that of the outputs from the original's, or None if there was no change or they could not be run.
    """

    model: Model
    changes: Sequence[Change]
    remaining: Sequence[Finding]
    difference: float | None

    def to_json(self) -> dict[str, Any]:
        changes = [change.to_json() for change in self.changes]
        remaining = [finding.to_json() for finding in self.remaining]
        return with_schema({"changes": changes, "remaining": remaining, "difference": json_distance(self.difference)})


def with_fixes(model: ModelState, plan: Callable[[ModelState], PlannedModel]) -> tuple[ModelState, list[Change]]:
    changes: dict[Change, None] = {}
    for _ in range(MOST_ROUNDS):
        planned = plan(model)
        edits = Edits()
        made = [
            Fix(call, fault, edits).apply()
            for call, fault in Analysis(planned.plan, planned.named, planned.options).faults
        ]
        if not any(made):
            break
        changes |= dict.fromkeys(filter(None, made))
        model = model.with_graph(edited(model.graph, edits))
    return model, list(changes)
