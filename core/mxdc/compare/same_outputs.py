"""Whether a rewritten model still computes what the original does."""

from __future__ import annotations

from mxdc.compare.distance import relative_difference, tolerance_for
from mxdc.diagnostics import MxdcError, note
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import run_as_planned, starting_values, trial_inputs
from mxdc.runs.planning import forward_plan


def output_difference(original: ModelState, rewritten: ModelState, seed: int) -> tuple[float, bool] | None:
    """In predict mode: the largest distance, and whether rounding explains it. None, with a note, if it cannot run."""
    try:
        random_ops = [node.op for _, node in original.graph.walk() if node.op.random and not node.op.subgraphs]
        if any(not op.modal or op.text.get("mode") == "always" for op in random_ops):
            raise MxdcError("cannot-run", "this graph draws random numbers")
        inputs = trial_inputs(with_fitting_shapes(original), seed)
    except MxdcError as error:
        note("not-compared", f"the outputs are not compared: {error.diagnostic.message}", help=error.diagnostic.help)
        return None
    results = []
    for model in (original.given(inputs), rewritten.given(inputs)):
        plan = forward_plan(model, train=False)
        results.append(run_as_planned(plan, starting_values(model, plan, seed), seed)[0])
    tolerance = tolerance_for(original.facts.dtypes, None)
    distances = [(relative_difference(new, old), tolerance(old)) for old, new in zip(*results, strict=True)]
    return max(distance for distance, _ in distances), all(distance <= most for distance, most in distances)
