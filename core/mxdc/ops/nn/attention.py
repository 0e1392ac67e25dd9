"""The matrix products of attention: on interleaved projections, and within a sliding window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod, sqrt
from typing import ClassVar

from mxdc.arrays import Array
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import attr
from mxdc.ops.base.context import Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import Scope, ShapeScope
from mxdc.ops.common.axes import require_rank, transposed
from mxdc.ops.common.shape_rules import exact_quotient, match


class DivSqrtDim(Op, name="_contrib_div_sqrt_dim"):
    """Divides by the square root of the last dimension."""

    inplace = [(0, 0)]
    gradient_inplace = True

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.same()) is not None:
            require_rank(data, 1)

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return [rank - 1]

    def compute(self, data: Array) -> Array:
        return data / sqrt(data.shape[-1] or 1)

    def gradient(self, g: Given) -> Array:
        return self.compute(g.dy)


class Interleaved(Op):
    """Projections are (steps, batch, heads * parts * width): each head has its queries, keys and values together."""

    heads: int = attr(min=1)

    keeps = ["inputs"]

    def width(self, features: int, parts: int) -> int:
        return exact_quotient(features, self.heads * parts, "the last dimension of its projections")

    def unpacked(self, packed: Array, parts: int) -> list[Array]:
        """Each part as (batch * heads, steps, width)."""
        steps, batch, features = packed.shape
        split = packed.reshape(steps, batch * self.heads, parts, self.width(features, parts))
        return [np.swapaxes(split[:, :, part], 0, 1) for part in range(parts)]

    def packed(self, *parts: Array) -> Array:
        rows, steps, width = parts[0].shape
        joined = np.stack([np.swapaxes(part, 0, 1) for part in parts], axis=2)
        return joined.reshape(steps, rows // self.heads, self.heads * len(parts) * width)

    @staticmethod
    def scores(queries: Array, keys: Array) -> Array:
        return (queries / sqrt(queries.shape[2] or 1)) @ transposed(keys)

    @staticmethod
    def score_gradients(dy: Array, queries: Array, keys: Array) -> tuple[Array, Array]:
        root = sqrt(queries.shape[2] or 1)
        return dy @ keys / root, transposed(dy) @ queries / root

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        """Projections are (steps, batch, features), and scores (batch * heads, steps, steps)."""
        return [(1, 0, 1) if isinstance(self, AttendedValues) else (*[1] * len(inputs), 0)]


class SelfAttentionScores(
    Interleaved, name="_contrib_interleaved_matmul_selfatt_qk", aliases=["_npx_interleaved_matmul_selfatt_qk"]
):
    """Scaled products of queries and keys from one projection."""

    inputs = ["queries_keys_values"]
    backward_name = "_backward_interleaved_matmul_selfatt_qk"

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["tbf"], ["?tt"])
        self.width(size["f"], 3)
        s.output((size["b"] * self.heads, size["t"], size["t"]))

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * self.width(inputs[0][2], 3)

    def compute(self, packed: Array) -> Array:
        return self.scores(*self.unpacked(packed, 3)[:2])

    def gradient(self, g: Given) -> Array:
        dq, dk = self.score_gradients(g.dy, *self.unpacked(g.x, 3)[:2])
        return self.packed(dq, dk, np.zeros(dq.shape, dq.dtype))


class CrossAttentionScores(
    Interleaved, name="_contrib_interleaved_matmul_encdec_qk", aliases=["_npx_interleaved_matmul_encdec_qk"]
):
    """Scaled products of a decoder's queries and an encoder's keys."""

    inputs = ["queries", "keys_values"]
    backward_name = "_backward_interleaved_matmul_encdec_qk"

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["qbf", "kb?"], ["?qk"])
        s.input(1, (size["k"], size["b"], self.width(size["f"], 1) * self.heads * 2))
        s.output((size["b"] * self.heads, size["q"], size["k"]))

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * self.width(inputs[0][2], 1)

    def compute(self, queries: Array, keys_values: Array) -> Array:
        return self.scores(self.unpacked(queries, 1)[0], self.unpacked(keys_values, 2)[0])

    def gradient(self, g: Given) -> Array:
        dq, dk = self.score_gradients(g.dy, self.unpacked(g.x, 1)[0], self.unpacked(g.inputs[1], 2)[0])
        return self.packed(dq), self.packed(dk, np.zeros(dk.shape, dk.dtype))


class AttendedValues(Interleaved):
    parts: ClassVar[int]  # the values are the last of them

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["kbf", "?qk"], ["qb?"])
        s.input(1, (size["b"] * self.heads, size["k" if self.parts == 3 else "q"], size["k"]))
        match(s, ["kbf", "?qk"], [("q", "b", self.width(size["f"], self.parts) * self.heads)])

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * inputs[0][0]

    def compute(self, packed: Array, attention: Array) -> Array:
        return self.packed(attention @ self.unpacked(packed, self.parts)[-1])

    def gradient(self, g: Given) -> Array:
        (dy,) = self.unpacked(g.dy, 1)
        dv = transposed(g.inputs[1]) @ dy
        others = [np.zeros(dv.shape, dv.dtype)] * (self.parts - 1)
        return self.packed(*others, dv), dy @ transposed(self.unpacked(g.x, self.parts)[-1])


class SelfAttentionValues(
    AttendedValues,
    name="_contrib_interleaved_matmul_selfatt_valatt",
    aliases=["_npx_interleaved_matmul_selfatt_valatt"],
):
    """The values of one projection, weighted by attention."""

    inputs = ["queries_keys_values", "attention"]
    parts = 3
    backward_name = "_backward_interleaved_matmul_selfatt_valatt"


class CrossAttentionValues(
    AttendedValues, name="_contrib_interleaved_matmul_encdec_valatt", aliases=["_npx_interleaved_matmul_encdec_valatt"]
):
    """An encoder's values, weighted by attention."""

    inputs = ["keys_values", "attention"]
    parts = 2
    backward_name = "_backward_interleaved_matmul_encdec_valatt"


