"""Rules for sparse values that turn dense."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.arrays import DENSE, ROW_SPARSE
from mxdc.diagnostics import byte_size, quoted
from mxdc.hazards.mxnet.call import forward_name
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.inference.fallbacks import fallback_text
from mxdc.inference.storage import dispatch
from mxdc.inference.subgraphs import opened
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.nn.embedding import Embedding
from mxdc.planning.plan import ADD, NULL, Plan


def _is_mixed_sum(plan: Plan, node: Node) -> bool:
    stypes = {plan.facts.stypes[entry] for entry in node.inputs}
    return node.op.name in ("add_n", "_grad_add") and DENSE in stypes and ROW_SPARSE in stypes


def _unasked_stype(plan: Plan, entry: int) -> str:
    node = plan.graph.producers[entry]
    inputs = [plan.facts.stypes[source] for source in node.inputs]
    return dispatch(node.op, inputs, [None] * len(node.outputs))[0][entry - node.entry]


def _size(plan: Plan, entry: int) -> str:
    size = plan.facts.dense_bytes(entry)
    return "" if size is None else f" ({byte_size(size)})"


@rule(
    "dense-sum",
    "warning",
    """
    A gradient sums row_sparse and dense terms, so it is dense.

    The values are right, but time and memory now follow the whole table rather than the rows in use, and lazy
    optimizer updates touch every row. The usual cause is an embedding that is tied to the output layer, or
    regularised as a whole. 1.9.1 and 2.0 behave alike.

    Example:
        y = FullyConnected(Embedding(ids, table, sparse_grad=True), table)
    """,
    upstream=11206,
)
def dense_sum(subject: Subject) -> Iterator[Found]:
    for path, plan, node in subject.backward_nodes:
        if _is_mixed_sum(plan, node):
            dense = [plan.graph.producers[entry].name for entry in node.inputs if plan.facts.stypes[entry] == DENSE]
            yield Found(
                [path, node.name, *dense],
                f"the gradient of `{path}` is dense{_size(plan, node.entry)}: its row_sparse terms are summed "
                "with a dense "
                f"one from {quoted(dense, 3)}",
                "give the dense use a weight of its own, or drop sparse_grad",
            )


@rule(
    "fallback",
    "warning",
    """
    An operator has no kernel for its sparse input, so the input is made dense first.

    The values are right. MXNet logs `Storage type fallback detected` once and goes on, though the dense copy may be
    thousands of times larger.

    Example:
        y = exp(x)
        mxdc check --stype x=csr
    """,
)
def fallback(subject: Subject) -> Iterator[Found]:
    forward = list(opened(subject.graph, subject.plan.facts, True))
    backward = [
        (path.removesuffix(plan.forward_of[node.index].name) + node.name, plan.graph, plan.facts, node)
        for path, plan, node in subject.backward_nodes
        if not _is_mixed_sum(plan, node)
    ]
    for path, graph, facts, node in forward + backward:
        if text := fallback_text(graph, facts, node):
            yield Found(
                [path],
                f"`{path}` ({node.op.spelling}) falls back: it {text}",
                "use an operator with a sparse kernel (`mxdc ops`), or cast_storage once",
            )


@rule(
    "idle-fallback",
    "warning",
    """
    MXNet logs a storage fallback for a backward node that never runs.

    It infers storage types over the whole backward graph, unwanted gradients included, and reports fallbacks as it
    does so. The values are right and nothing is made dense, but the log sends people looking for a cost that is not
    there. 1.9.1 and 2.0 behave alike.

    Example:
        y = dot(square(rows), table)
        mxdc check --stype rows=csr --grad-req rows=null
    """,
    upstream=13100,
)
def idle_fallback(subject: Subject) -> Iterator[Found]:
    call = subject.analysis.outermost
    if call.is_inlined:
        return
    plan = call.plan
    for node in plan.graph.nodes[plan.forward_nodes :]:
        if not plan.runs[node.index] and fallback_text(plan.graph, plan.facts, node):
            forward = plan.forward_of[node.index].name
            yield Found(
                [node.name, forward],
                f"MXNet logs a storage fallback for `{node.name}`, which no requested gradient needs and which "
                "never runs",
                f"ignore that line, or put BlockGrad after `{forward}`",
            )


@rule(
    "dense-gradient",
    "warning",
    """
    A gradient that could be sparse is dense.

    Either it arrives sparse at a backward node that gives a dense result, or the weight is row_sparse and nothing
    gives it a sparse gradient. The values are right, but every row is computed and updated.

    Example:
        y = Embedding(ids, table)
        mxdc check --stype table=row_sparse
    """,
)
def dense_gradient(subject: Subject) -> Iterator[Found]:
    for path, plan, node in subject.backward_nodes:
        arrives_sparse = isinstance(node.op, Backward) and any(
            plan.facts.stypes[entry] != DENSE for entry in node.inputs[: node.op.incoming]
        )
        dense = [entry for entry in node.outputs if plan.reqs[entry] != NULL and plan.facts.stypes[entry] == DENSE]
        if arrives_sparse and dense:
            message = f"a sparse gradient turns dense{_size(plan, dense[0])} in the backward of `{path}`"
            yield Found([path], message, f"apply `{path}` after the lookup or product, not to the whole table")
    plan = subject.plan
    for gradient in plan.gradients:
        name = gradient.variable.name
        maker = plan.graph.producers[gradient.entry]
        is_table = plan.facts.stypes[gradient.variable.entry] == ROW_SPARSE and forward_name(maker) == "Embedding"
        was_sparse = (
            gradient.variable.entry in (plan.options.grad_stypes or {})
            and _unasked_stype(plan, gradient.entry) != DENSE
        )
        if gradient.req != NULL and gradient.stype == DENSE and (is_table or was_sparse):
            help = "leave out --grad-stype" if was_sparse else "set sparse_grad=True on the Embedding"
            yield Found(
                [name],
                f"the gradient of `{name}` is dense{_size(plan, gradient.entry)}, though it could be sparse",
                help,
            )


def sparser_than_mxnet(plan: Plan) -> Iterator[Found]:
    """The gradients that we keep sparse where MXNet raises or turns dense."""
    for gradient in plan.gradients:
        name = gradient.variable.name
        maker = plan.graph.producers[gradient.entry]
        if gradient.req == NULL or gradient.stype == DENSE or not isinstance(maker.op, Backward):
            continue
        forward = maker.op.forward
        stays = f"the gradient of `{name}` stays {gradient.stype} here, but MXNet"
        if forward.name == "Embedding" and isinstance(forward, Embedding) and not forward.sparse_grad:
            yield Found([name], f"{stays} raises, since the Embedding lacks sparse_grad", "set sparse_grad=True")
        elif forward.name in ("Embedding", "_contrib_SparseEmbedding") and gradient.req == ADD:
            yield Found([name], f"{stays} raises on the req add", "use the req write, and accumulate outside")
        elif forward.name in ("_foreach", "_while_loop"):
            yield Found(
                [name], f"{stays} cannot sum sparse gradients over the steps of a loop", "do the lookup before the loop"
            )


rule(
    "sparser-than-mxnet",
    "note",
    """
    mxdc keeps a gradient sparse where MXNet raises or turns dense.

    That is so for the req add on a sparse Embedding, for a row_sparse gradient from an Embedding without
    sparse_grad, and for a table that is looked up inside a loop. The same options will not work in MXNet.

    Example:
        y = Embedding(ids, table, sparse_grad=True)
        mxdc check --grad-req table=add
    """,
)(lambda subject: sparser_than_mxnet(subject.plan))
