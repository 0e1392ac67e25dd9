"""The steps of `diff` with a torch module: pair the weights, compare the outputs, and then the gradients."""

from __future__ import annotations

import os
import sys
from collections.abc import Container, Sequence
from functools import partial
from typing import Any

from mxdc.arrays import Array, to_dense
from mxdc.compare.gradients import in_float64_with_values
from mxdc.compare.layerwise import refuse_too_large_to_compare
from mxdc.compare.proof import compare, frozen_doubt
from mxdc.compare.result import UNINFORMATIVE, Comparison, Difference
from mxdc.compare.survey import layer_values
from mxdc.compare.tolerances import FLOAT_TOLERANCES
from mxdc.diagnostics import MxdcError, counted, note, quoted, warn
from mxdc.exporters.pytorch.diff.fingerprints import Fingerprint
from mxdc.exporters.pytorch.diff.locating import first_missing_layer, paired_module
from mxdc.exporters.pytorch.diff.pairing import Pairing, slots_of
from mxdc.exporters.pytorch.diff.user_module import UserModule, load_module
from mxdc.exporters.pytorch.draft import Draft
from mxdc.exporters.pytorch.exporting import draft_of
from mxdc.exporters.pytorch.gradients import gradient_trials
from mxdc.formats.guard import Output
from mxdc.formats.safetensors import write_safetensors
from mxdc.formats.stored import Stored
from mxdc.ir.builder import Rewriter, extract
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import shape_text
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.state import ModelState
from mxdc.ops.nn.embedding import Embedding
from mxdc.ops.nn.loss import LogisticRegressionOutput, SoftmaxOutput
from mxdc.plugin_errors import users_code
from mxdc.runs.as_planned import trial_inputs

_WEIGHT_COPIES = 12  # values and gradients in float64, on both sides


def _input_names(draft: Draft, stated: object) -> list[str]:
    """An exported file lists its arguments. For any other, they are in the graph's order."""
    is_ours = isinstance(stated, list) and sorted(map(str, stated)) == sorted(draft.inputs)
    return list(stated if is_ours and isinstance(stated, list) else draft.inputs)


def _is_index(graph: Graph, entry: int) -> bool:
    readers = graph.readers[entry]
    return bool(readers) and all(
        isinstance(node.op, Embedding) or (node.op.rearranges and _is_index(graph, node.entry)) for node in readers
    )


def _fed_entries(graph: Graph, inputs: Container[str]) -> set[int]:
    fed = {node.entry for node in graph.variables if node.name in inputs}
    for node in graph.nodes:
        if not fed.isdisjoint(node.inputs):
            fed.update(node.outputs)
    return fed


def _leftovers(module: UserModule) -> list[Difference]:
    ours = [
        Difference("missing", slot.name, f"the module uses no tensor for this {shape_text(slot.shape)} weight")
        for slot in module.pairing.free
        if slot.source
    ]
    theirs = [
        Difference("missing", key, f"this {shape_text(shape)} tensor of the module is unused, or no weight fits it")
        for key, shape in module.unpaired().items()
    ]
    return ours + theirs


def _note_guesses(module: UserModule) -> None:
    pairing = module.pairing
    if pairing.ambiguous:
        key, chosen, *others = pairing.ambiguous[0]
        more = (
            f", and {counted(len(pairing.ambiguous) - 1, 'other tensor')} had such a choice"
            if pairing.ambiguous[1:]
            else ""
        )
        message = f"`{key}` got `{chosen}`, but {quoted(others, 3)} would fit as well{more}"
        note("ambiguous", message, help="if the outputs differ, use these layers in MXNet's order, or name them alike")
    if transposed := [key for key, pair in pairing.pairs.items() if pair.is_transposed]:
        note("transposed", f"{quoted(transposed, 3)} got a transposed weight, since no other had the shape")
    frozen = {
        key for key, pair in pairing.pairs.items() if not (pair.slot.source and pair.slot.source.weight.is_trained)
    }
    if extra := sorted(frozen & module.trained_keys()):
        warn(
            "trains-more",
            f"{quoted(extra, 3)} will train in the module, but not in MXNet",
            help="use `requires_grad_(False)`",
        )


def _gradient_difference(
    model: ModelState, module: UserModule, seed: int, tolerance: float | None
) -> tuple[int, Difference | None]:
    """Return how many gradients were compared, and the first difference."""
    slices = {key: pair.slot.source for key, pair in module.pairing.pairs.items() if pair.slot.source}
    trained = {key: each for key, each in slices.items() if each.weight.is_trained}
    trials = gradient_trials([model], module, trained, seed, tolerance)
    firsts = sorted(filter(None, (trial.first for trial in trials)), key=lambda each: each.kind == UNINFORMATIVE)
    if not firsts:
        return len(trained) if trials else 0, None
    first = firsts[0]
    mode = "training" if next(trial.training for trial in trials if trial.first is first) else "eval"
    path = paired_module(module, first.name)
    nearest = (
        "" if path is None or first.kind == UNINFORMATIVE else f"; the nearest torch module is {module.describe(path)}"
    )
    return len(trained), first._replace(detail=f"in {mode} mode, {first.detail}{nearest}")


