"""A symbol bound to arrays."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mxdc.arrays import DENSE, Spec, zeros
from mxdc.diagnostics import quoted
from mxdc.frontend.arrays.symbol import Symbol, infer_by_name, parse_shape, split_variables
from mxdc.frontend.engine.advice import with_absent_methods
from mxdc.frontend.engine.catalogue import Binding, assemble, input_names, is_watched
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.gradients import backward
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.nodes import LinkedNode, to_graph
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tape import Leaf, link_of
from mxdc.frontend.engine.tensor import BaseArray, array_of, dtype_name, plain
from mxdc.frontend.tracing.script_options import with_script_options
from mxdc.runs.script_options import ScriptOptions


def _by_name(given: Any, names: Sequence[str], what: str, optional: bool = False) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        if given is None:
            given = [None] * len(names) if optional else []
        given = list(given)
        if len(given) != len(names):
            raise ValueError(f"Length of {what} does not match the number of arguments")
        given = dict(zip(names, given, strict=True))
    if not optional and (missing := [name for name in names if name not in given]):
        raise ValueError(f"key `{missing[0]}` is missing in `{what}`")
    return {name: given.get(name) for name in names}


def _reqs(grad_req: Any, names: Sequence[str]) -> dict[str, str]:
    given = [grad_req] * len(names) if isinstance(grad_req, str) else grad_req
    return {name: req or "null" for name, req in _by_name(given, names, "grad_req", optional=True).items()}


class Owner:
    """The model that executors belong to. A traced script shows it once, whichever of them ran."""

    part_of: str | None = None  # the class of a larger model that holds it
    states: Callable[[], dict[str, Any]] | None = None  # its statistics, where each device has its own


@with_absent_methods
class Executor:
    def __init__(
        self,
        symbol: Symbol,
        args: dict[str, Any],
        grads: dict[str, Any],
        reqs: Mapping[str, str],
        states: dict[str, Any],
        inputs: Collection[str] | None = None,
        owner: Owner | None = None,
        function: GraphFunction | None = None,
    ) -> None:
        """`inputs` are the variables that are no weights. `owner` is the model that it is part of, if any."""
        self._symbol = symbol
        self.arg_dict = args
        self.grad_dict = grads
        self.aux_dict = states
        self._reqs = {name: "null" if grads[name] is None else req for name, req in reqs.items()}
        self._inputs = inputs
        self._owner = owner or Owner()
        self._function = function or GraphFunction(to_graph(symbol._heads))
        self._names = [node.name for node in self._function.graph.arguments]
        if len(set(self._names)) < len(self._names):
            repeated = dict.fromkeys(name for name in self._names if self._names.count(name) > 1)
            raise MXNetError(f"Duplicate names detected: {quoted(repeated)}", help="give each variable its own name")
        self._outputs: list[Any] = []
        self._taped: list[Any] | None = None
        self._training = False
        self._same_draws = session.same_draws()
        self._announce(ran=False)

    def _announce(self, ran: bool) -> None:
        if is_watched() and session.catalogue is not None:
            name = self._symbol.name or "group"
            session.catalogue.add(self._owner, name, "symbol", self._traced, ran=ran, part_of=self._owner.part_of)

    def _traced(self) -> Any:
        inputs = input_names(self._symbol._heads) if self._inputs is None else self._inputs
        arrays = self.arg_dict | self.aux_dict | (self._owner.states() if self._owner.states else {})
        trains = any(req != "null" for req in self._reqs.values())

        def binding(node: LinkedNode) -> Binding:
            array = arrays[node.name]
            req = self._reqs.get(node.name) if trains else None
            if node.name in inputs:
                return Binding(node.name, array._spec)
            return Binding.weight(node.name, array._data(), req)

        reqs = {name: self._reqs[name] for name in inputs if name in self._reqs}
        options = ScriptOptions(reqs=reqs, executor="module")
        return with_script_options(assemble(self._symbol._heads, binding), options, inputs)

    @property
    def arg_arrays(self) -> list[Any]:
        return list(self.arg_dict.values())

    @property
    def grad_arrays(self) -> list[Any]:
        return list(self.grad_dict.values())

    @property
    def aux_arrays(self) -> list[Any]:
        return list(self.aux_dict.values())

    @property
    def _ctx(self) -> Any:
        return next((array._device for array in self.arg_arrays), None)

    @property
    def outputs(self) -> list[Any]:
        if not self._outputs:
            arrays = self.arg_dict | self.aux_dict
            graph = self._function.graph
            facts = infer_by_name(
                graph,
                shapes={name: array.shape for name, array in arrays.items()},
                dtypes={name: array._dtype for name, array in arrays.items()},
                stypes={name: array.stype for name, array in arrays.items()},
            )
            self._outputs = [array_of(zeros(facts.spec(head) or Spec((1,), "float32"))) for head in graph.heads]
        return self._outputs

    @property
    def output_dict(self) -> dict[str, Any]:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def _run(self, training: bool, taped: bool) -> list[Any]:
        arrays = self.arg_dict | self.aux_dict
        inputs = [arrays[name] for name in self._names]
        if taped:
            inputs = [array._alias() for array in inputs]
            for name, array in zip(self._names, inputs, strict=True):
                if self._reqs.get(name, "null") != "null":
                    array._link = Leaf(self.grad_dict[name], self._reqs[name]), 0
        with session.using(training=training, recording=taped, recorder=None, block=self):
            return self._function(inputs, self._symbol._numpy)

    def forward(self, is_train: bool = False, **values: Any) -> list[Any]:
        """As in MXNet, each call gives the same output arrays new contents."""
        for name, value in values.items():
            if name not in self.arg_dict:
                raise TypeError(f"Unknown argument {name}")
            if self.arg_dict[name].shape != value.shape:
                needed = self.arg_dict[name].shape
                raise ValueError(f"Shape not match! Argument {name}, need: {needed}, received: {value.shape}")
            copy_into(self.arg_dict[name], value)
        self._training = bool(is_train)
        self._same_draws = session.same_draws()
        results = self._run(self._training, self._training)
        self._taped = results if is_train else None
        if len(self._outputs) != len(results) or any(
            a.stype != b.stype for a, b in zip(self._outputs, results, strict=True)
        ):
            self._outputs = [result.__copy__() for result in results]
        for output, result in zip(self._outputs, results, strict=True):
            output._cell.value = result._snapshot()
        self._announce(ran=True)
        return self._outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        with self._same_draws():
            heads = self._taped or self._run(self._training, True)
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        grads = [] if out_grads is None else as_list(out_grads)
        if link_of(heads[0]) is not None:
            backward(heads, grads + [None] * (len(heads) - len(grads)), retain_graph=True)

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        for own, given, what in (
            (self.arg_dict, arg_params, "arguments"),
            (self.aux_dict, aux_params, "auxiliary states"),
        ):
            for name, value in (given or {}).items():
                if name in own:
                    copy_into(own[name], value, name)
                elif not allow_extra_params:
                    raise ValueError(f'Find name "{name}" that is not in the {what}')

    def reshape(self, partial_shaping: bool = False, allow_up_sizing: bool = False, **shapes: Any) -> Executor:
        """Return an executor for other input shapes, on the same memory wherever it is large enough."""
        dtypes = {name: array._dtype for name, array in self.arg_dict.items()}
        stypes = {name: array.stype for name, array in self.arg_dict.items()}
        other = allocate(self._symbol, None, self._reqs, shapes, dtypes, stypes, self, self._inputs, self._owner)
        for old, new in zip(self.arg_arrays + self.grad_arrays, other.arg_arrays + other.grad_arrays, strict=True):
            if new is not old and new.stype == DENSE and new.size <= old.size:
                new._become_view(old, 0, new.shape)
        return other

    def debug_str(self) -> str:
        return self._symbol.debug_str()


def copy_into(target: BaseArray, value: Any, name: str = "the array") -> None:
    data = value._snapshot().get() if isinstance(value, BaseArray) else np.array(plain(value))
    if data.shape != target.shape:
        raise MXNetError(f"{name} has the shape {target.shape}, but its new value has the shape {data.shape}")
    target._store(data)


def bind(
    symbol: Symbol,
    ctx: Any,
    args: Any,
    args_grad: Any = None,
    grad_req: Any = "write",
    aux_states: Any = None,
    group2ctx: Any = None,
    shared_exec: Any = None,
    static_alloc: bool = False,
) -> Executor:
    names = symbol.list_arguments()
    state_names = symbol.list_auxiliary_states()
    arrays = _by_name(args, names, "args")
    states = _by_name(aux_states or [], state_names, "aux_states")
    infer_by_name(to_graph(symbol._heads), shapes={name: array.shape for name, array in (arrays | states).items()})
    return Executor(symbol, arrays, _by_name(args_grad, names, "args_grad", True), _reqs(grad_req, names), states)


def simple_bind(
    symbol: Symbol,
    ctx: Any,
    grad_req: Any = "write",
    type_dict: Mapping[str, Any] | None = None,
    stype_dict: Mapping[str, str] | None = None,
    group2ctx: Any = None,
    shared_arg_names: Any = None,
    shared_exec: Executor | None = None,
    shared_buffer: Any = None,
    **shapes: Any,
) -> Executor:
    shared = shared_exec if shared_arg_names else None
    names = symbol.list_inputs()
    shapes = {name: shape for name, shape in shapes.items() if name in names}  # MXNet lets other keywords through
    return allocate(symbol, ctx, grad_req, shapes, type_dict or {}, stype_dict or {}, shared)


def allocate(
    symbol: Symbol,
    ctx: Any,
    grad_req: Any,
    shapes: Mapping[str, Any],
    dtypes: Mapping[str, Any],
    stypes: Mapping[str, str],
    shared: Executor | None = None,
    inputs: Collection[str] | None = None,
    owner: Owner | None = None,
) -> Executor:
    """Bind to new arrays of zeros, or to those of `shared` that fit."""
    # Another size of the same symbol keeps the plans, buffers and sessions of the earlier ones.
    function = shared._function if shared and shared._symbol is symbol else GraphFunction(to_graph(symbol._heads))
    graph = function.graph
    facts = infer_by_name(
        graph,
        shapes={name: parse_shape(shape) for name, shape in shapes.items()},
        dtypes={name: dtype_name(dtype) for name, dtype in dtypes.items()},
        stypes=stypes,
    )
    specs = {node.name: spec for node in graph.variables if (spec := facts.spec(node.entry))}
    if unknown := [node.name for node in graph.variables if node.name not in specs]:
        raise MXNetError(f"simple_bind error: the shapes of {quoted(unknown)} cannot be inferred from {dict(shapes)}")
    arguments, states = ([node.name for node in nodes] for nodes in split_variables(graph))
    reqs = _reqs(grad_req, arguments)

    def array(existing: Mapping[str, Any], name: str, stype: str | None = None) -> Any:
        old = existing.get(name)
        spec = specs[name]
        if old is not None and old.shape == spec.shape:
            return old
        return array_of(zeros(spec._replace(stype=stype or spec.stype)), symbol._numpy, ctx)

    value = partial(array, shared.arg_dict | shared.aux_dict if shared else {})
    grad_stypes = _gradient_stypes(graph, facts) if any(req != "null" for req in reqs.values()) else {}
    shared_grads = shared.grad_dict if shared else {}
    grads = {
        name: None if req == "null" else array(shared_grads, name, grad_stypes.get(name, DENSE))
        for name, req in reqs.items()
    }
    args = {name: value(name) for name in arguments}
    return Executor(symbol, args, grads, reqs, {name: value(name) for name in states}, inputs, owner, function)


def _gradient_stypes(graph: Any, facts: Any) -> dict[str, str]:
    if set(facts.stypes) == {DENSE} and not any(op.makes_sparse for op in graph.ops):
        return {}
    from mxdc.autodiff.gradient import differentiate

    full = differentiate(graph, facts)
    return {graph.entry_name(variable): full.facts.stypes[entry] for variable, entry in full.gradients.items()}
