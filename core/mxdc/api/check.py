"""`check`: what MXNet would get wrong or do silently, and what is wrong with the files."""

from __future__ import annotations

from collections import Counter

from mxdc.arrays import FLOATS
from mxdc.diagnostics import listening
from mxdc.gc_pause import without_gc
from mxdc.hazards.coverage import CheckReport, coverage_of
from mxdc.hazards.find.wrong_gradients import wrong_gradients
from mxdc.hazards.rule import Finding, Found, Rule, Subject
from mxdc.hazards.rules import all_rules
from mxdc.inference.explain import InferenceError
from mxdc.model.model import Model
from mxdc.model.state import ModelState
from mxdc.planning.plan import Plan
from mxdc.runs.options import ByPattern, RunOptions, combined, following_script
from mxdc.runs.planning import plan_backward

_ORDER = {"error": 0, "warning": 1, "note": 2}


def _without_weights(model: ModelState) -> ModelState:
    """Return the graph without its weights, but keep the dtype that most of them have."""
    bindings = model.bindings
    floats = {
        name: dtype
        for name in model.variable_names
        if name in bindings.weights and (dtype := bindings.weights[name].loaded_spec.dtype) in FLOATS
    }
    declared = any("__dtype__" in node.op.text for node in model.graph.variables)
    if floats and not declared and not bindings.inputs and not bindings.dtypes:
        usual = Counter(floats.values()).most_common(1)[0][0]
        bindings = bindings._replace(dtypes={next(name for name, dtype in floats.items() if dtype == usual): usual})
    return model.with_bindings(bindings._replace(weights={}))


def check(
    model: Model,
    options: RunOptions | None = None,
    *,
    static_alloc: bool | None = None,
    static_shape: bool | None = None,
    train: bool | None = None,
    grad_req: ByPattern | None = None,
    grad_stype: ByPattern | None = None,
) -> list[Finding]:
    """Return the findings for a model, the gravest first. Nothing is run. The keywords replace values of `options`."""
    options = combined(
        options,
        static_alloc=static_alloc,
        static_shape=static_shape,
        train=train,
        grad_req=grad_req,
        grad_stype=grad_stype,
    )
    return report_check(model, options).findings


@without_gc
def report_check(model: Model, options: RunOptions | None = None) -> CheckReport:
    """Return the findings of `check`, with the release, allocation, mode and reqs that they hold for."""
    return report_under(model, following_script(model.graph, combined(options)))


def report_under(model: Model, options: RunOptions) -> CheckReport:
    """Check a model under exactly these options, whatever its script did."""

    def report(described: ModelState, conflict: bool) -> CheckReport:
        planned = plan_backward(described, options)
        subject = _subject(model.inner, planned.plan, planned.named, conflict)
        return CheckReport(_findings(subject), coverage_of(subject), wrong_gradients(subject.analysis))

    try:
        return report(model.inner, False)
    except InferenceError as error:
        try:
            with listening(lambda _: None):
                found = report(_without_weights(model.inner), True)
        except InferenceError:
            raise error from None
        if all(finding.rule != "weight-mismatch" for finding in found.findings):  # the weights contradict each other
            diagnostic = error.diagnostic
            contradiction = Found([], "; ".join([diagnostic.message, *diagnostic.notes]), diagnostic.help)
            found.findings.insert(0, all_rules()["weight-mismatch"].finding(contradiction))
        return found


def _subject(model: ModelState, planned: Plan, named: frozenset[int], conflict: bool) -> Subject:
    weights = None if model.bindings.weights_source is None else model.bindings.weights
    return Subject(planned, named, weights, model.bindings.inputs, conflict, model.whole_graph)


def _findings(subject: Subject) -> list[Finding]:
    findings = [rule.finding(found) for rule in all_rules().values() for found in rule.find(subject)]
    return sorted(findings, key=lambda finding: _ORDER[finding.severity])


def rules() -> dict[str, Rule]:
    """Return the rules of `check` by name, with their severities and explanations."""
    return dict(all_rules())
