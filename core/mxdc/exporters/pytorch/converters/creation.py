"""Arrays that are made from a shape."""

from __future__ import annotations

from mxdc.exporters.pytorch.converters.shapes import reshaped
from mxdc.exporters.pytorch.draft import Operand, cast
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, number, tuple_of, unless
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.tensor.creation import Arange, ArangeLike, Filled, ShapeArray, SizeArray


def _placed(call: Call, function: str, *arguments: object) -> str:
    return call_of(function, *arguments, dtype=unless(f"torch.{call.dtype}", "torch.float32"), device=call.device)


@converts("_zeros _ones _npi_zeros _npi_ones")
def filled(call: Call[Filled]) -> str:
    stated = call.op.output_shape() or [UNKNOWN for _ in call.shape]
    dims = [call.inferred_size(axis) if size is UNKNOWN else size for axis, size in enumerate(stated)]
    return _placed(call, "torch.ones" if call.op.name.endswith("ones") else "torch.zeros", tuple_of(dims))


@converts("zeros_like ones_like")
def filled_like(call: Call, x: Operand) -> str:
    return f"torch.{call.op.name}({x})"


def _progression(call: Call[Arange | ArangeLike], start: float, count: str) -> str:
    op = call.op
    if "float" not in call.dtype and (start % 1 or op.step % 1):
        raise Refusal(f"counts in fractions, and its result is {call.dtype}")
    values = call_of("torch.arange", count, device=call.device)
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
    return _placed(call, "torch.tensor", f"{x}.shape")


@converts(SizeArray)
def size_array(call: Call[SizeArray], x: Operand) -> str:
    return _placed(call, "torch.tensor", f"[{x}.numel()]" if call.shape else f"{x}.numel()")
