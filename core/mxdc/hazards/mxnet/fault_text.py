"""A measured fault in words, for findings and for the manual's page of them."""

from __future__ import annotations

from mxdc.hazards.mxnet.conditions import CONDITIONS
from mxdc.hazards.mxnet.measured import KernelFault

_EFFECTS = {
    "wrong": "gives a wrong gradient for {input}",
    "zero": "gives zeros as the gradient of {input}",
    "unwritten": "never writes the gradient of {input}",
    "adds": "adds the gradient of {input} to whatever its buffer held",
    "overwrites": "overwrites the gradient of {input} instead of adding to it",
    "scales": "scales the old gradient of {input} along with the new one",
    "spoils": "writes over its incoming gradient",
    "raises": "raises for the gradient of {input}",
    "refuses": "does not exist, so the CachedOp cannot be built",
}
_OCCASIONS = {
    "always": "",
    "write": "under the req write",
    "add": "under the req add",
    "without": "when `{other}` needs no gradient",
    "beside add": "when the req of `{other}` is add",
    "several add": "when it and another input have the req add",
    "in place": "when its first input is computed and needs a gradient too, unless oneDNN happens to have laid out the "
    "incoming gradient in blocks",
    "shared": "when other nodes still read it",
}
BUILDS = {"all": "", "onednn": "only with oneDNN", "plain": "only without oneDNN, or not in float32"}


def condition_text(kernel_fault: KernelFault) -> str:
    return CONDITIONS[kernel_fault.condition].text if kernel_fault.condition else ""


def effect_text(kernel_fault: KernelFault) -> str:
    """Return the words that complete "The backward of the operator ..."."""
    names = {"": "its inputs", "arg0": "its first input", "others": "its later inputs"}
    return _EFFECTS[kernel_fault.effect].format(input=names.get(kernel_fault.input, f"its `{kernel_fault.input}`"))


def occasion_text(kernel_fault: KernelFault) -> str:
    return _OCCASIONS[kernel_fault.when].format(other=kernel_fault.other)


def evidence_text(kernel_fault: KernelFault) -> str:
    """Return a text such as "Measured in 1.9.1 and 2.0.0b1, only with oneDNN"."""
    if not kernel_fault.seen:
        return "Known from MXNet's source and from single runs"
    releases = [
        release if faulty == forms else f"{release} (in {faulty} of {forms} forms)"
        for release, (faulty, forms) in kernel_fault.seen.items()
    ]
    builds = f", {BUILDS[kernel_fault.builds]}" if kernel_fault.builds != "all" else ""
    return f"Measured in {' and '.join(releases)}{builds}"
