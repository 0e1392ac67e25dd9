"""What all our JSON reports have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

SCHEMA = 1


def with_schema(report: Mapping[str, Any]) -> dict[str, Any]:
    return {"schema": SCHEMA, **report}


def json_distance(distance: float | None) -> float | None:
    """JSON has no infinity, so an infinite distance is written as 1e300."""
    return None if distance is None else min(distance, 1e300)
