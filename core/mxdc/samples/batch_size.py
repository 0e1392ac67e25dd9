"""Choosing how many samples run at a time. Samples are split into batches only where that cannot change a result."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from mxdc.arrays import Spec
from mxdc.diagnostics import MxdcError, byte_size, counted, note, quoted, warn
from mxdc.formats.stored import Stored
from mxdc.inference.batch_axes import Axes, BatchAxis, MayMixSamples, batch_axes
from mxdc.ir.builder import in_mode
from mxdc.ir.facts import Facts
from mxdc.ir.shapes import UNKNOWN
from mxdc.model.state import ModelState
from mxdc.runs.spelled_batch import SpelledBatch, facts_if_any, find_spelled_batch, random_inputs

# By default, a batch ends at whichever of these comes first.
_USUAL_SAMPLES = 256
USUAL_BYTES = 4 << 20
EACH_ALONE = "--batch-size 1 runs each sample by itself"


class BatchSize(NamedTuple):
    count: int  # type: ignore[assignment]  # it hides `tuple.count`
    is_fixed: bool  # A shorter batch must be padded.


class Batching(NamedTuple):
    size: BatchSize
    axes: Axes | None  # where each output holds the samples, if that is proven


class BatchTrials:
    """Infers a model at several batch sizes. `specs` describe one sample of each input that holds samples."""

    def __init__(self, model: ModelState, specs: Mapping[str, Spec], train: bool) -> None:
        self.model = model
        self.specs = specs
        self._graph = in_mode(model.graph, train)
        self._facts = cache(self._infer)
        self.obstacle = ""  # why the latest proof failed

    def _infer(self, size: int) -> Facts | None:
        specs = {name: spec._replace(shape=(size, *spec.shape[1:])) for name, spec in self.specs.items()}
        return facts_if_any(self.model.given({name: Stored(spec, tuple, name) for name, spec in specs.items()}))

    def accepts(self, size: int) -> bool:
        return self._facts(size) is not None

    def output_without_rows(self, total: int) -> str | None:
        """A second size is tried, since an output's first axis may be as long as the batch by chance."""
        for size in (total, total + 1):
            for name, head in zip(self.model.output_names, self.model.graph.heads, strict=True):
                if (facts := self._facts(size)) and (facts.shapes[head] or ())[:1] != (size,):
                    return name
        return None

    def spelled_batch(self, total: int) -> SpelledBatch | None:
        """Look for one unless the graph as it is gives a row for each sample, at this size and at others."""
        is_flexible = self.accepts(total) and self.accepts(2 * total)
        if self.free_axes(total) or (is_flexible and (total == 1 or not self.output_without_rows(total))):
            return None
        shapes = {name: (UNKNOWN, *spec.shape[1:]) for name, spec in self.specs.items()}
        typed = self.model.given({name: Stored(spec, tuple, name) for name, spec in self.specs.items()})
        found = find_spelled_batch(typed, shapes, must_be_fixed=not is_flexible)
        return found._replace(freed=self.model.with_graph(found.freed.graph)) if found and found.freed else found

    def proven_axes(self, *sizes: int) -> Axes | None:
        """Return the outputs' batch axes if the samples stay independent, in the same way, at all these sizes."""
        facts = {size: found for size in sizes if (found := self._facts(size))}
        if len(facts) < len(set(sizes)):
            return None
        model = self.model
        inputs = {node.entry: BatchAxis(0) for node in model.graph.variables if node.name in self.specs}
        try:
            axes = batch_axes(self._graph, facts, inputs, random_inputs(model, inputs))
        except MayMixSamples as error:
            self.obstacle = str(error)
            return None
        return list(map(axes.get, model.graph.heads))

    def free_axes(self, total: int) -> Axes | None:
        """Return the batch axes if batches of any size give what one batch of all `total` samples would."""
        return self.proven_axes(2, 3, max(total, 3))


def choose_batching(trials: BatchTrials, total: int, asked: int | None, stated: int | None, largest: int) -> Batching:
    """`stated` is the size in --shape or in the graph. At most `largest` bytes run as one batch unless asked."""
    sample_bytes = max(sum(spec.nbytes for spec in trials.specs.values() if spec.stype == "default"), 1)
    if axes := trials.free_axes(total):
        count = min(asked or max(min(_USUAL_SAMPLES, USUAL_BYTES // sample_bytes), 1), total)
        if trials.proven_axes(2, 1):
            return Batching(BatchSize(count, False), axes)
        return Batching(BatchSize(max(count, 2), True), axes)  # A `squeeze` drops the axis of a batch of one.

    if total > 1 and trials.accepts(total):
        axes = None if trials.obstacle else trials.proven_axes(total)
        reason = f"{trials.obstacle or 'the graph'} is not known to keep the samples in {quoted(trials.specs)} apart"
        if asked == 1:
            warn("each-alone", f"each sample runs by itself, but {reason}, so one batch of all may give other results")
            return Batching(BatchSize(1, True), None)
        if not axes and (output := trials.output_without_rows(total)):
            message = f"`{output}` has no row for each of the {total:,} samples in {quoted(trials.specs)}"
            raise MxdcError(
                "usage", message, help=f"{EACH_ALONE}; --repeat 1 gives the outputs of one batch as they are"
            )
        if asked and asked < total:
            raise _refusal(f"no batches of {asked:,} are made, since {reason}", total)
        if not asked and total * sample_bytes > largest:
            raise _refusal(f"{reason}, and as one batch they take {byte_size(total * sample_bytes)}", total)
        if not axes:
            note("one-batch", f"the {counted(total, 'sample')} run as one batch, since {reason}")
        return Batching(BatchSize(total, False), axes)

    size = asked or stated or 1
    if asked and stated and not trials.accepts(asked) and trials.accepts(stated):
        raise MxdcError(
            "usage", f"this graph takes {counted(stated, 'sample')} at a time", help="leave out --batch-size"
        )
    if size == 1 or not trials.accepts(size):  # The run reports a size that does not fit.
        return Batching(BatchSize(size if total > 1 else 1, True), None)
    if axes := trials.proven_axes(size):
        return Batching(BatchSize(size, True), axes)
    if total == 1 and trials.accepts(1):
        return Batching(BatchSize(1, True), None)
    message = f"this graph takes {size:,} samples at a time, but {trials.obstacle} is not known to keep them apart"
    raise MxdcError("usage", message, help=f"give exactly {size:,} samples")


def _refusal(message: str, total: int) -> MxdcError:
    return MxdcError("usage", message, help=f"{EACH_ALONE}, and --batch-size {total} runs all as one batch")
