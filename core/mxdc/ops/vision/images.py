"""Gluon's image transforms. An image is (height, width, channels), with or without a batch axis in front."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import exp, log, sqrt
from typing import TYPE_CHECKING, ClassVar

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape, shape_text
from mxdc.lazy import np
from mxdc.ops.base.attributes import Floats, Ints, attr
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import Domain, Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope
from mxdc.ops.common.axes import require_rank
from mxdc.ops.common.shape_rules import known, require_length
from mxdc.ops.vision.image_resizing import resize, resize_gradient

if TYPE_CHECKING:
    from numpy.random import Generator


class ImageOp(Op):
    def __init_subclass__(cls, name: str | None = None, aliases: Sequence[str] = (), internal: bool = False) -> None:
        super().__init_subclass__(name, [f"_npx_{name}", *aliases], internal)

    def infer_shape(self, s: ShapeScope) -> None:
        if (data := s.same()) is not None:
            require_rank(data, 3, most=4)

    def mixed_axes(self, rank: int) -> Sequence[int]:
        return range(rank)[-3:]


class ToTensor(ImageOp, name="_image_to_tensor"):
    """Moves the channels in front of the rows, and scales from 0..255 to 0..1."""

    def infer_shape(self, s: ShapeScope) -> None:
        if (y := s.outputs[0]) is not None and len(y) >= 3:
            s.input(0, (*y[:-3], *y[-2:], y[-3]))
        if (x := s.inputs[0]) is not None:
            require_rank(x, 3, most=4)
            s.output((*x[:-3], x[-1], *x[-3:-1]))

    def infer_dtype(self, s: Scope[str]) -> None:
        s.output("float32")

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: range(256)}

    def compute(self, data: Array) -> Array:
        return np.moveaxis(data, -1, -3).astype(np.float32) / 255

    def gradient(self, g: Given) -> Array:
        return np.moveaxis(g.dy, -3, -1) / 255


class Normalize(ImageOp, name="_image_normalize"):
    """Subtracts `mean` and divides by `std`, by channel. Its channels come before the rows."""

    mean: Floats = (0.0,)
    std: Floats = (1.0,)

    inplace = [(0, 0)]

    def infer_shape(self, s: ShapeScope) -> None:
        super().infer_shape(s)
        if (data := s.inputs[0]) is not None:
            for name, values in (("mean", self.mean), ("std", self.std)):
                if len(set(values)) != 1 and data[-3] is not UNKNOWN:
                    require_length(name, values, 1, data[-3])

    @staticmethod
    def per_channel(values: Floats, like: Array) -> Array:
        dtype = "float64" if like.dtype == "float64" else "float32"
        return np.array(values[: like.shape[-3]] if len(set(values)) > 1 else values[:1], dtype).reshape(-1, 1, 1)

    def compute(self, data: Array) -> Array:
        return (data - self.per_channel(self.mean, data)) / self.per_channel(self.std, data)

    def gradient(self, g: Given) -> Array:
        return g.dy / self.per_channel(self.std, g.dy)


class Flip(ImageOp):
    axis: ClassVar[int]
    widens = False

    def flipped(self, values: Array, context: Context) -> Array:
        return np.flip(values, self.axis)

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        return self.flipped(inputs[0], context)

    def gradient(self, g: Given) -> Array:
        return self.flipped(g.dy, g.context)


class RandomFlip(Flip):
    p: float = attr(0.5, min=0, max=1)

    random = True

    def flipped(self, values: Array, context: Context) -> Array:
        return super().flipped(values, context) if context.rng(self.stream).random() < self.p else values


class FlipLeftRight(Flip, name="_image_flip_left_right"):
    """Mirrors the columns."""

    axis = -2


class FlipTopBottom(Flip, name="_image_flip_top_bottom"):
    """Mirrors the rows."""

    axis = -3


class RandomFlipLeftRight(RandomFlip, name="_image_random_flip_left_right"):
    """Mirrors the columns with probability `p`."""

    axis = -2


class RandomFlipTopBottom(RandomFlip, name="_image_random_flip_top_bottom"):
    """Mirrors the rows with probability `p`."""

    axis = -3


class Reframing(ImageOp):
    """Cuts out a rectangle and resizes it."""

    def new_sizes(self, height: int, width: int) -> Shape:
        raise NotImplementedError

    def rectangle(self, height: int, width: int, context: Context) -> tuple[int, int, int, int]:
        """Top, left, height and width."""
        return 0, 0, height, width

    def method(self) -> int:
        return int(getattr(self, "interp", 0))

    def infer_shape(self, s: ShapeScope) -> None:
        if (y := s.outputs[0]) is not None and len(y) >= 3:
            s.input(0, (*y[:-3], UNKNOWN, UNKNOWN, y[-1]))
        if (x := s.inputs[0]) is not None:
            require_rank(x, 3, most=4)
            if 0 in x[-3:-1]:
                raise OpError(f"its images {shape_text(x)} are empty")
            s.output((*x[:-3], *self.new_sizes(*x[-3:-1]), x[-1]))

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        full = inputs[0].shape[-3:-1]
        top, left, height, width = self.rectangle(full[0], full[1], context)
        part = inputs[0][..., top : top + height, left : left + width, :]
        return resize(part, self.new_sizes(*full), self.method())

    def gradient(self, g: Given) -> Array:
        full = g.x.shape[-3:-1]
        top, left, height, width = self.rectangle(full[0], full[1], g.context)
        margins = [(top, full[0] - top - height), (left, full[1] - left - width), (0, 0)]
        return np.pad(resize_gradient(g.dy, (height, width), self.method()), [(0, 0)] * (g.x.ndim - 3) + margins)


class ImageResize(Reframing, name="_image_resize"):
    """Resizes to `size` (width, height). `interp` is OpenCV's: nearest, linear, cubic, area or Lanczos."""

    size: Ints = attr((), min=1)
    keep_ratio: bool = False
    interp: int = attr(1, min=0, max=4)

    def prepare(self) -> None:
        require_length("size", self.size, 1, 2)

    def new_sizes(self, height: int, width: int) -> Shape:
        if len(self.size) == 2 or not self.keep_ratio:
            return self.size[-1], self.size[0]
        shorter = UNKNOWN if UNKNOWN in (height, width) else min(height, width)
        return height * self.size[0] // shorter, width * self.size[0] // shorter


