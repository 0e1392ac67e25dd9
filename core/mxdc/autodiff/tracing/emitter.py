"""The builder that receives the nodes of a traced gradient body."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from mxdc.arrays import Array, Spec
from mxdc.inference.infer import infer_call
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.shapes import Shape, is_known
from mxdc.lazy import np
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make

MOST_RUNS = 256  # of a constant, each of which takes a node


class Untraceable(Exception):
    """A gradient body did something that nodes cannot express. The message completes "its gradient ..."."""


class Emitted(NamedTuple):
    """An entry of the new graph."""

    entry: int
    shape: Shape
    dtype: str


class Emitter:
    def __init__(self, builder: GraphBuilder, prefix: str, origin: str | None, float_dtype: str) -> None:
        self.builder = builder
        self.prefix = prefix
        self.origin = origin
        self.float_dtype = float_dtype  # what integers and booleans become beside a Python float
        self._done: dict[tuple[object, ...], list[Emitted]] = {}

    def add(self, op: Op, inputs: Sequence[Emitted]) -> list[Emitted]:
        key = (op, *inputs)
        if key not in self._done:
            shapes, dtypes, _, _ = infer_call(op, tuple(Spec(value.shape, value.dtype) for value in inputs))
            known = [shape for shape in shapes if is_known(shape)]
            if len(known) < len(shapes):
                raise Untraceable("has a shape that only a run can tell")
            name = f"{self.prefix}_{op.name.lstrip('_').lower()}{len(self._done)}"
            node = self.builder.add(op, name, [value.entry for value in inputs], self.origin)
            self._done[key] = [Emitted(*fields) for fields in zip(node.outputs, known, dtypes, strict=True)]
        return self._done[key]

    def apply(self, name: str, /, *inputs: Emitted, **attributes: object) -> Emitted:
        return self.add(make(name, len(inputs), self.builder.dialect, **attributes), inputs)[0]

    def converted(self, value: Emitted, shape: Shape, dtype: str) -> Emitted:
        if value.dtype != dtype:
            value = self.apply("Cast", value, dtype=dtype)
        if value.shape == shape:
            return value
        if shape and 0 not in shape:
            return self.apply("Reshape", value, shape=shape)
        return self.apply("_np_reshape", value, newshape=shape)  # the classic one has neither scalars nor empty arrays

    def vector(self, values: Array, dtype: str) -> Emitted:
        """Emit a constant as runs of equal or evenly spaced integers, since graphs hold no arrays."""
        if values.size == 0:
            return self.apply("_npi_zeros", shape=(0,), dtype=dtype)
        values = values.astype(np.float64)
        runs = list[Emitted]()
        start = 0
        while start < len(values):
            if len(runs) == MOST_RUNS:
                raise Untraceable("uses a constant array that is too irregular to be written as nodes")
            first = float(values[start])
            steps = np.diff(values[start:])
            step = float(steps[0]) if len(steps) and first.is_integer() and float(steps[0]).is_integer() else 0.0
            breaks = np.flatnonzero(steps != step)
            length = int(breaks[0] if len(breaks) else len(steps)) + 1
            if step:
                runs.append(self.apply("_arange", start=first, stop=first + step * length, step=step, dtype=dtype))
            else:
                runs.append(self.filled((length,), first, dtype))
            start += length
        return runs[0] if len(runs) == 1 else self.apply("Concat", *runs, dim=0, num_args=len(runs))

    def filled(self, shape: Shape, number: float, dtype: str) -> Emitted:
        return self.apply("_full", shape=shape, value=number, dtype=dtype)