class SlidingWindow(Op):
    """Values are (batch, steps, heads, width). A step sees `w` earlier ones, and as many later ones if `symmetric`."""

    w: int = attr(min=0)
    symmetric: bool

    own_dtype = no_gradient = ["dilation", "valid_length"]
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.window = self.w * (2 if self.symmetric else 1) + 1

    def infer_dtype(self, s: Scope[str]) -> None:
        s.same(self.sharing_dtype())
        for index, name in enumerate(self.inputs):
            if name in self.own_dtype:
                s.input(index, s.inputs[index] or "int32")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        valid = {"dilation": range(1, 3), "valid_length": range(1, shapes[0][1] + 1)}
        return {index: valid[name] for index, name in enumerate(self.inputs) if name in valid}

    def seen_steps(self, steps: int, dilation: Array) -> Array:
        """(steps, heads, window); some lie outside the sequence."""
        return np.arange(steps)[:, None, None] + dilation.astype(np.int64)[:, None] * (np.arange(self.window) - self.w)

    @staticmethod
    def at(values: Array, steps: Array) -> Array:
        """The values at `steps` (steps, heads), and zeros outside the sequence."""
        inside = (steps >= 0) & (steps < values.shape[1])
        return values[:, steps * inside, np.arange(values.shape[2])] * inside[..., None]

    def products(self, queries: Array, keys: Array, dilation: Array) -> Array:
        seen = self.seen_steps(keys.shape[1], dilation)
        return np.stack([np.sum(queries * self.at(keys, seen[..., k]), axis=3) for k in range(self.window)], axis=3)

    def weighted(self, scores: Array, values: Array, dilation: Array) -> Array:
        seen = self.seen_steps(values.shape[1], dilation)
        return sum(scores[..., k, None] * self.at(values, seen[..., k]) for k in range(self.window))

    def weighted_back(self, scores: Array, values: Array, dilation: Array) -> Array:
        """The transpose of `weighted`: each step collects from those that see it."""
        seers = self.seen_steps(values.shape[1], -dilation.astype(np.int64))
        return sum(self.at(scores[..., k, None] * values, seers[..., k]) for k in range(self.window))


class WindowScores(SlidingWindow, name="_contrib_sldwin_atten_score", aliases=["_npx_sldwin_atten_score"]):
    """Products of each query with the keys in its window."""

    inputs = ["query", "key", "dilation"]

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, ["bthd", "bthd", "h"], [(*"bth", self.window)])

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(inputs[0]) * self.window

    def compute(self, query: Array, key: Array, dilation: Array) -> Array:
        return self.products(query, key, dilation)

    def gradient(self, g: Given) -> Array:
        query, key, dilation = g.inputs
        return self.weighted(g.dy, key, dilation), self.weighted_back(g.dy, query, dilation)


class WindowContext(SlidingWindow, name="_contrib_sldwin_atten_context", aliases=["_npx_sldwin_atten_context"]):
    """The values in each step's window, weighted by scores."""

    inputs = ["score", "value", "dilation"]

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, [(*"bth", self.window), "bthd", "h"], ["bthd"])

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        return prod(outputs[0]) * self.window

    def compute(self, score: Array, value: Array, dilation: Array) -> Array:
        return self.weighted(score, value, dilation)

    def gradient(self, g: Given) -> Array:
        score, value, dilation = g.inputs
        return self.products(g.dy, value, dilation), self.weighted_back(score, g.dy, dilation)


class WindowMask(SlidingWindow, name="_contrib_sldwin_atten_mask_like", aliases=["_npx_sldwin_atten_mask_like"]):
    """Ones where a step and the one that it sees are both within the valid length."""

    inputs = ["score", "dilation", "valid_length"]
    unread = ["score"]
    gradient_kind = "zero"

    def infer_shape(self, s: ShapeScope) -> None:
        match(s, [(*"bth", self.window), "h", "b"], [(*"bth", self.window)])

    def infer_dtype(self, s: Scope[str]) -> None:
        super().infer_dtype(Scope(s.inputs, [None], s.inner))
        s.output("float32")

    def compute(self, score: Array, dilation: Array, valid_length: Array) -> Array:
        steps = score.shape[1]
        seen = self.seen_steps(steps, dilation)
        ends = np.minimum(valid_length, steps).reshape(-1, 1, 1, 1)
        return ((seen >= 0) & (seen < ends) & (np.arange(steps)[:, None, None] < ends)).astype(np.float32)
