"""What `mxdc backward --emulate mxnet` prints: the two plans side by side, and the gradients that differ."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.diagnostics import counted
from mxdc.hazards.emulation import PlanPair, WrongGradient
from mxdc.hazards.faults import Fault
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
    "add-ignored": "write: this kernel ignores the req add of `{owner}`",
    "term-overwrites": "lets the last term overwrite the sum, since its kernel ignores the req add",
    "max-pool": "reads the positions of the maxima, which it stores only while training",
    "bias-skipped": "null: it skips the bias's gradient along with the frozen weight's",
}


def _plans_table(screen: Screen, comparison: PlanPair, selection: Selection) -> list[str]:
    plan = comparison.ours
    faulty = {fault.entry for fault in comparison.faults}
    owners = {gradient.entry: gradient.variable.name for gradient in plan.gradients}
    shown = [
        (node, entry, slot) for node in backward_nodes(plan) for entry, slot in gradient_outputs(plan, node, owners)
    ]
    if selection.patterns:
        shown = [each for each in shown if matches(selection.patterns, each[0].name, each[0].op.spelling)]
    elif len(shown) > LONGEST_TABLE and not selection.everything:
        shown = [each for each in shown if each[1] in faulty]
    rows: list[list[Cell]] = []
    for node, entry, slot in shown:
        ours = plan.reqs[entry]
        theirs = comparison.stamped.get(entry, ours)
        rows.append([
            node.name,
            slot if isinstance(node.op, Backward) else node.op.spelling,
            storage_word(plan.facts.stypes[entry]),
            entry_shape(plan.facts, entry),
            Styled(ours, REQ_STYLES[ours]),
            Styled(theirs, "red" if entry in faulty else REQ_STYLES[theirs]),
            Styled("<- differs" if entry in faulty else "", "red"),
        ])  # fmt: skip
    return screen.table(["backward node", "for", "storage", "shape", "mxdc", "MXNet", ""], rows)


def _fault_lines(screen: Screen, comparison: PlanPair, fault: Fault, reasons: Reasons) -> list[str]:
    owner = fault.owner.variable.name if fault.owner else ""
    theirs = "raises an error here" if fault.raises else _WHAT_MXNET_DOES[fault.kind].replace("{owner}", owner)
    return [
        screen.paint(comparison.ours.graph.entry_name(fault.entry), "bold"),
        *screen.paragraph(reasons(fault.entry), "  mxdc   "),
        *screen.paragraph(theirs, "  MXNet  "),
    ]


def _difference_lines(screen: Screen, comparison: PlanPair, difference: WrongGradient) -> list[str]:
    if difference.unwritten is not None:
        why = f"it reads `{comparison.ours.graph.entry_name(difference.unwritten)}`, memory that was never written"
    else:
        why = "its buffer is never written" if difference.untouched else f"it is off by {difference.error:.0%}"
    lines = screen.paragraph(f"MXNet's gradient of `{difference.name}` is wrong: {why}", rest="  ", style="red")
    if right := few_values(difference.right):
        lines += [
            f"  mxdc   {right}",
            f"  MXNet  {'(garbage)' if difference.unwritten is not None else few_values(difference.mxnet)}",
        ]
    return lines


def emulation_lines(
    screen: Screen, comparison: PlanPair, differences: Sequence[WrongGradient], selection: Selection, ran: bool
) -> list[str]:
    reasons = Reasons(comparison.ours)
    faults = comparison.faults
    most = None if selection.everything else _MOST_EXPLAINED
    explained = [_fault_lines(screen, comparison, fault, reasons) for fault in faults[:most]]
    verdict = [line for difference in differences[:most] for line in _difference_lines(screen, comparison, difference)]
    if rest := [difference.name for difference in differences[len(differences[:most]) :]]:
        verdict += screen.paragraph(f"Wrong as well, {counted(len(rest), 'gradient')}: {', '.join(rest)}", rest="  ")
    if not faults:
        verdict = screen.paragraph(
            "MXNet's reqs give the same gradients. For faults inside its kernels, see `mxdc check`."
        )
    elif ran and not differences:
        verdict = screen.paragraph("With these values the gradients agree; with other --initial-grads they may not.")
    return joined([heading(screen, comparison.ours), _plans_table(screen, comparison, selection), *explained, verdict])
