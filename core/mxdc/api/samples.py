"""`run` over a folder of images, a table or a long array."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from mxdc.diagnostics import MxdcError, counted, noting_once, warn
from mxdc.formats.files import PathLike
from mxdc.formats.guard import Output
from mxdc.formats.images import ImageOptions
from mxdc.formats.result_rows import ROW_SUFFIXES, ResultRows, results_writer
from mxdc.formats.tables import TableOptions
from mxdc.model.model import Model, as_model
from mxdc.runs.frozen import warn_of_frozen
from mxdc.runs.timing import OnStage
from mxdc.samples.input_files import OpenedInputs, open_input_files
from mxdc.samples.report import SampleReport
from mxdc.samples.top_classes import class_names, top_classes


class Samples:
    """A model with its input files, from `load_samples`. Folders and tables are read only when they are used."""

    def __init__(self, inner: OpenedInputs) -> None:
        self.inner = inner  # for mxdc's own packages

    @property
    def is_streamed(self) -> bool:
        """Whether an input is a folder, a glob, a table or a RecordIO file."""
        return bool(self.inner.sources)

    def cut(self, outputs: Sequence[str]) -> Samples:
        """Make these nodes the outputs, as `Model.cut` does. Images keep the size that fits the whole model."""
        return Samples(self.inner.cut(outputs))

    def as_one_batch(self) -> Model:
        """Read all samples, and return the model with them as its values."""
        return as_model(self.inner.at_once())


def load_samples(
    model: Model, paths: Mapping[str, PathLike], image: ImageOptions | None = None, table: TableOptions | None = None
) -> Samples:
    """Open a file for each input, by variable name, for `run_samples`. The formats are those of `with_input_files`."""
    return Samples(open_input_files(model.inner, paths, image or ImageOptions(), table or TableOptions()))


def run_samples(
    samples: Samples,
    path: PathLike | None = None,
    *,
    batch_size: int | None = None,
    top: int | None = None,
    labels: PathLike | Sequence[str] | None = None,
    train: bool = False,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
    on_stage: OnStage | None = None,
    backend: str | None = None,
    backend_options: Mapping[str, object] | None = None,
) -> SampleReport:
    """Run the samples batch by batch, and write a row for each to a `.csv`, `.jsonl` or `.npz` file.

    With `top`, a row holds the first output's best classes. `labels` are their names, or a file with one on each line.
    """
    from mxdc.hazards.find.output_faults import warn_if_mxnet_differs
    from mxdc.passes.backends.engines import engine_named
    from mxdc.samples.batches import BatchRun

    if batch_size is not None and batch_size < 1:
        raise MxdcError("usage", f"the batch size is {batch_size}, but must be at least 1")
    names, files = class_names(labels)
    output = None
    if path is not None:
        output = Output(os.fspath(path), used_files=(*samples.inner.model.bindings.files, *files), force=force)
        output.check()
    run = BatchRun(samples.inner, batch_size, train, seed, threads, engine_named(backend, backend_options))
    if not train:
        report = SampleReport(keeps_rows=not (output and output.path.lower().endswith(ROW_SUFFIXES)))

    def results() -> Iterator[ResultRows]:
        for rows in run:
            if not report.count:
                warn_if_mxnet_differs(run.latest_model.graph, run.latest_model.facts)
                warn_of_frozen(run.latest_model, [train])
            scores = next(iter(rows.outputs.values()))
            guesses = top_classes(scores if scores.ndim > 1 else scores[:, None], top, names) if top else []
            ranked = rows._replace(top=guesses)
            report.add(ranked)
            yield ranked
            if on_stage:
                done = report.count + len(run.unreadable)
                on_stage(f"{done:,} of {counted(run.count, 'sample')}", done, run.count)

    started = time.perf_counter()
    with noting_once():
        if output:
            output.write(lambda _: results_writer(output.path, results()))
        else:
            deque(results(), maxlen=0)
    report.seconds = time.perf_counter() - started
    report.unreadable = run.unreadable
    if run.unreadable:
        warn("left-out", f"{len(run.unreadable):,} of {counted(run.count, 'image')} could not be read, and got no row")
    return report
