"""Our reqs beside MXNet's, over the backward graph as MXNet builds it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.hazards.find.analysis import Analysis
from mxdc.hazards.mxnet.call import Fault, MxnetCall
from mxdc.planning.plan import ADD, NULL, WRITE, Plan
from mxdc.runs.options import RunOptions


class PlanPair(NamedTuple):
    ours: Plan
    analysis: Analysis
    faults: Sequence[Fault]  # by the entries of `ours`
    stamped: dict[int, str]  # by entry, the req that MXNet in effect obeys, where it differs from ours
    singular: Sequence[str] = ()  # the nodes whose gradient is NaN in MXNet at the values that ran
    non_finite: str | None = None  # the first backward node whose true result is not finite


class WrongGradient(NamedTuple):
    name: str
    right: Array
    mxnet: Array
    error: float
    unwritten: str | None  # the unwritten entry that it depends on
    unmodelled: str | None  # the entry that it depends on whose fault is not emulated
    untouched: bool  # its buffer is never written


def req_in_effect(fault: Fault) -> str | None:
    """Return the req that has the same effect as the fault, if there is one."""
    if fault.kernel is not None:
        return {"unwritten": NULL, "overwrites": WRITE, "adds": ADD}.get(fault.kernel.effect)
    by_kind = {"null-shared": NULL, "stale-branch": NULL, "add-shared": ADD, "head-overwrites": WRITE}
    return by_kind.get(fault.kind)


def stamped_reqs(call: MxnetCall, faults: Sequence[Fault]) -> dict[int, str]:
    found = {fault.entry: req_in_effect(fault) for fault in faults}
    return {entry: req for entry, req in found.items() if req is not None and req != call.plan.reqs[entry]}


def compare_with_mxnet(plan: Plan, named: Collection[int] = (), options: RunOptions | None = None) -> PlanPair:
    analysis = Analysis(plan, named, options)
    faults = analysis.outer_faults()
    return PlanPair(analysis.outermost.plan, analysis, faults, stamped_reqs(analysis.outermost, faults))
