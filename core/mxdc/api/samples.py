"""`run` over a folder of photos, a table or a long array."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from mxdc.diagnostics import counted, noting_once, warn
from mxdc.formats.guard import Output
from mxdc.formats.result_rows import ROW_SUFFIXES, SampleResult, write_results
from mxdc.samples.batches import BatchRun
from mxdc.samples.input_files import OpenedInputs as OpenedInputs
from mxdc.samples.report import SampleReport
from mxdc.samples.top_classes import top_classes


def takes_rows(path: str | None) -> bool:
    return path is not None and path.lower().endswith(ROW_SUFFIXES)


def run_samples(
    inputs: OpenedInputs,
    out: str | None,
    *,
    batch_size: int | None,
    top: int | None,
    labels: Sequence[str] | None,
    train: bool,
    seed: int,
    threads: int | None,
    progress: Callable[[str, int, int], object],
) -> SampleReport:
    if out is not None:
        Output(out, used_files=inputs.model.bindings.files).check()
    run = BatchRun(inputs, batch_size, train, seed, threads)
    report = SampleReport(keeps_rows=not takes_rows(out))

    def results() -> Iterator[SampleResult]:
        for name, outputs in run:
            guesses = top_classes(next(iter(outputs.values()))[None], top, labels)[0] if top else []
            result = SampleResult(name, outputs, guesses)
            report.add(result)
            done = report.count + len(run.unreadable)
            progress(f"{done:,} of {counted(run.count, 'sample')}", done, run.count)
            yield result

    started = time.perf_counter()
    with noting_once():
        if out is None:
            deque(results(), maxlen=0)
        else:
            write_results(out, results())
    report.seconds = time.perf_counter() - started
    report.unreadable = run.unreadable
    if run.unreadable:
        message = f"{len(run.unreadable):,} of {counted(run.count, 'photo')} could not be read, and got no row"
        warn("left-out", message)
    return report
