"""`backward` and `grad`: over the tape, over the tape while recording on it, and over a deferred recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import compress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from mxdc.arrays import Array, Sparse, Spec, add_into, add_values, to_dtype, zeros
from mxdc.frontend.engine.errors import MXNetError, mxnet_errors
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.invoke import call
from mxdc.frontend.engine.nodes import (
    Entry,
    LinkedNode,
    from_graph,
    in_order,
    substitute,
    to_graph,
    variable,
    variables_of,
)
from mxdc.frontend.engine.recording import Recorder
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tape import History, Leaf, Link, Step, link_of, run_op
from mxdc.frontend.engine.tensor import BaseArray, array_of, wrap
from mxdc.frontend.engine.values import Contents
from mxdc.frontend.tracing.script_options import note_backward
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.builder import in_mode
from mxdc.ir.graph import Graph
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.nn.dropout import Dropout
from mxdc.ops.tensor.creation import OnesLike
from mxdc.passes.inline import inline_subgraphs


def _paired(heads: Sequence[BaseArray], head_grads: Any) -> list[Any]:
    grads = [None] * len(heads) if head_grads is None else as_list(head_grads)
    if len(grads) != len(heads):
        raise MXNetError(f"there are {len(heads)} heads, but {len(grads)} head gradients")
    for head, grad in zip(heads, grads, strict=True):
        if grad is not None and grad.size != head.size and "float" in head._dtype:
            raise MXNetError(f"a head has the shape {head.shape}, but its gradient has the shape {grad.shape}")
    return grads


def _seed(head: BaseArray, grad: BaseArray | None) -> Array:
    if grad is None or grad.size != head.size:  # MXNet does not look at the gradient of a shape or a count
        return np.ones(head.shape, head._dtype)
    value = to_dtype(grad._snapshot().get(), head._dtype)
    return value if value.shape == head.shape else value.reshape(head.shape)


class _Adder:
    """Sums gradients, in place from the third term on. The first may be shared with another value or the caller."""

    def __init__(self) -> None:
        self.own: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def __call__(self, total: Array, term: Array) -> Array:
        if id(total) in self.own:
            add_into(total, term)
            return total
        total = add_values(total, term)
        if not isinstance(total, Sparse):
            self.own[id(total)] = total
        return total

    def pull(self, step: Step, dys: Sequence[Array | None], wanted: Sequence[bool]) -> Sequence[Array | None]:
        """A step may pass its gradient on unchanged to several inputs, so that sum may no longer be overwritten."""
        for dy in dys:
            self.own.pop(id(dy), None)
        return step.backward(dys, wanted)


def _first_order(history: History, heads: Sequence[BaseArray], head_grads: Any, targets: set[Link]) -> Any:
    seeds = list(map(_seed, heads, _paired(heads, head_grads)))
    adder = _Adder()
    return history.sweep(seeds, targets, adder.pull, adder, takes_shortcuts=True)


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """Each step is differentiated in the mode in which it ran. MXNet's are not, which `check` is told of."""
    note_backward(train_mode)
    heads = as_list(heads)
    history = History(heads)
    leaves: dict[Link, Leaf] = {(leaf, 0): leaf for leaf in history.leaves if leaf.req != "null"}
    leaves |= {(step, index): leaf for step in history.steps for index, leaf in step.retained.items()}
    for link, gradient in _first_order(history, heads, head_grads, set(leaves)).items():
        leaves[link].receive(gradient)
    if not retain_graph:
        history.free()


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """Return the gradients as a list of new arrays. Under deferred compute they become nodes of the recording."""
    note_backward(train_mode)
    heads = as_list(heads)
    arrays = as_list(variables)
    if session.recorder is not None and session.recorder.deferred:
        results = _recorded_gradients(session.recorder, heads, arrays, _paired(heads, head_grads))
    else:
        if session.recorder is not None and not create_graph:
            session.recorder.failure = "it calls `autograd.grad` without create_graph=True; hybridize it instead"
        history = History(heads)
        links = [link for link in map(link_of, arrays) if link is not None]
        reached = {*history.steps, *history.leaves}
        if len(links) != len(arrays) or any(node not in reached for node, _ in links):
            message = "Cannot differentiate with respect to a variable that is unreachable from the outputs"
            raise MXNetError(message, help="call `attach_grad()` on it before it is used inside `autograd.record()`")
        if create_graph:
            found = _differentiable_gradients(history, heads, _paired(heads, head_grads), set(links))
        else:
            raw = _first_order(history, heads, head_grads, set(links))
            found = {link: None if value is None else Contents(value, shared=True) for link, value in raw.items()}
        results = [_like(array, found[link]) for array, link in zip(arrays, links, strict=True)]
        if not (create_graph if retain_graph is None else retain_graph or create_graph):
            history.free()
    return results


