"""Trying an exported model against our executor, whatever the target is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mxdc.compare.candidates import Candidate
from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.compare.proof import compare, frozen_doubt
from mxdc.compare.result import Difference, Verdict, verdict_of
from mxdc.diagnostics import MxdcError, counted, quoted, warn
from mxdc.ir.shapes import Shape, is_known
from mxdc.json_reports import json_distance
from mxdc.model.state import ModelState
from mxdc.runs.planning import forward_plan
from mxdc.runtime.refusals import refuse_beyond_memory, run_bytes

_DRAWS = 3


class Trial(NamedTuple):
    """One run of the exported model against our executor."""

    shapes: dict[str, tuple[int, ...]]  # of the inputs
    difference: float  # the largest relative L2 distance of an output, or of a value that stands in for one
    first: Difference | None  # the first layer that differs, if an output does, or an output that proves nothing

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.first)

    def to_json(self) -> dict[str, Any]:
        first = self.first and self.first._asdict()
        return {"shapes": self.shapes, "difference": json_distance(self.difference), "first": first}


def trial_models(model: ModelState, shapes_only: ModelState, sizes: DynamicSizes) -> list[ModelState]:
    """Return the model with its given values if they fix every size, and with dynamic sizes small, odd and large."""
    if not sizes.places:
        return [model]
    dynamic = [model.graph.producers[entry] for entry in dict(sizes.places)]

    def shapes_in(table: Sequence[Shape | None]) -> dict[str, Shape]:
        return {node.name: table[node.entry] or () for node in dynamic}

    own = shapes_in(model.facts.shapes)
    models = [model] if all(map(is_known, own.values())) else []
    fixed = {name for name, (shape, _) in shapes_only.bindings.shapes.items() if is_known(shape)}
    kept = {name: value for name, value in model.bindings.inputs.items() if name in fixed}
    others = [shapes for shapes in map(shapes_in, sizes.trials()) if shapes != own]
    models += [shapes_only.given(kept, shapes=shapes) for shapes in others]
    if not models:
        message = f"no sizes were found at which to verify {quoted(own)}"
        raise MxdcError("missing-shape", message, help="give a value with --input NAME=FILE.npy, besides --shape")
    if len(models) == 1:
        warn("one-size", "no second set of sizes fits this graph, so it is verified at one")
    return models


def refuse_too_large_to_verify(models: Sequence[ModelState], runtime_bytes: int) -> None:
    """`runtime_bytes` is what the other runtime holds besides the values of a run."""
    for each in models:
        needed = 2 * run_bytes(forward_plan(each, train=False)) + runtime_bytes
        refuse_beyond_memory("verifying this export", needed, "leave --verify out, or use smaller inputs")


def try_export(models: Sequence[ModelState], exported: Candidate, seed: int, tolerance: float | None) -> list[Trial]:
    """Return the trials whose outputs are informative, or all of them if none is. Random inputs get several draws."""
    is_random = any(name not in model.bindings.inputs for model in models for name in exported.input_names)
    for attempt in range(_DRAWS if is_random else 1):
        outcomes = [compare(model, exported, seed + attempt, tolerance) for model in models]
        if informative := [each for each in outcomes if each.verdict != "not proven"]:
            if blank := len(outcomes) - len(informative):
                warn("not-proven", f"at {counted(blank, 'other set')} of sizes, an output carries no information")
            break
    return [
        Trial(each.input_shapes, each.distance or 0.0, each.first or frozen_doubt(models[0], each.input_shapes))
        for each in informative or outcomes
    ]
