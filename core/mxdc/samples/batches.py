"""Running a model over many samples, a batch at a time, in memory that does not grow with their number."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mxdc.arrays import ROW_SPARSE, Array, Csr, spec_of, to_dense
from mxdc.diagnostics import MxdcError, counted
from mxdc.formats.result_rows import ResultRows
from mxdc.inference.batch_axes import BatchAxis
from mxdc.ir.shapes import UNKNOWN
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.passes.backends.engines import Engine
from mxdc.runs.planning import prediction_of
from mxdc.runs.runner import ModelRunner
from mxdc.samples.batch_size import EACH_ALONE, USUAL_BYTES, Batching, BatchTrials, choose_batching
from mxdc.samples.input_files import OpenedInputs, without_batch_sizes
from mxdc.samples.sources import LARGEST_BATCH, ArraySamples, ImageSamples, SampleBlock, SampleSource, rows_of


class _Rows(NamedTuple):
    """Consecutive samples of all inputs."""

    names: Sequence[str]
    values: dict[str, Array]  # by variable
    labels: Sequence[Array]  # empty unless the samples are records

    @property
    def sample_shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(value.shape[1:] for value in self.values.values())

    def part(self, start: int, stop: int) -> _Rows:
        values = {name: rows_of(value, start, stop) for name, value in self.values.items()}
        return _Rows(self.names[start:stop], values, self.labels[start:stop])


def _joined(parts: Sequence[Array]) -> Array:
    if not isinstance(parts[0], Csr):
        return np.concatenate(parts)
    indptr = np.cumsum(np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]))
    data, indices = (
        np.concatenate(pieces) for pieces in zip(*((part.data, part.indices) for part in parts), strict=True)
    )
    return Csr(data, indices, indptr, (len(indptr) - 1, parts[0].shape[1]))


def _find_sources(inputs: OpenedInputs) -> tuple[dict[str, SampleSource], dict[str, SampleSource]]:
    """Return the folders and tables, or else the first array, and then the other arrays that are as long."""
    model = inputs.model
    sources = {name: source for name, source in inputs.sources.items() if name in model.variable_names}
    is_input = {node.name: model.roles[node.entry] in ("input", "label") for node in model.graph.variables}
    arrays: dict[str, SampleSource] = {
        name: ArraySamples(stored, inputs.image_names.get(name))
        for name, stored in model.bindings.inputs.items()
        if is_input.get(name) and stored.spec.shape and stored.spec.stype != ROW_SPARSE
    }
    sources = sources or dict(list(arrays.items())[:1])
    counts = {source.count for source in sources.values()}
    if not any(counts):
        message = "there are no samples to go through"
        raise MxdcError("usage", message, help="give images, a table or an array with --input NAME=FILE")
    if len(counts) > 1:
        labels = [(source.origin, counted(source.count, "sample")) for source in sources.values()]
        raise MxdcError("usage", "the inputs have different numbers of samples", labels=labels)
    return sources, {name: array for name, array in arrays.items() if name not in sources and array.count in counts}


class BatchRun:
    """Iterating gives the results of each batch. They live in buffers that the next batch overwrites."""

    def __init__(
        self, inputs: OpenedInputs, size: int | None, train: bool, seed: int, threads: int | None, engine: Engine | None
    ) -> None:
        self._main_sources, equally_long = _find_sources(inputs)
        self._sources = self._main_sources | equally_long
        self.count = next(iter(self._sources.values())).count
        self.unreadable: list[str] = []
        shapes = inputs.model.bindings.shapes
        stated = [shapes[name][0][:1] for name in self._sources if name in shapes]
        self._stated_size = next((shape[0] for shape in stated if shape and shape[0] is not UNKNOWN), None)
        self._asked_size = size
        self._model = without_batch_sizes(inputs.model, self._sources)
        self._train = train
        self._seed = seed
        self._threads = threads
        self._engine = engine
        self._runner: tuple[object, ModelRunner] | None = None  # only the latest, with the shapes that it is for
        self._batchings: dict[object, tuple[Batching, BatchTrials]] = {}  # by sample shapes

    @property
    def latest_model(self) -> ModelState:
        """The model at the shapes of the batch that ran last."""
        assert self._runner is not None
        return self._runner[1].model

    def _aligned_rows(self) -> Iterator[_Rows]:
        """Sources read blocks of different lengths, so this takes from each as much as the shortest has left."""
        readers = {name: iter(source) for name, source in self._sources.items()}
        left: dict[str, SampleBlock] = {}
        done = 0
        while done < self.count:
            blocks = {name: left.get(name) or next(reader) for name, reader in readers.items()}
            length = min(block.length for block in blocks.values())
            named = next((block.names[:length] for block in blocks.values() if block.names), None)
            names = named or list(map(str, range(done, done + length)))
            if any(block.values is None for block in blocks.values()):
                self.unreadable += names
            else:
                values = {name: rows_of(block.values, 0, length) for name, block in blocks.items()}
                yield _Rows(names, values, next((block.labels for block in blocks.values() if block.labels), ()))
            left = {name: block.after(length) for name, block in blocks.items() if block.length > length}
            done += length

    def _choose(self, rows: _Rows) -> tuple[Batching, BatchTrials]:
        specs = {name: spec_of(value) for name, value in rows.part(0, 1).values.items()}
        trials = BatchTrials(self._model, specs, self._train)
        if len(self._main_sources) < len(specs) and not trials.free_axes(self.count):
            # An array may be as long as the samples by chance, as keys are that every query is compared with.
            fewer = BatchTrials(self._model, {name: specs[name] for name in self._main_sources}, self._train)
            trials = fewer if fewer.free_axes(self.count) else trials
        spelled = trials.spelled_batch(self.count)
        if spelled and spelled.freed:
            trials = BatchTrials(spelled.freed, trials.specs, self._train)
        stated = spelled.size if spelled else self._stated_size
        has_images = any(isinstance(source, ImageSamples) for source in self._sources.values())
        largest = USUAL_BYTES if has_images else LARGEST_BATCH  # An image's activations dwarf its pixels.
        return choose_batching(trials, self.count, self._asked_size, stated, largest), trials

    def _outputs(self, model: ModelState, values: Mapping[str, Array], size: int) -> Mapping[str, Array]:
        key = [(name, value.shape) for name, value in values.items()]
        if self._runner is None or self._runner[0] != key:
            self._runner = None  # Its buffers must be gone before the next are made.
            planned = prediction_of(model.given(values), self._train)
            self._runner = key, ModelRunner(planned, self._seed, self._threads, self.count > size, self._engine)
            self._seed += 1  # Each runner counts its calls from 0, and must not draw the same numbers again.
        return self._runner[1].run(values)

    def _results(self, batch: list[_Rows]) -> ResultRows:
        (limit, axes), trials = self._batchings[batch[0].sample_shapes]
        names = [name for rows in batch for name in rows.names]
        size = limit.count if limit.is_fixed else len(names)
        padded = batch + [batch[0].part(0, 1)] * (size - len(names))
        values = {name: _joined([rows.values[name] for rows in padded]) for name in trials.specs}
        outputs = self._outputs(trials.model, values, size)
        results = {}
        for index, (name, output) in enumerate(outputs.items()):
            value = np.asarray(to_dense(output))
            axis = axes[index] if axes else BatchAxis(0) if size > 1 else None
            each = axis.split(value, size) if axis else np.broadcast_to(value, (size, *value.shape))
            results[name] = each[: len(names), 0] if each.shape[1:2] == (1,) else each[: len(names)]
        return ResultRows(names, results, [label for rows in batch for label in rows.labels])

    def __iter__(self) -> Iterator[ResultRows]:
        batch: list[_Rows] = []
        room = 0
        for rows in self._aligned_rows():
            shapes = rows.sample_shapes
            if batch and shapes != batch[0].sample_shapes:
                if not self._batchings[batch[0].sample_shapes][0].axes:
                    message = f"`{rows.names[0]}` has another size than the images that it must share a batch with"
                    raise MxdcError("shape-conflict", message, help=f"add --resize HxW; or {EACH_ALONE}")
                yield self._results(batch)
                batch = []
            if shapes not in self._batchings:
                self._batchings[shapes] = self._choose(rows)
            start = 0
            while start < len(rows.names):
                room = room if batch else self._batchings[shapes][0].size.count
                batch.append(rows.part(start, start + room))
                start += room
                room -= len(batch[-1].names)
                if not room:
                    yield self._results(batch)
                    batch = []
        if len(self.unreadable) == self.count:
            raise MxdcError("bad-file", f"none of the {counted(self.count, 'image')} can be read")
        if batch:
            yield self._results(batch)
