"""`run` and `backward`: a model's outputs and gradients, once or many times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mxdc.api.backward import BackwardPlan
from mxdc.arrays import DENSE, Array, Sparse, to_dtype, to_stype
from mxdc.diagnostics import MxdcError, counted, did_you_mean, note
from mxdc.formats.stored import Stored
from mxdc.ir.shapes import shape_text
from mxdc.model.facts import facts_of, roles_of
from mxdc.model.model import Model, distinct
from mxdc.model.values import variable_values
from mxdc.planning.plan import ADD, NULL, Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runtime.cached_op import CachedOp, Run
from mxdc.runtime.executor import Observer
from mxdc.runtime.refusals import refuse_unless_runnable

_MOST_THREADS = 1024


class RunMemory(NamedTuple):
    """Bytes that a run holds besides its variables and gradients."""

    planned: int  # intermediate entries of the plan that really runs
    workspace: int
    prepared: int  # weights that were folded and laid out once


class Runner:
    """Plans once and runs many times. From a `Model` it has `run`; from a `BackwardPlan` also `backward`.

    Results live in buffers that the next call may overwrite: copy what you keep. A sparse result has
    `data`, `indices` and `to_dense()`.

    A runner of a `Model` lays the weights out once, so pass a changed weight in `inputs` and never change its array
    in place. `repeats=False` skips that, for a single call. `threads` defaults to the cores available.
    """

    def __init__(
        self,
        source: Model | BackwardPlan,
        *,
        train: bool = False,
        seed: int = 0,
        threads: int | None = None,
        repeats: bool = True,
    ) -> None:
        if threads is not None and not 1 <= threads <= _MOST_THREADS:
            raise MxdcError("usage", f"the number of threads is {threads}, but must be from 1 to {_MOST_THREADS}")
        if isinstance(source, Model):
            self._model = source
            static_shape = False
            plan = make_plan(source._graph, facts_of(source), PlanOptions(static_alloc=True, training=train))
        else:
            self._model = source._model
            plan = source._plan
            static_shape = source._static_shape
        refuse_unless_runnable(plan)
        self._plan = plan
        self._seed = seed
        self._calls = 0
        self._values = variable_values(self._model, plan.facts, plan.needed_variables(), seed)
        roles = roles_of(self._model) if repeats and plan.options.reqs is None else {}
        constant = [
            node.entry
            for node in plan.needed_variables()
            if roles.get(node.entry) in ("weight", "aux") and node.name not in self._model._inputs
        ]
        self._op = CachedOp(plan.source, plan.options, static_shape, plan, constant=constant, threads=threads)

    def run(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Array]:
        """The outputs by name. `inputs` replace the model's values from this call on, and may have other shapes."""
        call = self._forward(inputs)
        call.release()
        return dict(zip(self._model.output_names, call.outputs, strict=True))

    def backward(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        head_grads: Sequence[Any] | None = None,
        initial_grads: Mapping[str, Any] | None = None,
    ) -> dict[str, Array]:
        """Run forward and backward; the gradient of each variable whose req is not null, by name.

        `head_grads` has one array for each output (default: ones); `initial_grads` is what req add adds to.
        """
        if self._plan.options.reqs is None:
            raise MxdcError("usage", "this runner has no backward pass", help="make it from `mxdc.plan(model)`")
        call = self._forward(inputs)
        try:
            plan = self._op.plan or self._plan
            if head_grads is None and self._calls == 1:
                _note_if_all_cancels(plan)
            return named_gradients(
                plan, call.backward(head_values(plan, head_grads), initial_values(plan, initial_grads))
            )
        finally:
            call.release()

    def _running_plan(self) -> Plan:
        """The plan of the rewritten graph, or the user's if nothing is rewritten."""
        return self._op.prepare(self._values).plan

    def _watch(self, poison: bool = False, observer: Observer | None = None) -> None:
        self._op.watch(poison, observer)

    def _memory(self) -> RunMemory:
        """The workspace is known only after a call."""
        prepared = sum(each.nbytes for each in self._op.prepared.values())
        return RunMemory(self._running_plan().memory.planned, self._op.workspace.size, prepared)

    def _forward(self, inputs: Mapping[str, Any] | None) -> Run:
        """Inputs that are refused leave the runner as it was."""
        values = self._values | self._converted(inputs) if inputs else self._values
        call = self._op.forward(values, (self._seed, self._calls))
        self._values = values
        self._calls += 1
        return call

    def _converted(self, inputs: Mapping[str, Any]) -> dict[int, Array]:
        facts = self._plan.facts
        values = {}
        for name, value in inputs.items():
            self._model._require_variable(name, "a value")
            for node in self._plan.source.variables:
                if node.name == name:
                    array = to_dtype(Stored.of(value, f"the value of `{name}`").load(), facts.dtypes[node.entry])
                    values[node.entry] = to_stype(array, facts.stypes[node.entry])
        return values


