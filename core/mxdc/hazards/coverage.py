"""The scope of a result of `check`, so that a clean one claims no more than was examined."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.hazards.rule import Finding, Subject
from mxdc.ir.roles import roles_by_place
from mxdc.json_reports import with_schema
from mxdc.planning.plan import ADD, NULL, WRITE


class Coverage(NamedTuple):
    release: str
    alloc: str
    mode: str
    reqs: Mapping[str, Sequence[str]]  # the variables' names, by req
    not_measured: Sequence[str]  # operator names

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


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


def coverage_of(subject: Subject) -> Coverage:
    plan = subject.plan
    roles = roles_by_place(plan.source)
    reqs: dict[str, list[str]] = {WRITE: [], ADD: [], NULL: []}
    for gradient in plan.gradients:
        if roles[gradient.variable.entry] != "aux":
            reqs[gradient.req].append(gradient.variable.name)
    return Coverage(
        subject.analysis.outermost.release,
        "static" if plan.options.static_alloc else "dynamic",
        "training" if plan.options.training else "predict",
        {req: names for req, names in reqs.items() if names},
        list(subject.analysis.unmeasured),
    )
