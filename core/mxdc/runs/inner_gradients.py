"""The gradients of a graph's inner values, which an ordinary backward pass drops as soon as it has used them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from math import isfinite
from typing import Any, NamedTuple

from mxdc.arrays import FLOATS, Array, stored_values, to_dense
from mxdc.autodiff.gradient import Differentiator, differentiate
from mxdc.diagnostics import warn
from mxdc.ir.builder import in_mode
from mxdc.ir.graph import Graph, Node
from mxdc.lazy import np
from mxdc.model.names import distinct, find_entries
from mxdc.planning.assembly import plan_full_graph
from mxdc.runs.planning import PlannedModel
from mxdc.runs.stepwise import StepwiseRun


class LayerGradient(NamedTuple):
    """The size of the gradient of an operator's output. The numbers are None if no gradient reaches it."""

    name: str
    op: str
    rms: float | None  # the root mean square, which can be compared between layers of different sizes
    largest: float | None  # in absolute value
    zeros: float | None  # the share of values that are exactly 0

    def to_json(self) -> dict[str, Any]:
        """JSON has no NaN, so `finite` tells one from a gradient that does not arrive."""
        is_finite = self.rms is None or isfinite(self.rms)
        return self._asdict() | ({} if is_finite else {"rms": None, "largest": None}) | {"finite": is_finite}


class _EveryOutput(Differentiator):
    """Sums the gradient that arrives at a node even if the node passes none on, as BlockGrad does not."""

    def visit(self, node: Node) -> None:
        for entry in node.outputs:
            if (total := self.total(entry)) is not None:
                self.terms[entry] = [total]
        super().visit(node)


def _layer_entries(graph: Graph) -> list[int]:
    """A loss head is left out, since it ignores the gradient of its output."""
    layers = [node for node in graph.nodes if not node.is_variable and node.op.gradient_kind != "loss"]
    return [entry for node in layers for entry in node.outputs[: node.op.visible_outputs]]


def _gradients(
    planned: PlannedModel, entries: Collection[int], seed: int, head_grads: Sequence[Any] | None
) -> Iterator[tuple[int, Array]]:
    """Yield the gradient of each of these forward entries that one reaches, as soon as it is computed."""
    model = planned.model
    options = planned.plan.options.without_recomputing()
    full = differentiate(in_mode(model.graph, options.training), model.facts, asked=options.asked, sweep=_EveryOutput)
    owners: dict[int, list[int]] = {}  # The operands of a sum share their gradient.
    for entry in entries:
        if entry in full.arriving:
            owners.setdefault(full.arriving[entry], []).append(entry)
    for step in StepwiseRun(model, plan_full_graph(model.graph, full, options), owners, seed, head_grads):
        for entry, value in zip(step.node.outputs, step.outputs, strict=True):
            yield from ((owner, value) for owner in owners.get(entry, ()))


def gradients_of(
    planned: PlannedModel, patterns: Sequence[str], seed: int, head_grads: Sequence[Any] | None
) -> dict[str, Array]:
    """`patterns` name nodes or their outputs, exactly or by glob. The result is by output name."""
    graph = planned.model.graph
    facts = planned.model.facts
    chosen: set[int] = set()
    for pattern in patterns:
        matches = [entry for entry in _layer_entries(graph) if fnmatchcase(graph.producers[entry].name, pattern)]
        chosen.update(matches or find_entries(graph, pattern))
    found = {entry: to_dense(value) for entry, value in _gradients(planned, chosen, seed, head_grads)}
    for entry in sorted(chosen.difference(found)):
        warn("no-gradient", f"no gradient reaches `{graph.entry_name(entry)}`, so its gradient is zero")
        if spec := facts.spec(entry):
            found[entry] = np.zeros(spec.shape, spec.dtype)
    return dict(zip(distinct(map(graph.entry_name, sorted(found))), map(found.get, sorted(found)), strict=True))


def gradient_sizes(planned: PlannedModel, seed: int, head_grads: Sequence[Any] | None) -> list[LayerGradient]:
    graph = planned.model.graph
    entries = [entry for entry in _layer_entries(graph) if planned.model.facts.dtypes[entry] in FLOATS]
    sizes = {}
    for entry, value in _gradients(planned, entries, seed, head_grads):
        magnitudes = np.abs(stored_values(value), dtype=np.float64)
        count = max(value.size, 1)
        rms = float(np.sqrt(np.vdot(magnitudes, magnitudes) / count))
        sizes[entry] = rms, float(magnitudes.max(initial=0)), 1 - int(np.count_nonzero(magnitudes)) / count
    return [
        LayerGradient(graph.entry_name(entry), graph.producers[entry].op.spelling, *sizes.get(entry, (None,) * 3))
        for entry in entries
    ]
