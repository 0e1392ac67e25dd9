"""The one place where reqs are obeyed: an operator and its buffers become a call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from mxdc.arrays import Array, Sparse, Spec, dtype_of, spec_of, stored_values, to_dense, to_dtype, to_stype
from mxdc.inference.infer import infer_call
from mxdc.ir.facts import DENSE_KERNEL, SPARSE_KERNEL
from mxdc.ir.shapes import Shape, is_known
from mxdc.lazy import np
from mxdc.ops.base.context import Context
from mxdc.ops.base.evaluation import evaluate
from mxdc.ops.base.op import BoundCall, Op, in_order
from mxdc.passes.backends.engines import Session
from mxdc.planning.plan import ADD, WRITE


def bind(
    op: Op, inputs: Sequence[Array], buffers: Sequence[Array | None], reqs: Sequence[str], context: Context
) -> BoundCall:
    """Bind a call for dense inputs and outputs of known shape. An output whose req is null has the buffer None."""
    if type(op).bind is not Op.bind and not (inputs and (_has_half(inputs) or _has_half(buffers))):
        out = [np.empty_like(buffer) if req == ADD else buffer for buffer, req in zip(buffers, reqs, strict=True)]
        call = op.bind(inputs, out, context)
        if call is not None:
            sums = [
                partial(np.add, buffer, term, buffer)
                for buffer, term in zip(buffers, out, strict=True)
                if term is not buffer
            ]
            return in_order([call, *sums])
    return partial(_run_plain, op, inputs, buffers, reqs, context)


def _has_half(values: Sequence[Array | None]) -> bool:
    return any(value is not None and dtype_of(value) == "float16" for value in values)


def _run_plain(
    op: Op, inputs: Sequence[Array], buffers: Sequence[Array | None], reqs: Sequence[str], context: Context
) -> None:
    results = evaluate(op, inputs, [buffer is not None for buffer in buffers], context)
    if len(buffers) > 1 and op.inplace:  # a later result may be a view of the input that the first overwrites
        results[1:] = [None if result is None else np.array(result) for result in results[1:]]
    for index, (buffer, req) in enumerate(zip(buffers, reqs, strict=True)):
        if buffer is not None:
            store(buffer, results[index], req)


def run_session(
    session: Session, inputs: Sequence[Array], buffers: Sequence[Array | None], reqs: Sequence[str]
) -> None:
    for buffer, result, req in zip(buffers, session.run(inputs), reqs, strict=True):
        if buffer is not None:
            store(buffer, result, req)


def store(buffer: Array, result: Array, req: str) -> None:
    if np.shape(result) != buffer.shape:
        if buffer.size != 1:
            raise AssertionError(f"the kernel gave the shape {np.shape(result)}, but {buffer.shape} was inferred")
        result = np.reshape(result, buffer.shape)
    if req == ADD:
        np.add(buffer, result, out=buffer, casting="unsafe")
    else:
        np.copyto(buffer, result, casting="unsafe")


@lru_cache(maxsize=8192)
def _dense_outputs(op: Op, *inputs: tuple[bool, Shape, Any]) -> list[tuple[Shape, Any]] | None:
    """The outputs' shapes and numpy dtypes in the commonest case of a script: all dense, known and not float16."""
    if any(not is_dense or dtype == np.float16 for is_dense, _, dtype in inputs):
        return None
    shapes, dtypes, _, mode = infer_call(op, tuple(Spec(shape, dtype.name) for _, shape, dtype in inputs))
    if mode != DENSE_KERNEL or "float16" in dtypes or not all(map(is_known, shapes)):
        return None
    return [(shape or (), np.dtype(dtype)) for shape, dtype in zip(shapes, dtypes, strict=True)]


def _call_dense(
    op: Op, inputs: Sequence[Array], outputs: list[tuple[Shape, Any]], context: Context, wanted: Sequence[bool] | None
) -> list[Array]:
    out: list[Array]
    if wanted is None:
        out = [np.empty(*each) for each in outputs]
    else:
        out = [np.empty(*each) if is_wanted else None for each, is_wanted in zip(outputs, wanted, strict=True)]
    call = op.bind(inputs, out, context)
    if call is None:
        _run_plain(op, inputs, out, [WRITE] * len(out), context)
    else:
        call()
    return out


def call_now(
    op: Op,
    inputs: Sequence[Array],
    context: Context,
    wanted: Sequence[bool] | None = None,
    planned: tuple[Sequence[str], str] | None = None,
) -> list[Array]:
    """Run one operator on any values, into new ones that share no memory with them. An unwanted output is None.

    `planned` holds the outputs' storage types and the dispatch mode, where a plan has already chosen them.
    """
    if planned is None and (
        outputs := _dense_outputs(op, *[(type(x) is np.ndarray, x.shape, x.dtype) for x in inputs])
    ):
        return _call_dense(op, inputs, outputs, context, wanted)
    shapes, dtypes, stypes, mode = infer_call(op, tuple(map(spec_of, inputs)))
    stypes, mode = planned or (stypes, mode)
    wanted = wanted or [True] * len(shapes)
    if mode != SPARSE_KERNEL:
        inputs = [to_dense(value) for value in inputs]
        if all(map(is_known, shapes)):
            out = [
                np.empty(shape or (), dtype) if is_wanted else None
                for shape, dtype, is_wanted in zip(shapes, dtypes, wanted, strict=True)
            ]
            bind(op, inputs, out, [WRITE] * len(out), context)()
            return [None if value is None else to_stype(value, stype) for value, stype in zip(out, stypes, strict=True)]
    results = evaluate(op, inputs, wanted, context, sparse=mode == SPARSE_KERNEL)
    values = []
    for index, shape in enumerate(shapes):
        value = to_stype(to_dtype(results[index], dtypes[index]), stypes[index]) if wanted[index] else None
        if shape == (1,) and value is not None and value.shape == ():
            value = value.reshape(1)
        values.append(value if value is None else _detached(value, inputs))
    return values


def _detached(value: Array, inputs: Sequence[Array]) -> Array:
    stored = stored_values(value)
    arrays = [stored_values(x) for x in inputs if not isinstance(x, Spec)]
    if stored.flags.c_contiguous and stored.flags.writeable and not any(np.may_share_memory(stored, x) for x in arrays):
        return value
    return value.with_data(stored.copy()) if isinstance(value, Sparse) else stored.copy()