def _like(array: BaseArray, gradient: Contents | BaseArray | None) -> Any:
    if isinstance(gradient, BaseArray):
        return gradient._as_kind(array._numpy)  # type: ignore[attr-defined]
    return wrap(gradient or Contents(zeros(array._spec)), array._numpy, array._device)


def _gradient_nodes(
    heads: Sequence[Entry],
    specs: Mapping[LinkedNode, Spec],
    wrt: Sequence[LinkedNode],
    seeds: Sequence[Entry],
    training: bool,
) -> list[Entry]:
    """Ordinary nodes that compute the gradients of the variables `wrt`, from the forward nodes and head gradients."""
    from mxdc.autodiff.expand import gradient_graph

    graph = to_graph(heads)
    variables = variables_of(heads)
    opened = inline_subgraphs(graph)
    forward = in_mode(opened, training)
    entries = {node: flat.entry for node, flat in zip(variables, forward.variables, strict=True)}
    with mxnet_errors():
        facts = infer_from_specs(forward, {entry: specs[node] for node, entry in entries.items()})
        result = gradient_graph(forward, facts, [entries[node] for node in wrt])
    given = dict(zip(result.variables, [*((node, 0) for node in variables), *seeds], strict=True))
    pairs = zip(forward.nodes, in_order(heads), strict=True) if opened is graph else ()
    existing = {(flat.op, tuple(node.inputs)): node for flat, node in pairs}
    return from_graph(result, [given[node] for node in result.arguments], existing=existing)


class _Draw(NamedTuple):
    """Random numbers of a forward step, to be drawn again as an input of its gradient graph."""

    variable: LinkedNode
    op: Op
    spec: Spec

    def array(self, key: tuple[int, ...]) -> Any:
        ones = [np.ones(self.spec.shape, self.spec.dtype)] * len(self.op.inputs)
        return array_of(run_op(self.op, ones, key)[0])


def _draws_as_inputs(graph: Graph, heads: Sequence[Entry], specs: Sequence[Spec], training: bool) -> list[_Draw]:
    """Change the linked copy of `graph` so that it reads its noise and its dropout masks from variables."""
    if not any(op.random for op in graph.ops):
        return []
    facts = infer_from_specs(graph, {node.entry: spec for node, spec in zip(graph.arguments, specs, strict=True)})
    draws = []
    for flat, node in zip(graph.depth_first(graph.heads), list(in_order(heads)), strict=True):
        if flat.op.random:
            spec = facts.spec(flat.entry)
            if spec is None or (flat.inputs and not isinstance(flat.op, Dropout)):
                raise MXNetError(
                    f"{flat.op.spelling} has no second derivative (`{flat.name}`): it draws random numbers"
                )
            draws.append(_Draw(variable(f"{flat.name}_drawn"), flat.op.in_mode(training, flat.index), spec))
            node.op = make("elemwise_mul" if flat.inputs else "_copy", None, flat.op.dialect)
            node.inputs = [*node.inputs, (draws[-1].variable, 0)]
    return draws


@lru_cache(maxsize=256)
def _gradient_function(
    graph: Graph, specs: tuple[Spec, ...], wanted: tuple[bool, ...], arriving: tuple[bool, ...], training: bool
) -> tuple[GraphFunction, list[int], list[_Draw]]:
    """Return the wanted gradients as a graph, and its arguments' indices among inputs, head gradients and draws."""
    inputs = [variable(node.name) for node in graph.arguments]
    heads = from_graph(graph, [(node, 0) for node in inputs])
    seeds = [variable(f"head{index}_grad") for index in range(len(heads))]
    draws = _draws_as_inputs(graph, heads, specs, training)
    known = dict(zip(inputs, specs, strict=True)) | {draw.variable: draw.spec for draw in draws}
    arrived = list(compress(heads, arriving))
    reached = set(variables_of(arrived))
    wrt = [node for node in compress(inputs, wanted) if node in reached]
    found = _gradient_nodes(arrived, known, wrt, [(node, 0) for node in compress(seeds, arriving)], training)
    by_input = dict(zip(wrt, found, strict=True))
    grads = [
        by_input.get(node) or (LinkedNode(make("zeros_like"), f"{node.name}_grad", [(node, 0)], None), 0)
        for node in compress(inputs, wanted)
    ]
    places = {node: index for index, node in enumerate([*inputs, *seeds, *(draw.variable for draw in draws)])}
    return GraphFunction(to_graph(grads), is_model=False), [places[node] for node in variables_of(grads)], draws


