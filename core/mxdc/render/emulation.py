"""What `mxdc backward --emulate mxnet` prints: the two plans side by side, and the gradients that differ."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.diagnostics import counted, quoted
from mxdc.hazards.emulate.plan_pair import PlanPair, WrongGradient, stamped_reqs
from mxdc.hazards.mxnet.call import Fault, MxnetCall
from mxdc.hazards.mxnet.fault_text import effect_text, occasion_text
from mxdc.ops.base.backward import Backward
from mxdc.planning.reasons import Reasons
from mxdc.render.nodes import Selection
from mxdc.render.plan import LONGEST_TABLE, REQ_STYLES, backward_nodes, gradient_outputs, heading
from mxdc.render.table import Cell, Screen, Styled, joined
from mxdc.render.values import few_values
from mxdc.render.words import entry_shape, matches, storage_word

_MOST_EXPLAINED = 5
_WHAT_MXNET_DOES = {
    "null-shared": "null: it stamps the req of `{owner}` on the entry, so nothing writes it",
    "add-shared": "add: it stamps the req of `{owner}` on the entry, so its readers see the old gradient too",
    "head-alias": "never copies this head gradient into the buffer of `{owner}`",
    "head-overwrites": "write: it copies this head gradient over the old gradient of `{owner}`",
    "cycle": "makes this sum wait for itself, and raises or runs its nodes out of order",
    "stale-sum": "spoils this sum once the block has predicted",
    "backward-mode": "uses the formula of the other mode, in which the script calls `backward()`",
    "stale-branch": "null in a branch that does not read this input, so the buffer keeps what it held",
    "lost-state": "null in every step, so each step reads a state's gradient that was never written",
    "fused": "gives zeros, as it fused this node for prediction",
}


def _rows(call: MxnetCall, faults: Sequence[Fault], selection: Selection) -> list[list[Cell]]:
    plan = call.plan
    faulty = {fault.entry: "<- see inside" if fault.kind == "inside" else "<- differs" for fault in faults}
    stamped = stamped_reqs(call, faults)
    owners = {gradient.entry: gradient.variable.name for gradient in plan.gradients}
    shown = [
        (node, entry, slot) for node in backward_nodes(plan) for entry, slot in gradient_outputs(plan, node, owners)
    ]
    if selection.patterns:
        shown = [each for each in shown if matches(selection.patterns, call.path(each[0]), each[0].op.spelling)]
    elif len(shown) > LONGEST_TABLE and not selection.everything:
        shown = [each for each in shown if each[1] in faulty]
    rows: list[list[Cell]] = []
    for node, entry, slot in shown:
        ours = plan.reqs[entry]
        theirs = stamped.get(entry, ours)
        rows.append([
            call.path(node),
            slot if isinstance(node.op, Backward) else node.op.spelling,
            storage_word(plan.facts.stypes[entry]),
            entry_shape(plan.facts, entry),
            Styled(ours, REQ_STYLES[ours]),
            Styled(theirs, "red" if entry in faulty else REQ_STYLES[theirs]),
            Styled(faulty.get(entry, ""), "red"),
        ])  # fmt: skip
    return rows


def _plans_table(screen: Screen, comparison: PlanPair, selection: Selection) -> list[str]:
    """The outermost graph, and then each subgraph with a fault, at the kind of step that has most."""
    analysis = comparison.analysis
    rows = _rows(analysis.outermost, comparison.faults, selection)
    by_faults = sorted(analysis.calls[1:], key=lambda call: len(analysis.faults_in(call)))
    for _, call in sorted({call.address: call for call in by_faults}.items()):
        if analysis.faults_in(call) or selection.expand:
            rows += _rows(call, analysis.faults_in(call), selection)
    return screen.table(["backward node", "for", "storage", "shape", "mxdc", "MXNet", ""], rows)


def _what_mxnet_does(fault: Fault) -> str:
    if fault.raises:
        return "raises an error here"
    if fault.kernel is not None:
        return f"this kernel {effect_text(fault.kernel)} {occasion_text(fault.kernel)}"
    return _WHAT_MXNET_DOES[fault.kind].format(owner=fault.owner.variable.name if fault.owner else "")


def _fault_lines(screen: Screen, call: MxnetCall, fault: Fault) -> list[str]:
    return [
        screen.paint(call.entry_path(fault.entry), "bold"),
        *screen.paragraph(Reasons(call.plan)(fault.entry), "  mxdc   "),
        *screen.paragraph(_what_mxnet_does(fault), "  MXNet  "),
    ]


def _difference_lines(screen: Screen, difference: WrongGradient) -> list[str]:
    theirs = few_values(difference.mxnet)
    if difference.unwritten is not None:
        why = f"it reads `{difference.unwritten}`, memory that was never written"
        theirs = "(garbage)"
    elif difference.unmodelled is not None:
        why = f"it is made from `{difference.unmodelled}`, whose wrong values are not emulated"
        theirs = "(unknown)"
    elif difference.untouched:
        why = "its buffer is never written"
    elif difference.error == float("inf"):
        why = "it has NaNs or infinities in other places"
    else:
        why = f"it is off by {difference.error:.0%}"
    lines = screen.paragraph(f"MXNet's gradient of `{difference.name}` is wrong: {why}", rest="  ", style="red")
    if right := few_values(difference.right):
        lines += [f"  mxdc   {right}", f"  MXNet  {theirs}"]
    return lines


def _verdict(comparison: PlanPair, differences: Sequence[WrongGradient], ran: bool) -> str:
    """Return the conclusion that the list of differences does not show."""
    unmeasured = comparison.analysis.unmeasured
    sentences = []
    if any(fault.raises for fault in comparison.faults):
        sentences.append("MXNet raises, and so gives no gradients at all.")
    elif comparison.faults and ran and not differences:
        sentences.append("With these values the gradients agree; with other inputs or --initial-grads they may not.")
    elif not (comparison.faults or unmeasured or differences or comparison.non_finite):
        sentences.append("MXNet gives the same gradients, as far as its measured faults go.")
    if comparison.singular:
        sentences.append(
            f"At these values, MXNet's formula for the gradient of {quoted(comparison.singular, 4)} is NaN."
        )
    if comparison.non_finite:
        sentences.append(
            f"`{comparison.non_finite}` gives a NaN or an infinity; how far MXNet spreads it is not emulated."
        )
    if unmeasured:
        sentences.append(f"MXNet's backward of {quoted(unmeasured, 4)} was never measured, and is not emulated.")
    return " ".join(sentences)


def emulation_lines(
    screen: Screen, comparison: PlanPair, differences: Sequence[WrongGradient], selection: Selection, ran: bool
) -> list[str]:
    most = None if selection.everything else _MOST_EXPLAINED
    explained = [_fault_lines(screen, call, fault) for call, fault in comparison.analysis.faults[:most]]
    shown = differences[:most]
    verdict = [line for difference in shown for line in _difference_lines(screen, difference)]
    if rest := [difference.name for difference in differences[len(shown) :]]:
        verdict += screen.paragraph(f"Wrong as well, {counted(len(rest), 'gradient')}: {', '.join(rest)}", rest="  ")
    verdict += screen.paragraph(_verdict(comparison, differences, ran))
    return joined([heading(screen, comparison.ours), _plans_table(screen, comparison, selection), *explained, verdict])
