"""The samples for one input, from images, a table or an array. They are read block by block."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import NamedTuple, Protocol

from mxdc.arrays import CSR, Array, Csr
from mxdc.diagnostics import MxdcError, counted, note, warn
from mxdc.formats import images
from mxdc.formats.files import Bytes, as_file, read_bytes
from mxdc.formats.image_lists import list_images
from mxdc.formats.images import ImageOptions
from mxdc.formats.records import read_record, unpack_record
from mxdc.formats.stored import Stored, cast_checked
from mxdc.formats.tables import SampleTable
from mxdc.inference.fitting import Fitter
from mxdc.ir.shapes import UNKNOWN, Shape, is_known, shape_text
from mxdc.lazy import np
from mxdc.model.facts import seeds_of
from mxdc.model.state import ModelState

LARGEST_BATCH = 1 << 29  # the most bytes of samples that are read as one value
_BLOCK_BYTES = 4 << 20
_BLOCK_ROWS = 1 << 14


def rows_of(value: Array, start: int, stop: int) -> Array:
    if not isinstance(value, Csr):
        return value[start:stop]
    indptr = value.indptr[start : stop + 1]
    stored = slice(indptr[0], indptr[-1])
    return Csr(value.data[stored], value.indices[stored], indptr - indptr[0], (len(indptr) - 1, value.shape[1]))


class SampleBlock(NamedTuple):
    """Consecutive samples of one input."""

    names: Sequence[str]  # empty if the samples have none
    values: Array | None  # None for one image that could not be read
    labels: Sequence[Array] = ()  # Only a record has one, and it is a block by itself.

    @property
    def length(self) -> int:
        return 1 if self.values is None else int(self.values.shape[0])

    def after(self, count: int) -> SampleBlock:
        return SampleBlock(self.names[count:], rows_of(self.values, count, self.length))


class SampleSource(Protocol):
    count: int
    origin: str  # for messages

    def __iter__(self) -> Iterator[SampleBlock]: ...


class InputSlot:
    """Images and text do not say what shape and dtype to take, so the model is asked."""

    def __init__(self, model: ModelState, name: str) -> None:
        if name not in model.variable_names:  # no output needs it, but a later `cut` may
            model = model.with_graph(model.whole_graph)
        self.name = name
        self._model = model
        self._entry = next(node.entry for node in model.graph.variables if node.name == name)
        self.shape = model.facts.shapes[self._entry]
        self.dtype = model.facts.dtypes[self._entry]

    def fitter(self) -> Fitter:
        """Return a new fitter, since each has a limited number of trials."""
        graph = self._model.graph
        return Fitter(graph, seeds_of(graph, self._model.bindings).shapes, self._entry)

    def row_shape(self) -> Shape | None:
        """Return a sample's shape, if something fixes it or if the input can be a matrix."""
        found = self.shape or self.fitter().attempt((UNKNOWN, UNKNOWN))
        return found[1:] if isinstance(found, tuple) else None


class ImageLayout:
    """How images become values of one input."""

    def __init__(self, slot: InputSlot, options: ImageOptions) -> None:
        self._slot = slot
        self._options = options
        self._fit = fit = slot.fitter().complete(slot.shape or (UNKNOWN,) * 4)
        shape = slot.shape or (fit.shape if fit and len(fit.free) < 3 else (1, 3, UNKNOWN, UNKNOWN))
        if len(shape) not in (3, 4):
            message = f"`{slot.name}` has the shape {shape_text(shape)}, which is not an image's"
            raise MxdcError("usage", message, help=f"give one with --shape {slot.name}=1,CHANNELS,HEIGHT,WIDTH")
        self.has_batch_axis = len(shape) == 4
        self._channels_last = shape[-1] in (1, 3) and shape[-3] not in (1, 3)
        channel_axis = -1 if self._channels_last else -3
        self._channels = options.channels or ("gray" if shape[channel_axis] == 1 else "rgb")
        self._sizes: dict[tuple[int, int], tuple[int, int]] = {}

    def _laid_out(self, size: tuple[int, int]) -> Shape:
        count = 1 if self._channels == "gray" else 3
        image = (*size, count) if self._channels_last else (count, *size)
        return (1, *image) if self.has_batch_axis else image

    def _size_in(self, whole: Shape) -> tuple[int, int]:
        return (whole[-3], whole[-2]) if self._channels_last else (whole[-2], whole[-1])

    def _size_for(self, own: tuple[int, int]) -> tuple[int, int]:
        known = self._slot.shape
        if known and UNKNOWN not in self._size_in(known):
            return self._size_in(known)
        shape = self._laid_out(own)
        if self._fit and len(self._fit.shape) == len(shape) and not self._slot.fitter().fits(shape):
            return self._size_in(self._fit.shape)
        return own

    def decoded(self, data: Bytes, file: str) -> Array:
        return images.decode_image(data, file, grey=self._channels == "gray", upright=True)

    def values(self, pixels: Array, file: str) -> Array:
        own = pixels.shape[:2]
        if own not in self._sizes:
            self._sizes[own] = self._options.resize or self._size_for(own)
        size = self._sizes[own]
        if size != own and not self._options.resize:
            note(
                "resized", f"{file} is resized from {own[0]}x{own[1]} to {size[0]}x{size[1]} to fit `{self._slot.name}`"
            )
        values = images.image_values(pixels, size, self._channels, self._options)
        values = np.ascontiguousarray(values if self._channels_last else values.transpose(2, 0, 1))
        return cast_checked(values.reshape(self._laid_out(size)), self._slot.dtype, f"the image `{file}`")


