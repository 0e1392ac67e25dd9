"""`repair`: the same model, as a graph on which MXNet returns the true gradients, or the true outputs."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from mxdc.api.check import report_under, resolved
from mxdc.compare.rewrites import compare_rewrite, with_trial_inputs
from mxdc.diagnostics import MxdcError, listening, note, quoted, warn
from mxdc.formats.files import PathLike
from mxdc.gc_pause import without_gc
from mxdc.hazards.mxnet.build import build_for
from mxdc.hazards.repair.outputs import with_output_fixes
from mxdc.hazards.repair.rounds import Repair, with_fixes
from mxdc.hazards.repair.shapes import with_inferable_shapes
from mxdc.hazards.rules.observed import GRADIENT_RULES, OUTPUT_RULES
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.model import Model, as_model
from mxdc.runs.options import ByPattern, RunOptions, combined
from mxdc.runs.planning import plan_backward

if TYPE_CHECKING:
    from mxdc.hazards.observe.interpreter import Interpreter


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
    inference: bool = False,
    mxnet: Interpreter | PathLike | None = None,
) -> Repair:
    """Fix the gradients that `check` flags, or with `inference` the outputs; then check again and compare the outputs.

    With `mxnet`, a Python with real MXNet, the repaired graph is also tried there.
    """
    options = combined(options, static_alloc, static_shape, train, grad_req, grad_stype)
    options = resolved(model, options, mxnet)
    if inference:
        options = options._replace(executor="module")  # It has all the faults that a block has, and more.
        state, changes = with_output_fixes(model.inner, build_for(model.graph, options))
    else:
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
    with listening(lambda _: None):  # the original's warnings were given already
        report = report_under(as_model(state), options, mxnet, seed, trains=not inference)
    left_alone = GRADIENT_RULES if inference else (*OUTPUT_RULES, "observed-output")
    if others := [each.rule for each in report.serious if each.rule in left_alone]:
        advice = "`mxdc repair` without --inference repairs gradients" if inference else "--inference repairs outputs"
        note("not-repaired", f"this does not look at {quoted(dict.fromkeys(others))}", help=advice)
    if unproven := [text for text in (report.coverage.observed or {}).values() if "not proven" in text]:
        warn("not-proven", f"in your MXNet: {'; '.join(unproven)}")
    elif mxnet is not None and not report.serious:
        note("proven", f"MXNet {options.release} agrees with mxdc on the repaired graph")
    return Repair(
        as_model(state), changes, [each for each in report.serious if each.rule not in left_alone], difference
    )
