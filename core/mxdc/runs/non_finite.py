"""Tracing a NaN or an infinity in an output or a gradient back to the node that made it.

Not every one matters: a softmax absorbs a mask of minus infinity. So each node that passes one on is run again with
finite values in their place, to see which of its inputs is to blame, or whether the node itself is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.arrays import FLOATS, Array, Sparse, Spec, dtype_of, stored_values
from mxdc.diagnostics import Diagnostic, note
from mxdc.ir.graph import Node
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.planning.plan import NULL, Plan
from mxdc.runs.starting_values import initial_values
from mxdc.runs.stepwise import Step, StepwiseRun

_NAN = "NaN"
_MOST_LABELS = 8


def _masks(value: Array) -> dict[str, Array]:
    """Return where a value is not finite, for each kind that it holds."""
    if value is None or isinstance(value, Spec) or dtype_of(value) not in FLOATS:
        return {}
    stored = stored_values(value)
    if np.isfinite(stored).all():
        return {}
    masks = {_NAN: np.isnan(stored), "+inf": np.isposinf(stored), "-inf": np.isneginf(stored)}
    return {kind: mask for kind, mask in masks.items() if mask.any()}


def _count_text(value: Array) -> str:
    return " and ".join(f"{mask.sum():,} {kind}" for kind, mask in _masks(value).items()) + f" of {value.size:,} values"


def _made_finite(value: Array, kept: str | None) -> Array:
    """Put 1, at which few operators are singular, in place of all that is not finite but one kind."""
    for kind, mask in _masks(value).items():
        if kind != kept:
            stored = np.where(mask, 1, stored_values(value)).astype(value.dtype)
            value = value.with_data(stored) if isinstance(value, Sparse) else stored
    return value


def _range_text(value: Array) -> str:
    stored = stored_values(value)
    finite = stored[np.isfinite(stored)] if (masks := _masks(value)) else stored
    parts = [f"from {float(finite.min()):.4g} to {float(finite.max()):.4g}"] if finite.size else []
    return ", and ".join([*parts, *masks]) or "empty"


class _Origin(NamedTuple):
    diagnostic: Diagnostic
    turned_by: Node | None = None  # the later node that made a NaN of an infinity


class _Tracer:
    def __init__(self, plan: Plan, run: StepwiseRun) -> None:
        self._plan = plan
        self._run = run
        self._ranges: dict[int, str] = {}
        self.origins: dict[int, dict[str, _Origin]] = {}  # by entry, and by the kind of value

    def visit(self, step: Step) -> None:
        node = step.node
        for slot, value in enumerate(step.outputs):
            if value is not None:
                self._ranges[node.entry + slot] = _range_text(value)
            if masks := _masks(value):
                self.origins[node.entry + slot] = {kind: self._origin(step, slot, kind) for kind in masks}

    def _origin(self, step: Step, slot: int, kind: str) -> _Origin:
        node = step.node
        suspects = [(index, each) for index, value in enumerate(step.inputs) for each in _masks(value)]

        def is_spoilt_with_only(suspect: tuple[int, str] | None) -> bool:
            index, kept = suspect or (None, None)
            inputs = [_made_finite(value, kept if at == index else None) for at, value in enumerate(step.inputs)]
            return kind in _masks(self._run.evaluate(node, inputs)[slot])

        if not suspects or is_spoilt_with_only(None):
            return _Origin(self._described(step, slot, kind))
        index, cause = next(filter(is_spoilt_with_only, suspects if len(suspects) > 1 else ()), suspects[0])
        origin = self.origins[node.inputs[index]][cause]
        return origin._replace(turned_by=node) if kind == _NAN != cause else origin

    def _described(self, step: Step, slot: int, kind: str) -> Diagnostic:
        node = step.node
        graph = self._plan.graph
        value = step.outputs[slot]
        assert value is not None
        forward = self._plan.forward_of.get(node.index, node)
        if node.is_variable:
            message = f"`{node.name}` is not finite as it is given: {_count_text(value)}"
            return Diagnostic("error", "not-finite", message, graph.place(forward))
        place = tuple(map(int, np.argwhere(_masks(value)[kind])[0]))
        labels = {}
        for name, entry, given in zip(node.op.inputs, node.inputs, step.inputs, strict=True):
            if not isinstance(given, Spec):
                is_aligned = (
                    given.shape == value.shape and not isinstance(given, Sparse) and not isinstance(value, Sparse)
                )
                there = f"; {float(given[place]):.4g} at {list(place)}" if is_aligned else ""
                labels[entry] = name, self._ranges[entry] + there, graph.entry_name(entry)
        for name, entry in zip(forward.op.inputs, forward.inputs, strict=True):  # Its backward may not keep them.
            if entry in self._ranges:
                labels.setdefault(entry, (name, self._ranges[entry], graph.entry_name(entry)))
        message = (
            f"`{node.name}` ({node.op.spelling}) is the first node to make a NaN or an infinity: {_count_text(value)}"
        )
        return Diagnostic("error", "not-finite", message, graph.place(forward), list(labels.values())[:_MOST_LABELS])


def find_non_finite(
    model: ModelState, plan: Plan, seed: int, head_grads: Sequence[Any] | None, initial_grads: Mapping[str, Any] | None
) -> Diagnostic | None:
    graph = plan.graph
    for entry, value in initial_values(plan, initial_grads).items():
        if _masks(value):
            message = f"the initial gradient of `{graph.entry_name(entry)}` is not finite as it is given"
            return Diagnostic("error", "not-finite", f"{message}: {_count_text(value)}")
    outputs = {head: f"the output `{name}`" for head, name in zip(graph.heads, model.output_names, strict=True)}
    gradients = {each.entry: f"the gradient of `{each.variable.name}`" for each in plan.gradients if each.req != NULL}
    results = outputs | gradients
    run = StepwiseRun(model, plan, results, seed, head_grads)
    tracer = _Tracer(plan, run)
    for step in run:
        tracer.visit(step)

    # A NaN is worse than an infinity, which an output such as a masked log-probability may hold on purpose.
    spoilt = [(entry, kind) for entry in results for kind in tracer.origins.get(entry, ())]
    if not spoilt:
        if tracer.origins:
            name = graph.entry_name(next(iter(tracer.origins)))
            note("harmless", f"`{name}` holds a NaN or an infinity, but no output or gradient does")
        return None
    entry, kind = min(spoilt, key=lambda each: (each[1] != _NAN, each[1] != _NAN and each[0] in outputs))
    diagnostic, turned_by = tracer.origins[entry][kind]
    notes = [f"`{turned_by.name}` ({turned_by.op.spelling}) turns the infinity into NaN"] if turned_by else []
    count = len({entry for entry, _ in spoilt})
    others = f"; {count:,} of {len(results):,} results are not finite" if count > 1 else ""
    return diagnostic._replace(notes=[*notes, f"from there, {results[entry]} gets {kind}{others}"])
