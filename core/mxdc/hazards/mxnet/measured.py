"""What each operator's backward was seen to do in real MXNet. `scripts/measure_faults.py` writes the table."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mxdc.hazards.mxnet.build import Build
from mxdc.hazards.mxnet.conditions import CONDITIONS, Use
from mxdc.ops.base.op import Op

TABLE = Path(__file__).with_name("measured.jsonl")

# always: under any req. write, add: under that req. without: while the req of `other` is null.
# beside add: while the req of `other` is add. several add: under add, while another input has it too.
# in place: when the gradient is planned memory, and not a variable's.
# shared: when other nodes read the incoming gradient.
When = Literal["always", "write", "add", "without", "beside add", "several add", "in place", "shared"]
# What becomes of the gradient. scales: the old one is multiplied. spoils: the incoming gradient is overwritten.
# raises: backward stops with an error. refuses: MXNet has no gradient for the operator.
Effect = Literal["wrong", "zero", "unwritten", "adds", "overwrites", "scales", "spoils", "raises", "refuses"]
# Quirks are not faults, but they decide where req faults occur. no term: the input's zero gradient is left out of sums.
# ignores null: the gradient is written all the same. in place: it may take over the buffer of the incoming gradient.
# passes on: it then equals that gradient. settles: the backward gives a head gradient its storage type.
Quirk = Literal["no term", "ignores null", "in place", "passes on", "settles"]


class KernelFault(NamedTuple):
    """One way in which the backward of an operator goes wrong."""

    operator: str
    when: When
    effect: Effect
    input: str  # empty if it is about no input in particular
    other: str
    condition: str  # a key of `CONDITIONS`; empty for all forms that no other row covers
    builds: Literal["all", "onednn", "plain"]  # those with oneDNN, those without it, or both
    seen: Mapping[str, Sequence[int]]  # by release: (forms with the fault, forms that meet the condition)

    @property
    def stops(self) -> bool:
        return self.effect in ("raises", "refuses")

    @property
    def is_of_add(self) -> bool:
        return self.when in ("add", "several add")

    @property
    def is_certain(self) -> bool:
        """Whether every form that meets the condition had it."""
        return all(faulty == forms for faulty, forms in self.seen.values())


class Measurement(NamedTuple):
    forms: Mapping[str, int]  # by release
    kernel_faults: Sequence[KernelFault]
    quirks: Mapping[Quirk, Sequence[str]]  # the inputs that have each


def parsed(line: Mapping[str, Any]) -> Measurement:
    kernel_faults = [KernelFault(line["op"], **kernel_fault) for kernel_fault in line.get("kernel_faults", ())]
    return Measurement(line["forms"], kernel_faults, line.get("quirks", {}))


@cache
def table() -> Mapping[str, Measurement]:
    """Return the measurements by operator."""
    lines = map(json.loads, TABLE.read_text().splitlines())
    return {line["op"]: parsed(line) for line in lines}


def input_name(op: Op, slot: int | None) -> str:
    """An operator of any number of inputs has one row for all but its first."""
    if slot is None:
        return ""
    return "others" if op.variadic and slot else op.inputs[slot]


def measurement_of(op: Op) -> Measurement | None:
    return table().get(op.name) if op.is_built_in else None


def has_quirk(op: Op, quirk: Quirk, slot: int | None = None) -> bool:
    measurement = measurement_of(op)
    return measurement is not None and input_name(op, slot) in measurement.quirks.get(quirk, ())


def kernel_faults_of(use: Use, build: Build) -> Iterator[KernelFault]:
    """Return the faults whose condition this use meets. If its release cannot run the operator, the other decides."""
    measurement = measurement_of(use.op)
    if measurement is None:
        return
    release = build.measured_release
    if release not in measurement.forms:
        release = next(iter(measurement.forms))
    kernels = "onednn" if build.onednn and use.specs[0].dtype == "float32" else "plain"
    for kernel_fault in measurement.kernel_faults:
        if release not in kernel_fault.seen or kernel_fault.builds not in ("all", kernels):
            continue
        if kernel_fault.condition and not CONDITIONS[kernel_fault.condition].holds(use):
            continue
        if (
            kernel_fault.is_certain or not kernel_fault.stops
        ):  # a wrong number needs the warning more than an exception does
            yield kernel_fault
