"""`check`: what MXNet would get wrong or do silently, and what is wrong with the files."""

from __future__ import annotations

from collections import Counter

from mxdc.arrays import FLOATS
from mxdc.diagnostics import MxdcError, did_you_mean, listening
from mxdc.gc_pause import without_gc
from mxdc.hazards.rule import Finding, Found, Rule, Subject
from mxdc.hazards.rules import all_rules as all_rules
from mxdc.inference.explain import InferenceError
from mxdc.model.model import Model
from mxdc.model.planning import ByPattern, plan_backward
from mxdc.model.state import ModelState
from mxdc.planning.plan import Plan

_ORDER = {"error": 0, "warning": 1, "note": 2}


def _without_weights(model: ModelState) -> ModelState:
    """The graph alone, except that the dtype of most weights stays that of one of them."""
    said = model.said
    floats = {
        name: dtype
        for name in model.variable_names
        if name in said.weights and (dtype := said.weights[name].loaded_spec.dtype) in FLOATS
    }
    declared = any("__dtype__" in node.op.text for node in model.graph.variables)
    if floats and not declared and not said.inputs and not said.dtypes:
        usual = Counter(floats.values()).most_common(1)[0][0]
        said = said._replace(dtypes={next(name for name, dtype in floats.items() if dtype == usual): usual})
    return model.with_said(said._replace(weights={}))


@without_gc
def check(
    model: Model,
    *,
    static_alloc: bool = False,
    static_shape: bool = False,
    train: bool = True,
    grad_req: ByPattern | None = None,
    grad_stype: ByPattern | None = None,
) -> list[Finding]:
    """The findings for a model under `plan`'s options, the gravest first. Nothing is run."""

    def findings(described: ModelState, conflict: bool) -> list[Finding]:
        planned = plan_backward(
            described,
            static_alloc=static_alloc,
            static_shape=static_shape,
            train=train,
            grad_req=grad_req,
            grad_stype=grad_stype,
        )
        return findings_of(model.inner, planned.plan, planned.named, conflict)

    try:
        return findings(model.inner, False)
    except InferenceError as error:
        try:
            with listening(lambda _: None):
                found = findings(_without_weights(model.inner), True)
        except InferenceError:
            raise error from None
        if all(finding.rule != "weight-mismatch" for finding in found):  # the weights contradict each other
            said = error.diagnostic
            found.insert(
                0, all_rules()["weight-mismatch"].finding(Found([], "; ".join([said.message, *said.notes]), said.help))
            )
        return found


def findings_of(model: ModelState, planned: Plan, named: frozenset[int], conflict: bool = False) -> list[Finding]:
    weights = None if model.said.weights_source is None else model.said.weights
    subject = Subject(planned, named, weights, model.said.inputs, conflict, model.whole_graph)
    findings = [rule.finding(found) for rule in all_rules().values() for found in rule.find(subject)]
    return sorted(findings, key=lambda finding: _ORDER[finding.severity])


def find_rule(name: str) -> Rule:
    rules = all_rules()
    if name not in rules:
        raise MxdcError(
            "usage", f"there is no rule `{name}`", help=did_you_mean(name, rules) or f"the rules are {', '.join(rules)}"
        )
    return rules[name]