class _Port:
    def __init__(self, model: ModelState, seed: int, tolerance: float | None) -> None:
        self.model, _, self.draft, _ = draft_of(with_fitting_shapes(model), seed, allow_missing=True)
        refuse_too_large_to_compare(self.model, _WEIGHT_COPIES)
        self.model = self.model.with_trial_values(trial_inputs(self.model, seed))
        self._seed = seed
        self._tolerance = tolerance
        # In float32, a wrong `eps` would hide in the rounding.
        self._wide, self._feed = in_float64_with_values(self.model, seed)
        self._graph = self._wide.graph
        self._limit = FLOAT_TOLERANCES["float64"] if tolerance is None else tolerance
        values = layer_values(self._wide, seed)
        self._prints = {entry: Fingerprint.of(to_dense(value)) for entry, value in values.items()}
        self._prints |= {
            node.entry: Fingerprint.of(self._feed[node.name])
            for node in self._graph.variables
            if node.name in self.draft.inputs
        }

    def module(self, module: Any, stated_inputs: object) -> UserModule:
        graph = self._graph
        integers = {node.name for node in graph.variables if _is_index(graph, node.entry)}
        pairing = Pairing(slots_of(self.draft, graph, self._prints), self._limit)
        return UserModule(module, _input_names(self.draft, stated_inputs), integers, pairing)

    def _located(self, module: UserModule) -> Difference | None:
        fed = _fed_entries(self._graph, self.draft.inputs)
        return first_missing_layer(self._graph, self._prints, fed, module, self._limit)

    def _up_to_logits(self, outputs: Sequence[Array]) -> None:
        """A module for training returns a loss head's logits, so the model is cut there if that is what it does."""
        chosen = {}
        for each in self.draft.losses:
            theirs = Fingerprint.of(outputs[each.output])
            head = self._graph.producers[self._graph.heads[each.output]]
            is_activated = isinstance(each.node.op, SoftmaxOutput | LogisticRegressionOutput) and len(head.inputs) == 1
            if is_activated and theirs and theirs.matches(self._prints[head.inputs[0]], self._limit):
                chosen[each.output] = each.node.name
        if chosen:
            note("logits", f"the module returns the logits of {quoted(chosen.values())}, so those were compared")
            self.model, self._wide = (_cut_before(each, chosen) for each in (self.model, self._wide))

    def compared(self, module: UserModule, file: str) -> Comparison:
        try:
            with users_code("the module", file):
                outputs = module.watch(self._feed)
        except MxdcError as error:
            if not any(call.sources for call in module.calls) or not (located := self._located(module)):
                raise
            failure = Difference("outputs", "forward", f"{error.diagnostic.place}: {error.diagnostic.message}")
            return Comparison([located, failure], {"weights": len(module.pairing.pairs)})
        _note_guesses(module)
        counts = {"weights": len(module.pairing.pairs)}
        if len(outputs) != len(self._graph.heads):
            count = Difference(
                "outputs", "outputs", f"{counted(len(self._graph.heads), 'output')} against {len(outputs)}"
            )
            return Comparison([*filter(None, [self._located(module)]), count, *_leftovers(module)], counts)
        self._up_to_logits(outputs)
        module.heads = self._wide.graph.heads
        with users_code("the module", file):
            outcome = compare(self._wide, module, self._seed, self._tolerance)
            counts["outputs"] = len(outputs)
            first = (outcome.verdict == "differs" and self._located(module)) or outcome.first
            if not first and not _leftovers(module):
                counts["gradients"], first = _gradient_difference(self.model, module, self._seed, self._tolerance)
                first = first or frozen_doubt(self.model, outcome.input_shapes)
        found = [*filter(None, [first]), *_leftovers(module)]
        return Comparison(sorted(found, key=lambda each: each.kind == UNINFORMATIVE), counts, outcome.distance)


def _cut_before(model: ModelState, outputs: Container[int]) -> ModelState:
    graph = model.graph
    new = Rewriter(graph)
    for node in graph.nodes:
        new.copy(node)
    heads = [graph.producers[head].inputs[0] if index in outputs else head for index, head in enumerate(graph.heads)]
    return model.with_graph(extract(new.finish([new[head] for head in heads])))


def compare_with_module(
    model: ModelState, theirs: Any, seed: int, tolerance: float | None, output: Output | None
) -> Comparison:
    """`theirs` is a module, or `FILE.py:NAME`. The module's weights go to `output` if all of them were paired."""
    file, _, name = (
        theirs.rpartition(":")
        if isinstance(theirs, str)
        else (getattr(sys.modules.get(type(theirs).__module__), "__file__", "the module"), "", "")
    )
    if output:
        output = output._replace(used_files=[*output.used_files, os.path.realpath(file)])
        output.check()
    port = _Port(model, seed, tolerance)
    module = port.module(*(load_module(file, name) if name else (theirs, None)))
    result = port.compared(module, file)
    if output and _leftovers(module):
        warn("not-written", f"`{output.path}` was not written, since some weights are not paired")
    elif output:
        dtypes = {key: pair.slot.source.weight.dtype for key, pair in module.pairing.pairs.items() if pair.slot.source}
        arrays = {
            key: Stored.of(value.astype(dtypes.get(key, "float32")) if value.dtype.kind == "f" else value)
            for key, value in module.state().items()
        }
        output.write(lambda _: partial(write_safetensors, arrays=arrays))
        note("written", f"wrote the module's `state_dict` to `{output.path}`")
    return result
