"""Arrays that are made from a shape."""

from __future__ import annotations

from mxdc.exporters.pytorch.converters.shapes import reshaped
from mxdc.exporters.pytorch.draft import Operand, Unwritable, cast
from mxdc.exporters.pytorch.registry import Site, writes
from mxdc.exporters.pytorch.spelling import call, number, tuple_of, unless
from mxdc.ir.shapes import UNKNOWN


def _placed(site: Site, function: str, *arguments: object) -> str:
    return call(function, *arguments, dtype=unless(f"torch.{site.dtype}", "torch.float32"), device=site.device)


@writes("_zeros _ones _npi_zeros _npi_ones")
def filled(site: Site) -> str:
    stated = site.op.output_shape() or [UNKNOWN for _ in site.shape]
    dims = [site.free_size(axis) if size is UNKNOWN else size for axis, size in enumerate(stated)]
    return _placed(site, "torch.ones" if site.op.name.endswith("ones") else "torch.zeros", tuple_of(dims))


@writes("zeros_like ones_like")
def filled_like(site: Site, x: Operand) -> str:
    return f"torch.{site.op.name}({x})"


def _progression(site: Site, start: float, count: str) -> str:
    op = site.op
    if "float" not in site.dtype and (start % 1 or op.step % 1):
        raise Unwritable(f"counts in fractions, and its result is {site.dtype}")
    values = call("torch.arange", count, device=site.device)
    if op.repeat != 1:
        values = f"{values} // {op.repeat}"
    if site.dtype != "int64":
        values = cast(values, site.dtype)
    if op.step != 1:
        values = f"({values}) * {number(op.step)}"
    return f"{values} + {number(start)}" if start else values


@writes("_arange")
def arange(site: Site) -> str:
    (count,) = site.op.output_shape()
    return _progression(site, site.op.first_value, site.free_size(0) if count is UNKNOWN else str(count))


@writes("_contrib_arange_like")
def arange_like(site: Site, x: Operand) -> str:
    op = site.op
    if op.axis is not None:
        return _progression(site, op.start, x.dims[op.axis])
    return reshaped(f"({_progression(site, op.start, f'{x}.numel()')})", [f"{x}.shape"])


@writes("shape_array")
def shape_array(site: Site, x: Operand) -> str:
    return _placed(site, "torch.tensor", f"{x}.shape")


@writes("size_array")
def size_array(site: Site, x: Operand) -> str:
    return _placed(site, "torch.tensor", f"[{x}.numel()]" if site.shape else f"{x}.numel()")