def _expose_dropout_masks(heads: Sequence[Entry]) -> None:
    """Turn each Dropout into a product with its mask, so that gradient nodes can read the same mask."""
    for node in list(in_order(heads)):
        if isinstance(node.op, Dropout) and not isinstance(node.inputs[0][0].op, OnesLike):
            dialect = node.op.dialect
            ones = LinkedNode(make("ones_like", None, dialect), f"{node.name}_ones", node.inputs, node.origin)
            mask = LinkedNode(node.op, f"{node.name}_mask", [(ones, 0)], node.origin)
            node.op = make("elemwise_mul", None, dialect)
            node.inputs = [*node.inputs, (mask, 0)]


def _differentiable_gradients(
    history: History, heads: Sequence[BaseArray], head_grads: Sequence[Any], targets: set[Link]
) -> Any:
    """Each step's gradient is computed by operators that are themselves recorded."""

    def pull(step: Step, dys: Sequence[Any], wanted: Sequence[bool]) -> list[Any]:
        graph, training = step.graph()
        if step.is_loss:
            dys = [
                array_of(np.ones(y.shape, y.dtype)) if dy is None else dy
                for dy, y in zip(dys, step.outputs, strict=False)
            ]
        specs = tuple(value.spec for value in step.inputs)
        arriving = tuple(dy is not None for dy in dys)
        function, places, draws = _gradient_function(graph, specs, tuple(wanted), arriving, training)
        operands = [*step.input_arrays(), *dys, *(draw.array(step.key) for draw in draws)]
        with session.using(training=training):
            grads = function([operands[place] for place in places], updates_states=False)
        remaining = iter(grads)
        return [next(remaining) if is_wanted else None for is_wanted in wanted]

    with session.using(recording=True):
        seeds = [
            call("ones_like", head) if grad is None else grad for head, grad in zip(heads, head_grads, strict=True)
        ]
        return history.sweep(seeds, targets, pull, partial(call, "add_n"))


def _recorded_gradients(
    recorder: Recorder, heads: Sequence[BaseArray], arrays: Sequence[BaseArray], head_grads: Sequence[Any]
) -> list[Any]:
    recorder.bakes_shapes = True
    seeds = [call("ones_like", head) if grad is None else grad for head, grad in zip(heads, head_grads, strict=True)]
    if all(recorder.entry(array)[0].op.is_variable for array in arrays):
        return _recorded_at(recorder, heads, arrays, seeds)
    # They are taken one at a time, since the graph is cut at each, and one may depend on another.
    return [_recorded_at(recorder, heads, [array], seeds)[0] for array in arrays]


def _recorded_at(
    recorder: Recorder, heads: Sequence[BaseArray], arrays: Sequence[BaseArray], seeds: Sequence[BaseArray]
) -> list[Any]:
    def stand_in(array: BaseArray) -> LinkedNode:
        node = variable(recorder.entry(array)[0].name or "parameter")
        node.declared = array._snapshot()
        originals[node] = recorder.entry(array)
        return node

    originals: dict[LinkedNode, Entry] = {}
    wrt = list(map(stand_in, arrays))
    seed_nodes = list(map(stand_in, seeds))
    whole = list(map(recorder.entry, heads))
    _expose_dropout_masks(whole)
    cut = substitute(whole, {originals[node]: (node, 0) for node in wrt})
    if not set(wrt) <= set(variables_of(cut)):
        raise MXNetError("Cannot differentiate with respect to a variable that is unreachable from the outputs")
    values = {node: node.declared or node.source.value for node in (*variables_of(cut), *seed_nodes)}
    specs = {node: value.spec for node, value in values.items()}
    grads = _gradient_nodes(cut, specs, wrt, [(node, 0) for node in seed_nodes], session.training)
    graph = to_graph(grads)
    variables = variables_of(grads)
    with session.using(recorder=None, block=recorder):  # pending, like everything else in the scope
        results = GraphFunction(graph, is_model=False)([wrap(values[node]) for node in variables], arrays[0]._numpy)
    existing = {(node.op, tuple(node.inputs)): node for node in in_order(whole)}
    recorder.bind(results, from_graph(graph, [originals.get(node, (node, 0)) for node in variables], existing=existing))
    return results
