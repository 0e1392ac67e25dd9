"""Running a model over many samples, a batch at a time, in memory that does not grow with their number."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mxdc.arrays import DENSE, Array, to_dense
from mxdc.diagnostics import MxdcError, counted, listening, quoted
from mxdc.ir.shapes import UNKNOWN
from mxdc.lazy import np
from mxdc.model.state import ModelState
from mxdc.runs.planning import prediction_of
from mxdc.runs.runner import ModelRunner
from mxdc.samples.input_files import OpenedInputs, without_batch_sizes
from mxdc.samples.sources import ArraySamples, SampleSource

# Unless a size is asked for, a batch ends at whichever of these comes first.
_USUAL_SAMPLES = 256
_USUAL_BYTES = 4 << 20


class _Sample(NamedTuple):
    name: str
    values: dict[str, Array]  # by variable

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: value.shape[1:] for name, value in self.values.items()}


def _all_sources(inputs: OpenedInputs) -> dict[str, SampleSource]:
    """An array is a source too if it has a row for each sample. Any other goes unchanged into every batch."""
    model = inputs.model
    sources = {name: source for name, source in inputs.sources.items() if name in model.variable_names}
    is_input = {node.name: model.roles[node.entry] in ("input", "label") for node in model.graph.variables}
    arrays = {
        name: stored
        for name, stored in model.bindings.inputs.items()
        if is_input.get(name) and stored.spec.shape and stored.spec.stype == DENSE
    }
    counts = [source.count for source in sources.values()] or [stored.spec.shape[0] for stored in arrays.values()][:1]
    if not counts or not counts[0]:
        message = "there are no samples to go through"
        raise MxdcError("usage", message, help="give photos, a table or a dense array with --input NAME=FILE")
    if len(set(counts)) > 1:
        labels = [(source.origin, counted(source.count, "sample")) for source in sources.values()]
        raise MxdcError("usage", "the inputs have different numbers of samples", labels=labels)
    for name, stored in arrays.items():
        if stored.spec.shape[0] == counts[0]:
            sources[name] = ArraySamples(stored.load(), stored.source, inputs.photo_names.get(name))
    return sources


class BatchRun:
    """Iterating gives each sample's name and outputs. They live in buffers that the next batch overwrites."""

    def __init__(self, inputs: OpenedInputs, size: int | None, train: bool, seed: int, threads: int | None) -> None:
        self._sources = _all_sources(inputs)
        self.count = next(iter(self._sources.values())).count
        self.unreadable: list[str] = []
        bindings = inputs.model.bindings
        stated = [bindings.shapes[name][0][:1] for name in self._sources if name in bindings.shapes]
        self._stated_size = next((shape[0] for shape in stated if shape and shape[0] is not UNKNOWN), None)
        self._asked_size = size
        others = {name: value for name, value in bindings.inputs.items() if name not in self._sources}
        self._model = without_batch_sizes(inputs.model.with_bindings(bindings._replace(inputs=others)), self._sources)
        self._train = train
        self._seed = seed
        self._threads = threads
        self._runner: tuple[object, ModelRunner] | None = None  # only the latest, with the shapes that it is for
        self._sizes: dict[object, int] = {}

    def _samples(self) -> Iterator[_Sample]:
        for index, parts in enumerate(zip(*self._sources.values(), strict=True)):
            name = next((part.name for part in parts if part.name is not None), str(index))
            if any(part.value is None for part in parts):
                self.unreadable.append(name)
            else:
                yield _Sample(name, {key: part.value for key, part in zip(self._sources, parts, strict=True)})

    def _at_size(self, sample: _Sample, size: int) -> ModelState:
        return self._model.given(shapes={name: (size, *shape) for name, shape in sample.shapes.items()})

    def _keeps_samples_apart(self, sample: _Sample, size: int) -> bool | None:
        """Whether every output has a row for each sample. None if the model takes no batch of this size."""
        model = self._at_size(sample, size)
        try:
            with listening(lambda _: None):
                shapes = [model.facts.shapes[head] for head in model.graph.heads]
        except MxdcError:
            return None
        return all(shape and shape[0] == size for shape in shapes)

    def _takes_any_batch(self, sample: _Sample) -> bool:
        """Two sizes are tried, since an axis of an output may have one of them by chance."""
        return all(self._keeps_samples_apart(sample, size) for size in (2, 3))

    def _size_for(self, sample: _Sample) -> int:
        """Positive for the most that a batch may hold. Negative for the one size that the model takes."""
        if self._takes_any_batch(sample):
            fitting = _USUAL_BYTES // max(sum(value.nbytes for value in sample.values.values()), 1)
            return self._asked_size or max(min(_USUAL_SAMPLES, fitting), 1)
        size = self._asked_size or self._stated_size or 1
        is_chance = self._keeps_samples_apart(sample, size + 1) is False
        if size > 1 and (is_chance or not self._keeps_samples_apart(sample, size)):
            message = f"with a batch of {size} in {quoted(self._sources)}, this model gives no row for each sample"
            raise MxdcError("usage", message, help="use --batch-size 1")
        return -size

    def _outputs(self, batch: Sequence[_Sample], size: int) -> Mapping[str, Array]:
        filled = [*batch, *[batch[-1]] * (size - len(batch))]
        values = {name: np.concatenate([sample.values[name] for sample in filled]) for name in self._sources}
        key = size, batch[0].shapes
        if self._runner is None or self._runner[0] != key:
            self._runner = None  # so that its buffers are gone before the next are made
            planned = prediction_of(self._model.given(values), self._train)
            self._seed += 1  # each runner counts its calls from 0, and must not draw the same numbers again
            self._runner = key, ModelRunner(planned, self._seed - 1, self._threads, repeats=self.count > size)
        return self._runner[1].run(values)

    def _results(self, batch: Sequence[_Sample], limit: int) -> Iterator[tuple[str, dict[str, Array]]]:
        size = max(len(batch), -limit)
        outputs = {name: to_dense(value) for name, value in self._outputs(batch, size).items()}
        for index, sample in enumerate(batch):
            rows = {name: value[index] if value.shape[:1] == (size,) else value for name, value in outputs.items()}
            yield sample.name, {name: np.asarray(row) for name, row in rows.items()}

    def __iter__(self) -> Iterator[tuple[str, dict[str, Array]]]:
        batch: list[_Sample] = []
        limit = 0
        for sample in self._samples():
            if batch and (len(batch) == abs(limit) or sample.shapes != batch[0].shapes):
                yield from self._results(batch, limit)
                batch = []
            if not batch:
                key = tuple(sample.shapes.values())
                limit = self._sizes[key] = self._sizes.get(key) or self._size_for(sample)
            batch.append(sample)
        if not batch:
            raise MxdcError("bad-file", f"none of the {counted(self.count, 'photo')} can be read")
        yield from self._results(batch, limit)
