"""What `mxdc optimize` prints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mxdc.compare.stages import Stage
from mxdc.diagnostics import byte_size
from mxdc.render.table import Screen
from mxdc.render.words import short_count


def backends_json(backends: Mapping[str, str]) -> dict[str, Any]:
    return {"backends": [{"name": name, "summary": text} for name, text in backends.items()]}


def stage_lines(screen: Screen, stages: Sequence[Stage]) -> list[str]:
    rows = [
        [
            stage.backend or "(before)",
            f"{stage.nodes:,}",
            f"{stage.parameters:,}",
            f"{stage.extra_inputs:,}",
            short_count(stage.multiply_adds),
            byte_size(stage.memory_bytes),
            "" if stage.difference is None else f"{stage.difference:.1g}",
        ]
        for stage in stages
    ]
    header = ["backend", "nodes", "parameters", "extra inputs", "mult-adds", "memory", "difference"]
    return screen.table(header, rows, right=range(1, 7))
