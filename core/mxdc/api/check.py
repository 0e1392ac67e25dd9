"""`check`: what MXNet would get wrong or do silently, and what is wrong with the files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mxdc.arrays import FLOATS
from mxdc.diagnostics import MxdcError, listening
from mxdc.formats.files import PathLike
from mxdc.gc_pause import without_gc
from mxdc.hazards.coverage import CheckReport, coverage_of
from mxdc.hazards.find.wrong_gradients import wrong_gradients
from mxdc.hazards.rule import Finding, Found, Rule, Subject
from mxdc.hazards.rules import all_rules
from mxdc.inference.explain import InferenceError
from mxdc.model.model import Model
from mxdc.model.state import ModelState
from mxdc.runs.options import ByPattern, RunOptions, combined, following_script
from mxdc.runs.planning import plan_backward

if TYPE_CHECKING:
    from mxdc.hazards.observe.interpreter import Interpreter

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
    mxnet: Interpreter | PathLike | None = None,
) -> list[Finding]:
    """Return the findings for a model, the gravest first. The keywords replace values of `options`.

    Nothing is run, unless `mxnet` names a Python with real MXNet, in which the model is then tried.
    """
    options = combined(options, static_alloc, static_shape, train, grad_req, grad_stype)
    return report_check(model, options, mxnet=mxnet).findings


def resolved(model: Model, options: RunOptions | None, mxnet: Interpreter | PathLike | None) -> RunOptions:
    """Fill in what is open from the model's script, and the release and the build from the user's MXNet."""
    options = following_script(model.graph, combined(options))
    if mxnet is None:
        return options
    from mxdc.hazards.observe.interpreter import as_interpreter, describe

    if options.release is not None or options.onednn is not None:
        raise MxdcError("usage", "--mxnet finds out the release and the build, so leave out --release and --onednn")
    release, onednn = describe(as_interpreter(mxnet))
    return options._replace(release=release, onednn=onednn)


def report_check(
    model: Model,
    options: RunOptions | None = None,
    *,
    mxnet: Interpreter | PathLike | None = None,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> CheckReport:
    """Return the findings of `check`, with what they hold for. The gradients and the seed are for `mxnet`."""
    return report_under(model, resolved(model, options, mxnet), mxnet, seed, head_grads, initial_grads)


def report_under(
    model: Model,
    options: RunOptions,
    mxnet: Interpreter | PathLike | None = None,
    seed: int = 0,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    trains: bool = True,
) -> CheckReport:
    """Check a model under exactly these options, whatever its script did."""
    state = model.inner
    subject, predictions = _predictions(state, options)
    seen = None
    if mxnet is not None:
        from mxdc.hazards.observe.findings import with_observation
        from mxdc.hazards.observe.interpreter import as_interpreter
        from mxdc.hazards.observe.runs import observe

        seen = observe(as_interpreter(mxnet), state, options, subject.build, seed, head_grads, initial_grads, trains)
        predictions = with_observation(predictions, seen, subject.build.release)
    findings = sorted((rule.finding(found) for rule, found in predictions), key=lambda each: _ORDER[each.severity])
    return CheckReport(findings, coverage_of(subject, seen), wrong_gradients(subject.analysis))


@without_gc
def _predictions(model: ModelState, options: RunOptions) -> tuple[Subject, list[tuple[Rule, Found]]]:
    conflict = None
    try:
        planned = plan_backward(model, options)
    except InferenceError as error:
        conflict = error.diagnostic
        try:
            with listening(lambda _: None):
                planned = plan_backward(_without_weights(model), options)
        except InferenceError:
            raise error from None
    weights = None if model.bindings.weights_source is None else model.bindings.weights
    given = model.bindings.inputs
    subject = Subject(planned.plan, planned.named, weights, given, conflict is not None, model.whole_graph, options)
    found = [(rule, each) for rule in all_rules().values() for each in rule.find(subject)]
    if conflict and all(rule.name != "weight-mismatch" for rule, _ in found):  # The weights contradict each other.
        contradiction = Found([], "; ".join([conflict.message, *conflict.notes]), conflict.help)
        found.insert(0, (all_rules()["weight-mismatch"], contradiction))
    return subject, found


def rules() -> dict[str, Rule]:
    """Return the rules of `check` by name, with their severities and explanations."""
    return dict(all_rules())
