"""The plain call of one graph."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from mxdc.arrays import DENSE, Array, Spec
from mxdc.ir.roles import Role
from mxdc.ops.base.attributes import parse_int, parse_ints
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.base.scope import OpError, Scope, ShapeScope

ONNXRUNTIME = "onnxruntime"
ENGINE_KEY = "__engine__"
PROVIDERS_KEY = "__providers__"


def provider_names(text: str) -> tuple[str, ...]:
    return tuple(name for part in text.strip("[]()").split(",") if (name := part.strip(" '\"")))


class Delegation:
    """Marks a call whose predictions onnxruntime makes. Its identity stands for the call, in every mode and plan."""

    def __init__(self, providers: Sequence[str]) -> None:
        self.providers = providers


class SubgraphOp(HoldsGraphs, name="_CachedOp", aliases=["_CachedOpThreadSafe"]):
    """One graph, called once. Its variables match the node's inputs by position; extra inputs follow them.

    A backend's own operator subclasses this and overrides `compute_with_extras`.
    """

    hints = [
        "static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size",
        "data_indices", "param_indices", "subgraph", "is_dynamic",
    ]  # fmt: skip
    delegation = cast("Delegation | None", None)  # an annotation would make it an attribute

    def prepare(self) -> None:
        super().prepare()
        self.expect_subgraphs("body")
        self.extra_inputs = self.count_extra_inputs()
        self.wire(range(len(self.inputs) - self.extra_inputs))
        self.name_outputs(len(self.subgraphs[0].heads))
        if (engine := self.text.get(ENGINE_KEY)) is not None:
            if engine != ONNXRUNTIME:
                raise OpError(f"its attribute `{ENGINE_KEY}` is {engine!r:.80}, but must be {ONNXRUNTIME}")
            self.delegation = Delegation(provider_names(self.text.get(PROVIDERS_KEY, "")))
        with suppress(ValueError, RecursionError):  # they are only names: without them, the usual ones serve
            names = json.loads(self.text.get("__output_names__", "[]"))
            if isinstance(names, list) and len(names) == len(self.outputs):
                self.entry_names = [str(name) for name in names]

    def count_extra_inputs(self) -> int:
        try:
            count = parse_int(self.text.get("__ext_extra_inputs__", "0"))
            self.extra_states = parse_ints(self.text.get("__ext_extra_aux__", "()"))
        except (ValueError, OverflowError):
            raise OpError("its attributes `__ext_extra_inputs__` and `__ext_extra_aux__` must hold integers") from None
        if not 0 <= count <= len(self.inputs):
            raise OpError(f"its attribute `__ext_extra_inputs__` is {count}, but it has {len(self.inputs)} inputs")
        return count

    def roles(self) -> Sequence[Role]:
        extras: list[Role] = ["aux" if index in self.extra_states else "weight" for index in range(self.extra_inputs)]
        return [*super().roles()[: len(self.wiring[0])], *extras]

    def infer_shape(self, s: ShapeScope) -> None:
        self._infer(s)

    def infer_dtype(self, s: Scope[str]) -> None:
        self._infer(s)

    def _infer(self, s: Scope[Any]) -> None:
        for index, fact in enumerate(self.solve(s, 0, s.outputs[: len(self.subgraphs[0].heads)])):
            s.output(fact, index)

    def infer_storage(self, s: Scope[str]) -> None:
        stypes = self.solve(s, 0)
        if any(stype != DENSE for stype in (*s.inputs, *stypes)):
            for index, stype in enumerate(stypes):
                s.output(stype, index)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        self.state_gradient_stypes(s, self.inner_gradient_stypes(s, 0, inputs, dys), s.inputs)

    def call(self, inputs: Sequence[Array], context: Context) -> list[Array]:
        def run(*arguments: Array) -> list[Array]:
            return context.run(self.subgraphs[0], arguments)

        split = len(self.wiring[0])
        return list(self.compute_with_extras(run, inputs[:split], inputs[split:]))

    def compute_with_extras(self, run: Any, inputs: Sequence[Array], extras: Sequence[Array]) -> Sequence[Array]:
        """The outputs, which must be those of `run(*inputs)`, the inner graph. `extras` may make them cheaper."""
        outputs: list[Array] = run(*inputs)
        return outputs

    def call_gradient(self, g: Given, context: Context) -> list[Array | None]:
        grads = dict(self.inner_gradients(0, context, g.inputs, g.arrived(), g.wanted))
        return [grads.get(index) for index in range(len(g.inputs))]