class ImageSamples:
    """The samples are encoded images, which a subclass lists."""

    count: int

    def __init__(self, origin: str, layout: ImageLayout) -> None:
        if not layout.has_batch_axis:
            raise MxdcError("usage", f"`{origin}` gives a batch of images, but the input has no axis for a batch")
        self.origin = origin
        self._layout = layout

    def __iter__(self) -> Iterator[SampleBlock]:
        raise NotImplementedError

    def _values(self, read: Callable[[], Bytes], place: str) -> Array | None:
        try:
            pixels = self._layout.decoded(read(), place)
        except MxdcError as error:
            warn("unreadable", f"left out: {error.diagnostic.message}", help=error.diagnostic.help)
            return None
        return self._layout.values(pixels, place)


class ImageFileSamples(ImageSamples):
    def __init__(self, pattern: str, layout: ImageLayout) -> None:
        super().__init__(pattern, layout)
        self._paths = list_images(pattern)
        self.count = len(self._paths)

    def __iter__(self) -> Iterator[SampleBlock]:
        for name, path in self._paths.items():
            yield SampleBlock([name], self._values(partial(read_bytes, path), path))


class RecordSamples(ImageSamples):
    """The images of a RecordIO file, each named by its id. Opening it reads it through, which finds any damage."""

    def __init__(self, data: Bytes, name: str, layout: ImageLayout) -> None:
        super().__init__(name, layout)
        self._data = data
        first_image = next(self._records())[2]
        images.open_image(first_image, f"{name}, record 0", "an image, as `im2rec` packs them")
        self.count = sum(1 for _ in self._records())

    def _records(self) -> Iterator[tuple[str, Array, bytes]]:
        file = as_file(self._data)
        while (record := read_record(file, self.origin)) is not None:
            try:
                (_, label, number, _), image = unpack_record(record)
            except (struct.error, ValueError):
                message = f"the record before byte {file.tell()} of `{self.origin}` is not a label and an image"
                raise MxdcError("bad-file", message) from None
            yield str(number), np.asarray(label, np.float32), image

    def __iter__(self) -> Iterator[SampleBlock]:
        for index, (name, label, image) in enumerate(self._records()):
            yield SampleBlock([name], self._values(partial(bytes, image), f"{self.origin}, record {index}"), [label])


class TableSamples:
    """A row is folded into the input's shape, as by `mx.io.CSVIter`."""

    def __init__(self, table: SampleTable, slot: InputSlot) -> None:
        self.count = table.count
        self.origin = table.name
        self._table = table
        self._dtype = slot.dtype
        width = len(table.columns)
        if table.text_columns:
            left_out = ", ".join(map(table.column_text, table.text_columns))
            warn("text-columns", f"left out of `{table.name}`, since it holds text: {left_out}")
        shape = slot.row_shape()
        if shape is None:
            message = f"`{slot.name}` does not take plain rows of {counted(width, 'number')}, as `{table.name}` has"
            raise MxdcError(
                "missing-shape", message, help=f"say how to fold a row, as in --shape '{slot.name}=?,1,28,28'"
            )
        if is_known(shape) and prod(shape) != width:
            raise table.wrong_width(slot.name, prod(shape))
        stated = prod(size for size in shape if size is not UNKNOWN)
        if shape.count(UNKNOWN) > 1 or width % stated:
            message = f"a row of {counted(width, 'number')} does not tell how to fill the shape {shape_text(shape)}"
            raise MxdcError("missing-shape", message, help=f"give its sizes with --shape {slot.name}=?,SIZES")
        self._shape = [-1 if size is UNKNOWN else size for size in shape]
        note("table", table.description())

    def __iter__(self) -> Iterator[SampleBlock]:
        for names, numbers in self._table.blocks(self._dtype):
            yield SampleBlock(names, numbers.reshape(len(numbers), *self._shape))


class ArraySamples:
    """The samples lie along the first axis of an array. `name` is for an array that holds one image."""

    def __init__(self, stored: Stored, name: str | None) -> None:
        self.count = stored.spec.shape[0]
        self.origin = stored.source
        self._stored = stored
        self._names = [name] if name else []

    def __iter__(self) -> Iterator[SampleBlock]:
        stored = self._stored
        row_bytes = 0 if stored.spec.stype == CSR else stored.spec.nbytes // self.count
        step = min(_BLOCK_BYTES // (row_bytes + 1) + 1, _BLOCK_ROWS)
        read = stored.read_rows or (lambda start, stop: rows_of(stored.load(), start, stop))
        return (SampleBlock(self._names, read(start, start + step)) for start in range(0, self.count, step))
