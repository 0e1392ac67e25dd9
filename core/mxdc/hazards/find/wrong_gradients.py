"""The gradients that MXNet's faults reach."""

from __future__ import annotations

from mxdc.hazards.find.analysis import Analysis, outermost_entries
from mxdc.hazards.mxnet.call import Fault


def _is_certain(fault: Fault) -> bool:
    """Some faults depend on the branch that runs, on MXNet's node order or on its memory plan."""
    if fault.kernel is not None:
        return fault.kernel.when != "in place"
    return fault.kind not in ("stale-branch", "cycle")


def wrong_gradients(analysis: Analysis) -> dict[str, str]:
    """Return "wrong" or "can be wrong" for each variable whose gradient a silent fault reaches, by name."""
    spoiled: dict[str, list[int]] = {"can be wrong": [], "wrong": []}
    for call, fault in analysis.faults:
        if not fault.raises:
            spoiled["wrong" if _is_certain(fault) else "can be wrong"] += outermost_entries(call, fault.spoiled)
    return {
        gradient.variable.name: verdict
        for verdict, entries in spoiled.items()
        for gradient in analysis.outermost.gradients_after(entries)
    }
