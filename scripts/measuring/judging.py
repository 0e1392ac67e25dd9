"""What MXNet's answers to one form's probes say about its backward."""

from typing import NamedTuple

import numpy as np

from support.comparable import draws_numbers
from support.mxnet_gradients import agree


class Seen(NamedTuple):
    """A fault of one form. The words are those of `mxdc.hazards.mxnet.measured.KernelFault`."""

    when: str
    effect: str
    slot: int | None = None
    other: int | None = None


class Verdict(NamedTuple):
    faults: set
    quirks: set  # (quirk, slot), which are no faults but decide where others strike
    asked: set  # the quirks that this form could have shown


def _effect(got, true, old):
    """What a kernel did to a buffer that held `old`, given that it is not what was asked for."""
    if agree(got, old):
        return "unwritten"
    if agree(got, old + true):
        return "adds"
    if agree(got, true):
        return "overwrites"
    if agree(got, np.zeros_like(true)):
        return "zero"
    kept = (np.reshape(got, old.shape) - true) / old
    return "scales" if old.size > 1 and np.ptp(kept) < 1e-3 else "wrong"


class _Judge:
    def __init__(self, bench, answers):
        self.bench = bench
        self.answers = answers
        self.true = dict(bench.true)
        self.base = answers["write", None, False]
        if draws_numbers(bench.op) and not self.base.error:  # MXNet draws other numbers, so it is its own reference
            for slot in filter(bench.flows, bench.slots):
                if not agree(self.base.grads[f"x{slot}"], bench.old[f"x{slot}"]):
                    self.true[slot] = self.base.grads[f"x{slot}"]

    def fault(self, question, asked, slot, req):
        """The effect on this input's gradient under either allocation, or None if it is right."""
        old = self.bench.old[f"x{slot}"]
        true = np.reshape(self.true[slot], old.shape)
        for static in (False, True):
            answer = self.answers.get((question, asked, static))
            if answer is None:
                continue
            if answer.error:
                return "raises"
            got = answer.grads[f"x{slot}"]
            if not agree(got, old + true if req == "add" else true):
                return _effect(got, true, old)
        return None

    def faults_of(self, slot):
        others = [other for other in self.bench.slots if other != slot]
        together = self.fault("write", None, slot, "write")
        alone = self.fault("write alone", slot, slot, "write") if others else together
        without = {other: self.fault("without", other, slot, "write") for other in others}
        if together and alone:
            effect = together if together != "raises" else alone
            yield Seen("write" if effect in ("unwritten", "adds") else "always", effect, slot)
            if effect not in ("unwritten", "adds"):
                return
        elif alone:
            yield from (Seen("without", alone, slot, other) for other in others if without[other])
            if not any(without.values()):
                yield Seen("always", alone, slot)
        elif together and together != "raises":  # an error may be due to another input, which then has the row
            yield Seen("always", together, slot)
        elif (effect := self.fault("in place", None, slot, "write")) not in (None, "raises"):
            yield Seen("in place", effect, slot)

        added = None
        if not together or alone:
            added = self.fault("add among writes" if others else "add", slot if others else None, slot, "add")
        if others and (not alone or together) and added in (None, "raises"):
            added = self.fault("add alone", slot, slot, "add")
        if added:
            yield Seen("add", added, slot)
        elif others and not together and (effect := self.fault("add", None, slot, "add")) not in (None, "raises"):
            yield Seen("several add", effect, slot)
        for other in others:
            spilled = self.fault("add among writes", other, slot, "write")
            if spilled not in (None, "raises") and not together:
                yield Seen("beside add", spilled, slot, other)

    def spoils_incoming(self):
        answer = self.answers.get(("shared", None, False))
        return answer is not None and not answer.error and not agree(answer.grads["z"], self.bench.dys[0])

    def quirks(self):
        """Each quirk that this form can show, and whether it does."""
        if answer := self.answers.get(("frozen head", None, False)):
            yield ("settles", None), not answer.error
        for slot in self.bench.slots:
            true = self.true[slot]
            if answer := self.answers.get(("term", slot, False)):
                if not answer.error:
                    yield ("no term", slot), not agree(answer.grads["z"], np.ones_like(true))
                continue
            apart = self.answers["null", slot, True]
            in_place = self.answers["null in place", slot, True]
            if apart.error or in_place.error or not np.any(true):
                continue
            writes = agree(apart.grads[f"x{slot}"], true)
            yield ("ignores null", slot), writes
            incoming = self.bench.dys[0]
            if incoming.size == np.size(true) and not writes:
                takes_over = agree(in_place.grads[f"x{slot}"], incoming)
                yield ("in place", slot), takes_over
                if takes_over:
                    yield ("passes on", slot), agree(incoming, true)


def judged(bench, answers):
    """None if MXNet cannot run this form forward, or computes something else than mxdc there."""
    forward = answers["forward", None, False]
    if forward.error and "non-differentiable" in forward.error:
        return Verdict({Seen("always", "refuses")}, set(), set())
    if forward.error or len(forward.outputs) != len(bench.outputs):
        return None
    if not (draws_numbers(bench.op) or all(map(agree, forward.outputs, bench.outputs))):
        return None
    if bench.op.gradient_kind == "identity":  # it has no kernel, and the rules about shared entries cover it
        return Verdict(set(), set(), set())
    judge = _Judge(bench, answers)
    faults = {fault for slot in bench.slots for fault in judge.faults_of(slot)}
    if judge.spoils_incoming():
        faults.add(Seen("shared", "spoils"))
    quirks = dict(judge.quirks())
    return Verdict(faults, {quirk for quirk, is_shown in quirks.items() if is_shown}, set(quirks))
