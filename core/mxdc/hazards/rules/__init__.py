"""The rules of `check`, by subject."""

from __future__ import annotations

from mxdc.hazards.rule import RULES, Rule
from mxdc.hazards.rules import control_flow, graph, observed, operator, output, req, storage, weight  # noqa: F401  (they register their rules)


def all_rules() -> dict[str, Rule]:
    return dict(sorted(RULES.items()))
