"""Calling a whole graph on arrays, as one step of the tape. The planner supplies its gradients."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache, partial
from itertools import compress
from math import prod
from typing import Any

import numpy as np

from mxdc.arrays import DENSE, Array, Spec, own_copy, to_dense, zeros
from mxdc.diagnostics import counted
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.invoke import add_to_backlog, is_taped, runs_users_code, should_wait
from mxdc.frontend.engine.nodes import from_graph
from mxdc.frontend.engine.recording import refuse_autograd
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.states import with_new_states
from mxdc.frontend.engine.tape import Step, link_of, moved_state, wants_gradient
from mxdc.frontend.engine.tensor import BaseArray, wrap
from mxdc.frontend.engine.values import Contents, Pending
from mxdc.ir.graph import Graph
from mxdc.ir.roles import roles_by_place
from mxdc.ops.graphs.call import ONNXRUNTIME
from mxdc.passes.backends.engines import Engine, has_delegations
from mxdc.passes.inline import inline_subgraphs
from mxdc.planning.plan import WRITE, PlanOptions
from mxdc.runtime.cached_op import CachedOp, Run
from mxdc.runtime.compile import Compiled, compiled
from mxdc.runtime.pool import OpPool


def _engine_of_environment() -> Engine | None:
    """MXNet's other values, such as MKLDNN and NONE, choose among fusions that the stand-in makes in its own way."""
    return Engine(ONNXRUNTIME) if os.environ.get("MXNET_SUBGRAPH_BACKEND", "").lower() == ONNXRUNTIME else None


def _new_op(variant: Compiled, static_shape: bool, is_model: bool) -> CachedOp:
    """A prediction folds its weights. It notices a write to one, since that makes a new array."""
    graph = variant.graph
    predicts = variant.options.reqs is None and not variant.options.training
    roles = roles_by_place(graph) if predicts else {}
    weights = [node.entry for node in graph.arguments if roles.get(node.entry) in ("weight", "aux")]
    engine = _engine_of_environment() if is_model and not has_delegations(graph) else None
    return CachedOp(graph, variant.options, static_shape, constant=weights, refolds=True, engine=engine)


def _frozen_states(graph: Graph, wanted: Collection[int]) -> set[int]:
    """MXNet updates a layer's statistics in its backward pass, so they stay fixed if that is not needed."""
    trained = set(wanted)
    frozen: set[int] = set()
    moved: set[int] = set()
    for node in graph.nodes:
        op = node.op
        if op.is_variable:
            continue
        is_trained = op.gradient_kind != "zero" and not trained.isdisjoint(
            compress(node.inputs, op.differentiable_inputs())
        )
        if is_trained:
            trained.update(node.outputs)
        if "aux" in op.roles():
            (moved if is_trained else frozen).update(node.inputs)
    return frozen - moved


