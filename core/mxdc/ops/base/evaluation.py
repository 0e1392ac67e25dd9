"""Calling an operator's plain kernel, in a run or ahead of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn, cast

from mxdc.arrays import Array, Spec, dtype_of, to_dtype
from mxdc.lazy import np
from mxdc.ops.base.context import Context
from mxdc.ops.base.op import Op


def evaluate(
    op: Op, inputs: Sequence[Array], wanted: Sequence[bool], context: Context, sparse: bool = False
) -> list[Array]:
    """Return the plain kernel's results, without converting them."""
    if op.widens:
        inputs = [x if isinstance(x, Spec) or dtype_of(x) != "float16" else to_dtype(x, "float32") for x in inputs]
    result = (op.evaluate_sparse if sparse else op.evaluate)(inputs, wanted, context)
    return list(result) if isinstance(result, tuple | list) else [result]


def is_pure(op: Op) -> bool:
    """Whether its outputs follow from its inputs alone, without an executor."""
    return not (op.is_variable or op.random or op.subgraphs or op.refusal)


class _NoContext:
    def __getattr__(self, name: str) -> NoReturn:
        raise AssertionError(f"an operator that counts as pure asked for `context.{name}`")


def evaluate_pure(op: Op, inputs: Sequence[Array]) -> list[Array]:
    return evaluate(op, inputs, [True] * len(op.outputs), cast(Context, _NoContext()))


def evaluate_constant(op: Op, inputs: Sequence[Array], outputs: Sequence[Spec]) -> list[Array]:
    """The results of a pure operator, as new arrays of the inferred shapes and dtypes."""
    with np.errstate(all="ignore"):
        results = evaluate(op, inputs, [True] * len(outputs), cast(Context, _NoContext()))
        return [
            np.array(to_dtype(result, spec.dtype), order="C").reshape(spec.shape)
            for result, spec in zip(results, outputs, strict=True)
        ]
