"""`repair`: the same model, as a graph on which MXNet returns the true gradients."""

from __future__ import annotations

from functools import partial

from mxdc.api.check import report_check
from mxdc.compare.rewrites import compare_rewrite, with_trial_inputs
from mxdc.diagnostics import MxdcError, listening
from mxdc.gc_pause import without_gc
from mxdc.hazards.repair.rounds import Repair, with_fixes
from mxdc.hazards.repair.shapes import with_inferable_shapes
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.model import Model, as_model
from mxdc.runs.options import ByPattern, RunOptions, combined, following_script
from mxdc.runs.planning import plan_backward


@without_gc
def repair(
    model: Model,
    options: RunOptions | None = None,
    *,
    static_alloc: bool | None = None,
    static_shape: bool | None = None,
    train: bool | None = None,
    grad_req: ByPattern | None = None,
    grad_stype: ByPattern | None = None,
    seed: int = 0,
) -> Repair:
    """Fix what `check` finds under these options, check the result again, and compare its outputs."""
    options = combined(
        options,
        static_alloc=static_alloc,
        static_shape=static_shape,
        train=train,
        grad_req=grad_req,
        grad_stype=grad_stype,
    )
    options = following_script(model.graph, options)
    state, changes = with_fixes(model.inner, partial(plan_backward, options=options))
    difference = None
    if changes:
        sized = with_fitting_shapes(model.inner)
        state = state.with_graph(with_inferable_shapes(model.inner, sized, state.graph))
        original = with_trial_inputs(sized, seed, needs_weights=False)
        difference, differs = compare_rewrite(original, state, "the repair", seed) if original else (None, False)
        if differs:
            message = f"the repaired graph's outputs differ from the original's by {difference:.2g} of their size"
            raise MxdcError("outputs-differ", message, help="this is a fault in mxdc, and nothing was written")
    repaired = as_model(state)
    with listening(lambda _: None):  # the original's warnings were given already
        remaining = report_check(repaired, options).serious
    return Repair(repaired, changes, remaining, difference)