class FixedSize(Reframing):
    width: int = attr(min=1)
    height: int = attr(min=1)

    def new_sizes(self, height: int, width: int) -> Shape:
        return self.height, self.width

    def fitting(self, height: int, width: int) -> tuple[int, int]:
        """The wanted size, shrunk in proportion if the image is smaller."""
        scale = min(1, height / self.height, width / self.width)
        return max(int(self.height * scale + 1e-6), 1), max(int(self.width * scale + 1e-6), 1)


class ImageCrop(FixedSize, name="_image_crop"):
    """Cuts out a rectangle."""

    x: int = attr(min=0)
    y: int = attr(min=0)

    def infer_shape(self, s: ShapeScope) -> None:
        super().infer_shape(s)
        if s.inputs[0] is not None:
            height, width = known(s.inputs[0])[-3:-1]
            if height < self.y + self.height or width < self.x + self.width:
                raise OpError(f"its rectangle does not fit in images of {shape_text((height, width))}")

    def rectangle(self, height: int, width: int, context: Context) -> tuple[int, int, int, int]:
        return self.y, self.x, self.height, self.width


class RandomCrop(FixedSize, name="_image_random_crop"):
    """Cuts out a rectangle at a random place, and enlarges it if the image is too small."""

    xrange: Floats = attr((0.0, 1.0), min=0, max=1)
    yrange: Floats = attr((0.0, 1.0), min=0, max=1)
    interp: int = attr(1, min=0, max=4)

    random = True

    def prepare(self) -> None:
        require_length("xrange", self.xrange, 2)
        require_length("yrange", self.yrange, 2)

    def rectangle(self, height: int, width: int, context: Context) -> tuple[int, int, int, int]:
        rng = context.rng(self.stream)
        rows, columns = self.fitting(height, width)
        down, across = (low + rng.random() * (high - low) for low, high in (self.yrange, self.xrange))
        return int(down * (height - rows)), int(across * (width - columns)), rows, columns


class RandomResizedCrop(FixedSize, name="_image_random_resized_crop"):
    """Cuts out a rectangle of random area and proportions, and resizes it."""

    area: Floats = attr((0.08, 1.0), min=0, max=1)
    ratio: Floats = attr((3 / 4, 4 / 3), min=1e-30, max=1e30)
    interp: int = attr(1, min=0, max=4)
    max_trial: int = attr(10, min=0, max=10000)

    random = True

    def prepare(self) -> None:
        require_length("area", self.area, 1, 2)
        require_length("ratio", self.ratio, 2)

    def _trial(self, rng: Generator, pixels: int) -> tuple[int, int]:
        shares = (*self.area, 1.0)[:2]
        area = rng.uniform(min(shares), max(shares)) * pixels
        ratio = exp(rng.uniform(log(min(self.ratio)), log(max(self.ratio))))
        return round(sqrt(area / ratio)), round(sqrt(area * ratio))

    def rectangle(self, height: int, width: int, context: Context) -> tuple[int, int, int, int]:
        rng = context.rng(self.stream)
        for _ in range(self.max_trial):
            rows, columns = self._trial(rng, height * width)
            if 0 < rows <= height and 0 < columns <= width:
                return int(rng.integers(height - rows + 1)), int(rng.integers(width - columns + 1)), rows, columns
        rows, columns = self.fitting(height, width)
        return (height - rows) // 2, (width - columns) // 2, rows, columns
