"""Rewrites docs/faults.md from the table that `scripts/measure_faults.py` made."""

from pathlib import Path

from mxdc.hazards.find.kernel_faults import UNPROBED
from mxdc.hazards.find.subgraph_faults import CALLING
from mxdc.hazards.mxnet.build import MEASURED_RELEASES
from mxdc.hazards.mxnet.fault_text import BUILDS, condition_text, effect_text, occasion_text
from mxdc.hazards.mxnet.measured import table
from mxdc.hazards.repair.forms import equivalent_for
from mxdc.hazards.rules.operator import rule_for
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import all_ops

PAGE = Path(__file__).resolve().parents[1] / "docs" / "faults.md"

INTRODUCTION = """\
# Faults in MXNet's operators

<!-- Written by scripts/faults_page.py. -->

Where the backward of one operator goes wrong in real MXNet. [`mxdc check`](check.md) finds these in a graph, along with
the faults of reqs, loops and branches, which that page describes.

`scripts/measure_faults.py` ran {forms} forms of {operators} operators through the CachedOp of the Linux CPU wheels, in
float32 with small dense values. Each input had the req write and add, alone and with the others, in buffers that
already held numbers, under both allocators. Forms with a fault, and those of layers with two kernels, ran again without
oneDNN. The reference is mxdc's gradient, which the tests hold to central differences. GPU kernels were not measured.

A release's column counts the faulty forms among those that meet the condition. A dash means that none was faulty, and
n/a that the release cannot run the operator. `check` skips an error that only some forms raise for no known reason.
"""

SECTIONS = {
    "add-ignored": (
        "Under the req add",
        "MXNet also asks for add in loops and long sums. `identity` before the input fixes each of these.",
    ),
    "wrong-gradient": ("Wrong gradients", "The last column is what `mxdc repair` writes instead, if it has a form."),
    "unwritten-gradient": ("Left unwritten", "For labels, lengths and indices, `BlockGrad` before the input fixes it."),
    "backward-raises": ("Errors", "These at least are not silent."),
}


def release_cell(kernel_fault, release):
    if release in kernel_fault.seen:
        return "{} of {}".format(*kernel_fault.seen[release])
    if not kernel_fault.seen:
        return "not probed"
    return "-" if release in table()[kernel_fault.operator].forms else "n/a"


def row(kernel_fault, with_form):
    when = ", ".join(
        filter(
            None, [condition_text(kernel_fault).rstrip(","), occasion_text(kernel_fault), BUILDS[kernel_fault.builds]]
        )
    )
    cells = [
        f"`{kernel_fault.operator}`",
        effect_text(kernel_fault),
        when,
        *(release_cell(kernel_fault, release) for release in MEASURED_RELEASES),
    ]
    if with_form:
        form = equivalent_for(kernel_fault)
        cells.append(form.text if form else "")
    return f"| {' | '.join(cells)} |"


def section(rule, kernel_faults):
    title, text = SECTIONS[rule]
    with_form = rule == "wrong-gradient"
    columns = ["Operator", "Its backward", "When", *MEASURED_RELEASES, *(["Repair"] if with_form else [])]
    head = [f"| {' | '.join(columns)} |", "|" + "---|" * len(columns)]
    return "\n".join(
        [f"## {title}", "", text, "", *head, *(row(kernel_fault, with_form) for kernel_fault in kernel_faults), ""]
    )


def never_measured():
    names = [
        f"`{cls.name}`"
        for cls in all_ops()
        if cls.is_built_in and not cls.internal and cls.gradient is not Op.gradient and cls.name not in table()
        if cls.name not in CALLING and not cls.name.startswith("_sg_")
    ]
    reason = (
        "MXNet has no CPU kernel for these, cannot hold them in a CachedOp, or takes other values than the probes give"
    )
    return f"## Never measured\n\n{reason}: {', '.join(names)}.\n"


def current_page():
    kernel_faults = sorted(
        [*(kernel_fault for line in table().values() for kernel_fault in line.kernel_faults), *UNPROBED],
        key=lambda kernel_fault: kernel_fault[:5],
    )
    by_rule = {rule: [] for rule in SECTIONS}
    for kernel_fault in kernel_faults:
        by_rule.get(rule_for(kernel_fault), by_rule["wrong-gradient"]).append(kernel_fault)
    forms = sum(max(line.forms.values()) for line in table().values())
    parts = [INTRODUCTION.format(forms=f"{forms:,}", operators=len(table()))]
    return "\n".join([*parts, *(section(rule, found) for rule, found in by_rule.items()), never_measured()])


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
