"""Rules that check a graph against its weights."""

from __future__ import annotations

from collections.abc import Iterator

from mxdc.arrays import FLOATS, Array, stored_values, to_dense
from mxdc.diagnostics import counted, quoted
from mxdc.hazards.rule import Found, Subject, rule
from mxdc.ir.graph import Node
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import merge_shapes, shape_text
from mxdc.lazy import np
from mxdc.ops.nn.normalization import BatchNormalizing
from mxdc.passes.inline import inline_subgraphs


@rule(
    "missing-weight",
    "error",
    """
    The weights file lacks a weight or an auxiliary state of the graph.

    MXNet refuses to load it, or with allow_missing fills it at random. Often the file belongs to another graph, or
    was written by `save_parameters` under other names.

    Example:
        the graph has fc1_bias; the file has only arg:fc1_weight
    """,
)
def missing_weight(subject: Subject) -> Iterator[Found]:
    if subject.weights is not None:
        roles = roles_by_place(subject.graph)
        present = subject.given.union(subject.weights)
        if names := [
            node.name
            for node in subject.graph.variables
            if roles[node.entry] in ("weight", "aux") and node.name not in present
        ]:
            yield Found(
                names,
                f"the graph cannot run: the weights lack {quoted(names, 4)}",
                "use the file saved with this graph, or try --match-weights",
            )


@rule(
    "unused-weight",
    "note",
    """
    The weights file has arrays that the graph does not use.

    That is normal for a graph that was cut from a larger one. Together with missing weights, it points to a renaming.

    Example:
        a feature extractor, with the checkpoint of the whole classifier
    """,
)
def unused_weight(subject: Subject) -> Iterator[Found]:
    used = {node.name for node in subject.graph.variables}
    if names := [name for name in subject.weights or () if name not in used]:
        yield Found(
            names,
            f"the graph does not use {counted(len(names), 'array')} of the weights: {quoted(names, 4)}",
            "`mxdc optimize --backend inference` drops them",
        )


@rule(
    "weight-mismatch",
    "error",
    """
    A weight's shape or dtype is not what the graph needs.

    The graph and the weights come from different versions of a model, or the input has another size than the one
    it was trained on.

    Example:
        fc1 has num_hidden=10; fc1_weight is (1000, 512)
    """,
)
def weight_mismatch(subject: Subject) -> Iterator[Found]:
    facts = subject.plan.facts
    for node in subject.graph.variables:
        if node.name not in subject.given and (stored := (subject.weights or {}).get(node.name)):
            spec = stored.loaded_spec
            shape = facts.shapes[node.entry]
            dtype = facts.dtypes[node.entry]
            if shape is not None and merge_shapes(shape, spec.shape) is None:
                message = (
                    f"`{node.name}` is stored as {shape_text(spec.shape)}, but the graph needs {shape_text(shape)}"
                )
                yield Found([node.name], message, "check the input's shape, and that both files are of one model")
            elif dtype != spec.dtype and subject.conflict:
                yield Found(
                    [node.name],
                    f"`{node.name}` is stored as {spec.dtype}, but the graph needs {dtype}",
                    f"--dtype {node.name}={dtype} casts it",
                )


@rule(
    "not-finite",
    "error",
    """
    A weight holds a NaN or an infinity.

    Training diverged before the checkpoint was saved, or a cast to float16 overflowed. Every output that depends on
    the weight is affected.

    Example:
        fc1_weight = [[0.3, nan]]
    """,
)
def not_finite(subject: Subject) -> Iterator[Found]:
    names = []
    for name in dict.fromkeys(node.name for node in subject.graph.variables):
        if (stored := (subject.weights or {}).get(name)) and stored.spec.dtype in FLOATS:
            value = stored.load()
            if not np.isfinite(stored_values(value)).all():
                names.append(name)
    if names:
        yield Found(
            names,
            f"there are NaNs or infinities in {quoted(names, 4)}, and they will reach the outputs",
            "use an earlier checkpoint",
        )


def _stored_inputs(subject: Subject, slot: str) -> Iterator[tuple[Node, str, Array]]:
    """The nodes with a stored input called `slot`, with that weight's name and value."""
    graph = inline_subgraphs(subject.graph, predicting=True)
    if subject.weights:
        for node in graph.nodes:
            if slot in node.op.inputs and "moving_var" in node.op.inputs:
                source = graph.producers[node.inputs[node.op.inputs.index(slot)]]
                if source.is_variable and (stored := (subject.weights or {}).get(source.name)):
                    yield node, source.name, to_dense(stored.load())


@rule(
    "negative-variance",
    "error",
    """
    A BatchNorm's moving variance is negative, by more than a thousandth of its eps.

    Its square root is NaN in predict mode. Mean and variance were probably swapped by a converter.

    Example:
        bn_moving_var = [0.8, -0.1]
    """,
)
def negative_variance(subject: Subject) -> Iterator[Found]:
    for node, name, variance in _stored_inputs(subject, "moving_var"):
        eps = node.op.eps if isinstance(node.op, BatchNormalizing) else 0
        if (variance < -eps / 1000).any():  # A dead channel's variance is zero but for rounding.
            is_fatal = bool((variance + eps <= 0).any())
            outcome = f"`{node.name}` will give NaN" if is_fatal else "eps hides it for now"
            message = f"`{name}` has negative values, down to {float(np.nanmin(variance)):.3g}; {outcome}"
            yield Found(
                [node.name, name],
                message,
                "check whether mean and variance were swapped",
                None if is_fatal else "warning",
            )


@rule(
    "fixed-gamma",
    "warning",
    """
    A BatchNorm has fix_gamma, yet its stored gamma is not 1.

    MXNet ignores the stored gamma, and fix_gamma is its default. Converters, MXNet's own ONNX exporter among them,
    use it and silently compute something else. mxdc follows MXNet.

    Example:
        BatchNorm(x, gamma, ...) with gamma = [0.7, 1.3]
    """,
)
def fixed_gamma(subject: Subject) -> Iterator[Found]:
    names = [
        node.name
        for node, _, gamma in _stored_inputs(subject, "gamma")
        if isinstance(node.op, BatchNormalizing) and node.op.fix_gamma and (gamma != 1).any()
    ]
    if names:
        message = (
            f"the stored gamma of {quoted(names, 4)} is not 1, but fix_gamma makes MXNet use 1; other tools may use "
            "the stored one"
        )
        yield Found(names, message, "set those gammas to 1 before converting, or use `mxdc export`")
