"""From what the user's MXNet did to findings, and what that means for the predictions of the other rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import inf

from mxdc.diagnostics import quoted
from mxdc.hazards.observe.runs import Observation, Step
from mxdc.hazards.rule import RULES, Found, Rule
from mxdc.hazards.rules.observed import GRADIENT_RULES, OUTPUT_RULES, RAISING_RULES
from mxdc.hazards.rules.wording import gradients_of

Prediction = tuple[Rule, Found]


def _is_refuted(rule: Rule, found: Found, step: Step | None) -> bool:
    if step is None or step.verdict in ("failed", "not proven"):
        return False
    if rule.name in RAISING_RULES:
        return True
    if not found.affects:
        return step.verdict == "agrees"
    return not any(name in step.differing or name in step.untested for name in found.affects)


def _cause(predictions: Sequence[Prediction], rules: Sequence[str]) -> str:
    names = [rule.name for rule, found in predictions if rule.name in rules and found.severity != "note"]
    if names:
        return f"for the cause, see the finding of {quoted(dict.fromkeys(names))}"
    return "no rule of `check` explains this, so the fault could also be mxdc's; `mxdc backward --verify` tests ours"


def _size_text(step: Step) -> str:
    worst = max(step.differing.values())
    if worst == inf:
        return "in shape, or in where the values are finite"
    return f"by {'up to ' if len(step.differing) > 1 else ''}{worst:.2g} of the size"


def _observed(release: str, seen: Observation, predictions: Sequence[Prediction]) -> Iterator[Prediction]:
    prediction, training = seen
    for step, occasion, rules in ((prediction, "predicting", OUTPUT_RULES), (training, "training", GRADIENT_RULES)):
        if step and step.verdict == "failed":
            found = Found([], f"while {occasion}, MXNet {release} {step.detail}", _cause(predictions, rules))
            yield RULES["observed-failure"], found
    if prediction.layer:
        message = (
            f"MXNet {release} predicted {quoted(prediction.differing, 4)} differently, {_size_text(prediction)}. "
            f"Of the layers that it shows, the first to differ is `{prediction.layer.name}`"
        )
        nodes = list(dict.fromkeys([prediction.layer.name, *prediction.differing]))
        yield RULES["observed-output"], Found(nodes, message, _cause(predictions, OUTPUT_RULES))
    if training and training.layer:
        message = (
            f"{training.detail}, MXNet {release} computed {gradients_of(list(training.differing))} "
            f"differently, {_size_text(training)}. Going backward, the first layer affected is `{training.layer.name}`"
        )
        nodes = list(dict.fromkeys([training.layer.name, *training.differing]))
        yield RULES["observed-gradient"], Found(nodes, message, _cause(predictions, (*GRADIENT_RULES, *OUTPUT_RULES)))


def with_observation(predictions: Sequence[Prediction], seen: Observation, release: str) -> list[Prediction]:
    """Add what was observed, and turn each prediction that the run did not bear out into a note."""
    weighed = []
    for rule, found in predictions:
        step = seen.prediction if rule.name in OUTPUT_RULES else seen.training
        is_about_mxnet = rule.name in (*OUTPUT_RULES, *GRADIENT_RULES) and found.severity != "note"
        if is_about_mxnet and _is_refuted(rule, found, step):
            message = f"not seen in MXNet {release} on these values, although predicted: {found.message}"
            found = found._replace(message=message, severity="note")
        weighed.append((rule, found))
    return [*_observed(release, seen, weighed), *weighed]
