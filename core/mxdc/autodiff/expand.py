"""Backward nodes as ordinary ones, so that a gradient can be saved, and differentiated again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn, cast

from mxdc.arrays import DTYPES, Array, dtype_of
from mxdc.autodiff.gradient import differentiate
from mxdc.autodiff.tracing.array import Traced, lift, outputs_of
from mxdc.autodiff.tracing.emitter import Emitted, Emitter, Untraceable
from mxdc.diagnostics import MxdcError
from mxdc.ir.builder import GraphBuilder, Rewriter, map_ops
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import is_known
from mxdc.lazy import np
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.context import Context
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.base.scope import OpError


class _NoServices:
    """The context of a traced gradient body. It has no services, since those cannot become nodes."""

    def __getattr__(self, name: str) -> NoReturn:
        raise Untraceable("runs a subgraph, draws random numbers or needs workspace")


def _read_inputs(node: Node, needed: set[int]) -> list[bool]:
    wanted = [entry in needed for entry in node.outputs]
    reads = node.op.reads(wanted) if isinstance(node.op, Backward) else None
    return list(reads or [True] * len(node.inputs))


def _needed(graph: Graph) -> set[int]:
    needed = set(graph.heads)
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(entry for entry, read in zip(node.inputs, _read_inputs(node, needed), strict=True) if read)
    return needed


def _trace(new: Rewriter, node: Node, op: Backward, facts: Facts, needed: set[int]) -> None:
    if not op.forward.has_gradient:
        raise Untraceable("is not implemented")
    if any(op.late):
        raise Untraceable("has a shape that only a run can tell")
    wanted = [entry in needed for entry in node.outputs]
    dtype = op.specs[wanted.index(True)].dtype
    tape = Emitter(new, node.name, node.origin, "float32" if op.widens and dtype == "float16" else dtype)

    def traced(entry: int) -> Traced:
        value = Traced(tape, Emitted(new[entry], facts.shapes[entry] or (), facts.dtypes[entry]))
        return value.astype("float32") if op.widens and dtype_of(value) == "float16" else value

    split = len(op.outputs)
    outputs = outputs_of(tape, op.forward, [Emitted(-1, spec.shape, spec.dtype) for spec in op.specs[split:]])
    inputs: list[Array] = []
    for entry, slot, read in zip(node.inputs, [-1] * op.incoming + op.kept, _read_inputs(node, needed), strict=True):
        inputs.append(traced(entry) if read else op.unread_values[slot])
        if read:
            inputs[-1].shared = True
            inputs[-1].unusable = outputs[slot - split].unusable if slot >= split else None
    with np.errstate(all="ignore"):
        grads = op.evaluate(inputs, wanted, cast(Context, _NoServices()))
    for entry, grad, spec in zip(node.outputs, grads, op.specs, strict=False):
        if entry in needed:
            value = lift(tape, grad, spec.dtype)
            if value.size != spec.size:
                raise AssertionError(f"the body gave the shape {value.shape}, but {spec.shape} was inferred")
            new.replace(entry, value.stored(spec.shape, spec.dtype).entry)


def _without_idle_nodes(graph: Graph) -> Graph:
    new, needed = Rewriter(graph), _needed(graph)
    for node in graph.nodes:
        if node.is_variable or not needed.isdisjoint(node.outputs):
            new.copy(node)
    return new.result()


def expand_backward(graph: Graph, facts: Facts) -> Graph:
    """The graph with each backward node that the heads need replaced by its traced body, for the shapes in `facts`.

    All variables stay, in their order; other nodes that the heads do not need are dropped.
    """
    new, needed = Rewriter(graph), _needed(graph)
    for node in graph.nodes:
        if not node.is_variable and needed.isdisjoint(node.outputs):
            continue
        if not isinstance(node.op, Backward):
            new.copy(node)
            continue
        try:
            _trace(new, node, node.op, facts, needed)
        except (Untraceable, OpError, TypeError, AttributeError, ValueError, IndexError) as error:
            reason = (
                str(error) if isinstance(error, Untraceable) else "is computed in a way that operators cannot express"
            )
            raise MxdcError(
                "no-second-derivative",
                f"{node.op.forward.spelling} has no second derivative (`{node.name}`)",
                place=node.origin or graph.source,
                notes=[f"its gradient {reason}"],
            ) from error
    return _without_idle_nodes(new.result())


def gradient_graph(graph: Graph, facts: Facts, wrt: Sequence[int]) -> Graph:
    """A graph of ordinary nodes whose heads are the gradients of these variable entries.

    Its variables are those of `graph`, in order, and then one for the gradient of each head of `graph`. Operators
    are differentiated in the mode that they are in (see `in_mode`).
    """
    full = differentiate(graph, facts, asked=wrt)

    def declared(node: Node) -> Op:
        shape, dtype = full.facts.shapes[node.entry], full.facts.dtypes[node.entry]
        if node.entry not in full.head_grads or not is_known(shape):
            return node.op
        return make("null", 0, graph.dialect, __shape__=shape, __dtype__=DTYPES.index(dtype))

    names = [f"{graph.entry_name(entry)}_grad" for entry in wrt]
    builder = GraphBuilder.extending(map_ops(full.graph, declared))
    return expand_backward(builder.finish([full.gradients[entry] for entry in wrt], names), full.facts)