class GraphFunction:
    """A graph as a function of its arguments, planned for each mode, set of gradients and input shapes."""

    def __init__(
        self, graph: Graph, static_alloc: bool = False, static_shape: bool = False, is_model: bool = True
    ) -> None:
        """A graph that is made for a call or two is no model, and not worth handing to another engine."""
        if static_shape and not static_alloc:
            raise MXNetError("static_alloc must be True when static_shape is True")
        self.graph = graph
        self.static_alloc = static_alloc
        self.static_shape = static_shape
        self.entries = [node.entry for node in graph.arguments]
        self.is_model = is_model
        self.buffers = OpPool()
        # The last call's variant, after what chose it. Comparing hundreds of specs is quicker than hashing them.
        self._latest: tuple[bool, tuple[int, ...] | None, list[Spec], Compiled] | None = None
        self.frozen_states = lru_cache(2)(partial(_frozen_states, graph))

    @cached_property
    def has_loss(self) -> bool:
        return any(op.gradient_kind == "loss" for op in self.graph.ops)

    @cached_property
    def _delegates(self) -> bool:
        return has_delegations(self.graph)

    @cached_property
    def _runs_users_code(self) -> bool:
        return any(map(runs_users_code, self.graph.ops))

    def _compiled(self, inputs: Sequence[BaseArray], wanted: tuple[int, ...] | None) -> Compiled:
        training = session.training
        specs = [array._spec for array in inputs]
        latest = self._latest
        if latest is not None and latest[:3] == (training, wanted, specs):
            return latest[3]
        reqs = None if wanted is None else dict.fromkeys(wanted, WRITE)
        options = PlanOptions(
            self.static_alloc, training, reqs, update_states=training and reqs is not None, feeds_on=True
        )
        variant = compiled(self.graph, options, dict(zip(self.entries, specs, strict=True)))
        self._latest = training, wanted, specs, variant
        return variant

    def own(self, value: Array) -> Array:
        """A result that the next call does not overwrite."""
        return own_copy(value) if self.static_alloc else value

    def __call__(
        self,
        inputs: Sequence[BaseArray],
        numpy: bool = False,
        prefix: str = "",
        updates_states: bool = True,
    ) -> list[Any]:
        """`prefix` goes before the nodes' names if the call is being recorded."""
        if len(inputs) != len(self.entries):
            raise MXNetError(f"the graph takes {counted(len(self.entries), 'input')}, but got {len(inputs)}")
        if session.deferring:
            refuse_autograd()
        outputs = self._run(inputs, numpy) if self._writing is None else self._run_and_write(inputs, numpy)
        if not updates_states and (link := outputs[0]._link) is not None and isinstance(link[0], Step):
            link[0].has_updated = True
        if (recorder := session.recorder) is not None:
            recorder.bind(outputs, from_graph(self.graph, [recorder.entry(array) for array in inputs], prefix))
        return outputs

    @cached_property
    def _opened(self) -> tuple[GraphFunction, list[int]] | None:
        """If a subgraph holds moving statistics, or is another engine's, return the inlined graph and its inputs."""
        if not (self._delegates or any(op.subgraphs and "aux" in op.roles() for op in self.graph.ops)):
            return None
        opened = inline_subgraphs(self.graph)
        original = dict(zip(opened.variables, self.graph.variables, strict=True))
        taken = [self.entries.index(original[node].entry) for node in opened.arguments]
        return None if opened is self.graph else (GraphFunction(opened, self.static_alloc), taken)

    @cached_property
    def _writing(self) -> tuple[GraphFunction, list[int]] | None:
        found = with_new_states(self.graph)
        return found and (GraphFunction(found[0], self.static_alloc), found[1])

    def _run_and_write(self, inputs: Sequence[BaseArray], numpy: bool) -> list[Any]:
        assert self._writing is not None
        function, places = self._writing
        outputs = function._run(inputs, numpy)
        for place, state in zip(places, outputs[-len(places) :], strict=True):
            inputs[place]._store(state._snapshot().get())
        return outputs[: -len(places)]

    def _run(self, inputs: Sequence[BaseArray], numpy: bool) -> list[Any]:
        taped = is_taped(inputs)
        opens = (taped or session.training) if self._delegates else (taped and session.training)
        if opens and self._opened is not None:
            function, taken = self._opened
            return function._run([inputs[index] for index in taken], numpy)
        wanted = tuple(compress(self.entries, map(wants_gradient, map(link_of, inputs)))) if taped else None
        variant = self._compiled(inputs, wanted)
        with mxnet_errors():
            facts = variant.facts
        call = _Call(self, variant, session.next_key())
        if session.segment is not None:
            session.segment.before_reading(inputs)
        pending = Pending([array._snapshot() for array in inputs], call.forward, "")
        values = [
            Contents.awaiting(pending, index, facts.shapes[head], facts.dtypes[head], facts.stypes[head])
            for index, head in enumerate(self.graph.heads)
        ]
        if not should_wait(inputs, self._runs_users_code):
            if session.block is None:
                pending.finish()
            else:
                pending.attempt()
        if pending.compute is not None:
            add_to_backlog(pending, inputs)
        outputs = [wrap(value, numpy, inputs[0]._device if inputs else None) for value in values]
        if taped:
            GraphStep(call, inputs).attach(values, outputs)
        return outputs


class _Call:
    """One forward run, which keeps its buffers until its backward pass."""

    def __init__(self, function: GraphFunction, variant: Compiled, key: tuple[int, ...]) -> None:
        self.function = function
        self.variant = variant
        self.key = key
        self.run: Run | None = None
        self.new_states: dict[int, Array] = {}

    def forward(self, values: Sequence[Array]) -> list[Array]:
        function = self.function
        make = partial(_new_op, self.variant, function.static_shape, function.is_model)
        with function.buffers.lend(self.variant, make) as op:
            run = op.forward(dict(zip(function.entries, values, strict=True)), self.key)
            outputs = [function.own(value) for value in run.outputs]
            self.new_states = {entry: np.array(state) for entry, state in run.new_states.items()}
            if self.variant.options.reqs is None:
                run.release()
            else:
                self.run = run
        return outputs


class GraphStep(Step):
    name = "CachedOp"

    def __init__(self, call: _Call, arrays: Sequence[BaseArray]) -> None:
        super().__init__(arrays, call.key)
        self.call = call
        self.arrays = arrays
        self.is_loss = call.function.has_loss

    def differentiable(self) -> Sequence[bool]:
        return [
            entry in (self.call.variant.options.reqs or ()) for entry in self.call.function.entries[: len(self.inputs)]
        ]

    def backward(self, dys: Sequence[Array | None], wanted: Sequence[bool]) -> Sequence[Array | None]:
        call = self.call
        outputs = [value.get() for value in self.outputs]
        if call.run is None:  # the graph was retained: recompute its forward values from the same random numbers
            call.forward([value.get() for value in self.inputs])
        assert call.run is not None
        heads = [
            zeros(Spec(y.shape, value.dtype, DENSE)) if dy is None else to_dense(dy)
            for dy, y, value in zip(dys, outputs, self.outputs, strict=True)
        ]
        found = call.run.backward(heads)
        grads = [call.function.own(found[entry]) if entry in found else None for entry in call.function.entries]
        call.run.release()
        call.run = None
        return grads

    def update_states(self) -> None:
        function = self.call.function
        if not self.call.new_states:
            return
        frozen = function.frozen_states(tuple(self.call.variant.options.reqs or ()))
        for index, entry in enumerate(function.entries):
            if (state := self.call.new_states.get(entry)) is not None and entry not in frozen:
                momentum = prod(reader.op.state_momentum() for reader in function.graph.readers[entry])
                self.arrays[index]._store(moved_state(state, self.inputs[index], self.arrays[index], momentum))

    def graph(self) -> tuple[Graph, bool]:
        return self.call.function.graph, self.call.variant.options.training

    def free(self) -> None:
        super().free()
        self.arrays = ()
        if self.call.run is not None:
            self.call.run.release()
        self.call.run = None
