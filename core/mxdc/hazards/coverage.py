"""The scope of a result of `check`, so that a clean one claims no more than was examined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mxdc.hazards.rule import Finding, Subject
from mxdc.ir.roles import roles_by_place
from mxdc.json_reports import with_schema
from mxdc.planning.plan import ADD, NULL, WRITE

if TYPE_CHECKING:
    from mxdc.hazards.observe.runs import Observation


class Coverage(NamedTuple):
    release: str
    alloc: str
    mode: str
    reqs: Mapping[str, Sequence[str]]  # the variables' names, by req
    not_measured: Sequence[str]  # operator names
    executor: str | None  # None stands for both
    onednn: bool
    inputs: Sequence[str]  # the variables that are no weights, for the text alone
    observed: Mapping[str, str] | None  # with `--mxnet`, what came of the prediction and of the training

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if key != "inputs"}


class CheckReport(NamedTuple):
    findings: list[Finding]
    coverage: Coverage
    wrong_gradients: Mapping[str, str] = {}  # "wrong" or "can be wrong", by variable name

    @property
    def serious(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != "note"]

    def to_json(self) -> dict[str, Any]:
        return with_schema(
            {"findings": [each.to_json() for each in self.findings], "holds_for": self.coverage.to_json()}
        )


def _observed(seen: Observation) -> dict[str, str]:
    steps = {name: step for name, step in seen._asdict().items() if step is not None}
    return {
        name: f"not proven: {step.detail}" if step.verdict == "not proven" else step.verdict
        for name, step in steps.items()
    }


def coverage_of(subject: Subject, seen: Observation | None) -> Coverage:
    plan = subject.plan
    roles = roles_by_place(plan.source)
    reqs: dict[str, list[str]] = {WRITE: [], ADD: [], NULL: []}
    for gradient in plan.gradients:
        if roles[gradient.variable.entry] != "aux":
            reqs[gradient.req].append(gradient.variable.name)
    inputs = [node.name for node in plan.source.variables if roles[node.entry] in ("input", "label")]
    return Coverage(
        subject.build.release,
        "static" if plan.options.static_alloc else "dynamic",
        "training" if plan.options.training else "predict",
        {req: names for req, names in reqs.items() if names},
        list(subject.analysis.unmeasured),
        subject.build.executor,
        subject.build.onednn,
        [name for name in inputs if name not in (subject.weights or ())],
        seen and _observed(seen),
    )
