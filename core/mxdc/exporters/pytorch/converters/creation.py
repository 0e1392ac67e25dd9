"""Arrays that are made from a shape."""

from __future__ import annotations

from mxdc.exporters.pytorch.draft import DEVICE, Operand, cast, dtype_code
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, reshaped, tuple_of
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.math.sums import ZerosLike
from mxdc.ops.tensor.creation import (
    Arange,
    ArangeLike,
    Filled,
    Identity,
    IndexArray,
    Linspace,
    NumpyEye,
    OnesLike,
    ShapeArray,
    SizeArray,
)


def _placed(call: Call, function: str, *arguments: object) -> str:
    return call_of(function, *arguments, dtype=dtype_code(call.dtype), device=DEVICE)


def _full(call: Call, suffix: str, value: float, argument: object, **options: object) -> str:
    if value in (0, 1):
        return call_of(f"torch.{'ones' if value else 'zeros'}{suffix}", argument, **options)
    return call_of(f"torch.full{suffix}", argument, number(value), **options)


@converts("_zeros _ones _full _npi_zeros _npi_ones _npi_full _zeros_without_dtype")
def filled(call: Call[Filled]) -> str:
    value = call.op.values(()).item()
    return _full(call, "", value, tuple_of(call.output_dims()), dtype=dtype_code(call.dtype), device=DEVICE)


@converts(ZerosLike, OnesLike)
def filled_like(call: Call[ZerosLike | OnesLike], x: Operand) -> str:
    value = call.op.fill_number if isinstance(call.op, OnesLike) else 0
    return _full(call, "_like", value, x, dtype=None if x.dtype == call.dtype else dtype_code(call.dtype))


@converts("_eye _npi_eye _npi_identity")
def eye(call: Call[NumpyEye | Identity]) -> str:
    if not isinstance(call.op, NumpyEye) or not call.op.k:
        return _placed(call, "torch.eye", *call.shape)
    return f"{_placed(call, 'torch.ones', call.shape)}.tril({call.op.k}).triu({call.op.k})"


@converts("_linspace", fixed_sizes=True)
def linspace(call: Call[Linspace]) -> str:
    if "float" not in call.dtype or not call.op.num:
        raise Refusal("exports only for one or more floats")
    first, last = call.op.values(call.shape)[[0, -1]].tolist()
    return _placed(call, "torch.linspace", number(first), number(last), call.op.num)


@converts(IndexArray)
def index_array(call: Call[IndexArray], x: Operand) -> str:
    ranges = ", ".join(f"torch.arange({dim}, device={x}.device)" for dim in x.dims)
    grids = call.let("grids", f'torch.meshgrid([{ranges}], indexing="ij")', is_tensor=False)
    return f"torch.stack([{', '.join(f'{grids}[{axis}]' for axis in call.op.chosen_axes(x.ndim))}], -1)"


def _progression(call: Call[Arange | ArangeLike], start: float, count: str) -> str:
    op = call.op
    if "float" not in call.dtype and (start % 1 or op.step % 1):
        raise Refusal(f"counts in fractions, and its result is {call.dtype}")
    values = call_of("torch.arange", count, device=DEVICE)
    if op.repeat != 1:
        values = f"{values} // {op.repeat}"
    if call.dtype != "int64":
        values = cast(values, call.dtype)
    if op.step != 1:
        values = f"({values}) * {number(op.step)}"
    return f"{values} + {number(start)}" if start else values


@converts(Arange)
def arange(call: Call[Arange]) -> str:
    (count,) = call.op.output_shape()
    return _progression(call, call.op.first_value, call.inferred_size(0) if count is UNKNOWN else str(count))


@converts(ArangeLike)
def arange_like(call: Call[ArangeLike], x: Operand) -> str:
    op = call.op
    if op.axis is not None:
        return _progression(call, op.start, x.dims[op.axis])
    return reshaped(f"({_progression(call, op.start, f'{x}.numel()')})", [f"{x}.shape"])


@converts(ShapeArray)
def shape_array(call: Call[ShapeArray], x: Operand) -> str:
    return call_of("torch.tensor", f"{x}.shape", device=f"{x}.device")


@converts(SizeArray)
def size_array(call: Call[SizeArray], x: Operand) -> str:
    return _placed(call, "torch.tensor", f"[{x}.numel()]" if call.shape else f"{x}.numel()")
