"""Helpers for the rules about MXNet's faults: they select faults by kind, and name the affected gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mxdc.diagnostics import quoted
from mxdc.hazards.find.analysis import Analysis
from mxdc.hazards.mxnet.call import Fault, Kind, MxnetCall
from mxdc.hazards.rule import Subject
from mxdc.planning.plan import ADD
from mxdc.planning.subgraphs import holder_of

_MOST_TRACED = 50  # following a fault to its victims walks the whole graph


class Hit(NamedTuple):
    analysis: Analysis
    call: MxnetCall
    fault: Fault
    is_traced: bool

    @property
    def path(self) -> str:
        """The path of the forward node behind the fault."""
        return self.call.path(self.call.forward_of(self.fault.entry))

    @property
    def victims(self) -> list[str]:
        """The variables of the outermost graph whose gradients this fault corrupts."""
        found = self.analysis.victims(self.call, self.fault) if self.is_traced else []
        return [gradient.variable.name for gradient in found]


def hits(subject: Subject, *kinds: Kind) -> Iterator[Hit]:
    found = [(call, fault) for call, fault in subject.analysis.faults if fault.kind in kinds]
    for count, (call, fault) in enumerate(found):
        yield Hit(subject.analysis, call, fault, count < _MOST_TRACED)


def gradients_of(names: Sequence[str]) -> str:
    if not names:
        return "later gradients"
    return f"the {'gradients' if len(names) > 1 else 'gradient'} of {quoted(names, 4)}"


def why_add(call: MxnetCall, fault: Fault) -> str:
    """Say where req add on the faulty entry comes from: the user, a long sum or a loop."""
    entry = fault.entry
    while call.holder is not None and entry in call.owners:
        outer, node, subgraph = call.holder
        op = holder_of(node)
        assert op is not None
        place = call.plan.source.arguments.index(call.owners[entry].variable)
        entry = node.entry + op.wiring[subgraph][place]
        if outer.reqs[entry] != ADD:
            return f"since the loop `{outer.path(outer.forward_of(entry))}` sums its steps' gradients with add"
        call = outer
    if entry in call.owners:
        return f"since the req of `{call.owners[entry].variable.name}` is add"
    return "since static allocation adds up eight or more terms in place"
