"""Input values from files of any kind: arrays, LibSVM text, tables and images."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError, byte_size, noting_once, quoted
from mxdc.formats import images, libsvm, sniff
from mxdc.formats.files import Bytes, PathLike, expanded, read_bytes
from mxdc.formats.image_lists import names_many
from mxdc.formats.images import ImageOptions
from mxdc.formats.stored import Stored, cast_checked
from mxdc.formats.tables import SampleTable, TableOptions, is_table
from mxdc.formats.values import by_name, read_arrays
from mxdc.ir.shapes import shape_text
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.samples.sources import (
    LARGEST_BATCH,
    ImageFileSamples,
    ImageLayout,
    InputSlot,
    RecordSamples,
    SampleSource,
    TableSamples,
)


class OpenedInputs(NamedTuple):
    """`model` has the values of all other files. The rest is by variable name."""

    model: ModelState
    sources: Mapping[str, SampleSource] = {}  # folders and tables, which are not read yet
    image_names: Mapping[str, str] = {}  # of single images

    def cut(self, outputs: Sequence[str]) -> OpenedInputs:
        model = self.model.cut(outputs)
        sources = {name: source for name, source in self.sources.items() if name in model.variable_names}
        return OpenedInputs(model, sources, self.image_names)

    def at_once(self) -> ModelState:
        """Return the model with all of each source's samples as one batch."""
        with noting_once():
            values = {name: Stored.of(_stacked(source), source.origin) for name, source in self.sources.items()}
        return without_batch_sizes(self.model, values).given(values)


def without_batch_sizes(model: ModelState, names: Mapping[str, object]) -> ModelState:
    """Drop the stated shapes of these inputs, which have served to lay their samples out."""
    shapes = {name: shape for name, shape in model.bindings.shapes.items() if name not in names}
    return model.with_bindings(model.bindings._replace(shapes=shapes)) if names else model


def _stacked(source: SampleSource) -> Array:
    blocks: list[Array] = []
    for _, block, _ in source:
        if block is None:
            continue
        if (total := block[0].nbytes * source.count) > LARGEST_BATCH:
            message = f"`{source.origin}` would be one batch of {byte_size(total)}"
            raise MxdcError("limit", message, help="give fewer samples; only a plain `mxdc run` goes batch by batch")
        if blocks and block.shape[1:] != blocks[0].shape[1:]:
            shapes = f"{shape_text(blocks[0].shape)} and {shape_text(block.shape)}"
            message = f"`{source.origin}` gives samples of the shapes {shapes}, which make no batch"
            raise MxdcError("shape-conflict", message, help="add --resize HxW")
        blocks.append(block)
    if not blocks:
        raise MxdcError("bad-file", f"none of the images in `{source.origin}` can be read")
    return np.concatenate(blocks)


def open_input_files(
    model: ModelState, paths: Mapping[str, PathLike], image: ImageOptions, table: TableOptions
) -> OpenedInputs:
    sources: dict[str, SampleSource] = {}
    image_names: dict[str, str] = {}
    for name, path in paths.items():
        model.require_variable(name, "a value")
        file = expanded(path)
        if names_many(file):
            sources[name] = ImageFileSamples(file, ImageLayout(InputSlot(model, name), image))
            continue
        data = read_bytes(file)
        model = model.with_files(file)
        if sniff.is_weights(data) or sniff.is_zip(data):
            model = model.given({name: _one_array(data, file, name)})
        elif data[:4] == sniff.RECORD_MAGIC:
            sources[name] = RecordSamples(data, file, ImageLayout(InputSlot(model, name), image))
        elif is_table(data, file):
            sources[name] = TableSamples(SampleTable(data, file, table), InputSlot(model, name))
        elif libsvm.is_libsvm(data):
            model = model.given({name: Stored.of(_sparse_rows(data, file, InputSlot(model, name)), file)})
        else:
            images.open_image(data, file, "a file of arrays, a table, LibSVM text or a whole picture")
            layout = ImageLayout(InputSlot(model, name), image)
            model = model.given({name: Stored.of(layout.values(layout.decoded(data, file), file), file)})
            image_names[name] = os.path.basename(file)
    kinds = set(map(type, sources.values()))
    if table != TableOptions() and TableSamples not in kinds:
        raise MxdcError("usage", "--columns, --name-column, --header and --decimal are only for a table")
    if image != ImageOptions() and kinds == {TableSamples} and not image_names:
        raise MxdcError("usage", "--resize, --mean, --std, --scale and --channels are for images, and not for a table")
    return OpenedInputs(model, sources, image_names)


def _one_array(data: Bytes, file: str, name: str) -> Stored:
    if file.lower().endswith((".xlsx", ".ods")):
        raise MxdcError("bad-file", f"`{file}` is a workbook", help="save its sheet as CSV")
    arrays = by_name(read_arrays(data, file, {name}))
    if name in arrays or len(arrays) == 1:
        return arrays.get(name) or next(iter(arrays.values()))
    raise MxdcError("bad-file", f"`{file}` has no array `{name}`", notes=[f"it holds {quoted(arrays) or 'nothing'}"])


def _sparse_rows(data: Bytes, file: str, slot: InputSlot) -> Array:
    row = slot.row_shape() or ()
    width = row[0] if len(row) == 1 and row[0] > 0 else None
    return cast_checked(
        libsvm.read_libsvm(data, file, width, "float64").features, slot.dtype, f"`{file}`", is_parsed=True
    )