def _note_if_all_cancels(plan: Plan) -> None:
    graph = plan.graph
    heads = [graph.producers[head] for head in graph.heads]
    if all(node.op.name in ("softmax", "softmin", "SoftmaxActivation") for node in heads):
        before = graph.producers[heads[0].inputs[0]].name
        note(
            "ones-cancel",
            "a softmax always sums to 1, so with head gradients of ones every gradient is zero but for rounding",
            help=f"give --head-grads, or stop before it with --output {before}",
        )


def head_values(plan: Plan, head_grads: Sequence[Any] | None) -> list[Array] | None:
    if head_grads is None:
        return None
    if len(head_grads) != len(plan.graph.heads):
        given = counted(len(head_grads), "head gradient")
        heads = counted(len(plan.graph.heads), "output")
        raise MxdcError("head-gradient", f"{given} given, but the graph has {heads}")
    return [Stored.of(value, "a head gradient").load() for value in head_grads]


def _requested(plan: Plan) -> dict[str, Any]:
    gradients = [gradient for gradient in plan.gradients if gradient.req != NULL]
    return dict(zip(distinct(gradient.variable.name for gradient in gradients), gradients, strict=True))


def initial_values(plan: Plan, initial_grads: Mapping[str, Any] | None) -> dict[int, Array]:
    """Copies of the arrays that req add adds to, by variable entry."""
    requested = _requested(plan) if initial_grads else {}
    into = {}
    for name, given in (initial_grads or {}).items():
        if name not in requested and all(node.name != name for node in plan.source.variables):
            message = f"an initial gradient is given for `{name}`, but the graph has no such variable"
            raise MxdcError("unknown-name", message, help=did_you_mean(name, requested))
        if name in requested and (gradient := requested[name]).req == ADD:
            entry = gradient.variable.entry
            value = Stored.of(given, f"the initial gradient of `{name}`").load()
            if value.shape != plan.facts.shapes[entry]:
                shapes = f"{shape_text(value.shape)}, but `{name}` has {shape_text(plan.facts.shapes[entry])}"
                raise MxdcError("shape-conflict", f"the initial gradient of `{name}` has the shape {shapes}")
            value = to_stype(to_dtype(value, plan.facts.dtypes[entry]), gradient.stype)
            into[entry] = value.copy() if gradient.stype == DENSE else value
    return into


def named_gradients(plan: Plan, by_entry: Mapping[int, Array]) -> dict[str, Array]:
    return {name: by_entry[gradient.variable.entry] for name, gradient in _requested(plan).items()}


def run(model: Model, *, train: bool = False, seed: int = 0, threads: int | None = None) -> dict[str, Array]:
    """The model's outputs by name. Variables without a value get random ones, drawn from `seed`."""
    outputs = Runner(model, train=train, seed=seed, threads=threads, repeats=False).run()
    return {name: value if isinstance(value, Sparse) else value.copy() for name, value in outputs.items()}


def backward(
    plan: BackwardPlan,
    *,
    head_grads: Sequence[Any] | None = None,
    initial_grads: Mapping[str, Any] | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> dict[str, Array]:
    """Run a plan once; see `Runner.backward`."""
    runner = Runner(plan, seed=seed, threads=threads, repeats=False)
    return runner.backward(head_grads=head_grads, initial_grads=initial_grads)
