"""Decides which of MXNet's weights each tensor of a module is, at the moment when the module first uses it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from math import prod
from typing import NamedTuple

from mxdc.arrays import Array
from mxdc.exporters.pytorch.diff.fingerprints import Fingerprint
from mxdc.exporters.pytorch.draft import Draft
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.exporters.pytorch.spelling import local_name
from mxdc.exporters.pytorch.structure.layout import structured_layout
from mxdc.exporters.pytorch.structure.naming import shared_words
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape
from mxdc.lazy import np

_KINDS = {"mean": "running_mean", "var": "running_var", "bias": "bias|beta$", "ih": "_ih|i2h", "hh": "_hh|h2h"}


def _kind(key: str) -> set[str]:
    last_parts = ".".join(key.split(".")[-2:])
    return {kind for kind, pattern in _KINDS.items() if re.search(pattern, last_parts)}


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


class Slot(NamedTuple):
    """A weight, or a part of a flat RNN vector, as our own export holds it."""

    key: str  # in the flat form
    block_key: str  # in the form with blocks
    source: WeightSlice | None  # None for the ones that stand for a fixed gamma
    shape: Shape
    reader: Node | None
    data: Fingerprint | None  # of what its layer is applied to

    @property
    def layer(self) -> str:
        return self.key.partition(".")[0]

    @property
    def name(self) -> str:
        """A part of a flat vector is named after both."""
        if self.source is None or self.source.weight.stored.spec.size == prod(self.shape):
            return self.source.weight.name if self.source else self.key
        return f"{self.source.weight.name}/{self.key.partition('.')[2]}"

    def load(self) -> Array:
        return self.source.load() if self.source else np.ones(self.shape)


class Pair(NamedTuple):
    slot: Slot
    is_transposed: bool

    def value(self, shape: Shape) -> Array:
        return (self.slot.load().T if self.is_transposed else self.slot.load()).reshape(shape)


def slots_of(draft: Draft, graph: Graph, values: Mapping[int, Fingerprint | None]) -> list[Slot]:
    """Return the slots in the order in which the graph uses them."""
    readers = {node.name: graph.readers[node.entry][0] for node in graph.variables if graph.readers[node.entry]}
    layout = structured_layout(draft)
    slots = []
    for key, source in draft.members.weight_slices.items():
        reader = readers.get(source.weight.name)
        slots.append(
            Slot(key, layout.key(key), source, source.shape, reader, values.get(reader.inputs[0]) if reader else None)
        )
    layers = {slot.layer: slot for slot in slots}
    for key, value in draft.members.constants.items():
        if value.dtype.kind == "f":
            slots.append(
                layers[key.partition(".")[0]]._replace(
                    key=key, block_key=layout.key(key), source=None, shape=value.shape
                )
            )
    return sorted(slots, key=lambda slot: slot.reader.index if slot.reader else len(graph.nodes))


class Pairing:
    """A tensor takes the first free slot of its shape, unless a later one's layer gets the same data or has its key."""

    def __init__(self, slots: Sequence[Slot], tolerance: float) -> None:
        self.free = list(slots)
        self.pairs: dict[str, Pair] = {}  # by key of the module
        self.ambiguous: list[list[str]] = []  # each is a key, the weight that it took, and those that fit as well
        self._tolerance = tolerance

    def pair(self, key: str, shape: Shape, is_parameter: bool, data: Fingerprint | None) -> Pair | None:
        """`data` is what the call that uses the tensor is applied to."""
        kind = _kind(key)
        free = [slot for slot in self.free if not (_kind(slot.key) ^ kind) & {"mean", "var"}]
        free = [slot for slot in free if is_parameter or not (slot.source and slot.source.weight.is_trained)]
        straight = [slot for slot in free if _squeezed(slot.shape) == _squeezed(shape)]
        fitting = straight or [slot for slot in free if len(shape) == 2 and slot.shape == shape[::-1]]
        if not fitting:
            return None
        module = key.rpartition(".")[0]
        siblings = [pair.slot for other, pair in self.pairs.items() if module and other.rpartition(".")[0] == module]

        def evidence(slot: Slot) -> tuple[int, ...]:
            is_beside = any(each.layer == slot.layer or each.reader is slot.reader for each in siblings[-1:])
            shared = sum(len(shared_words([f"{each.layer}_", f"{slot.layer}_"])) for each in siblings[-1:])
            gets_data = bool(data and data.matches(slot.data, self._tolerance))
            return _kind(slot.key) == kind, gets_data, key in (slot.key, slot.block_key), is_beside, shared

        best = max(map(evidence, fitting))
        rivals = [slot for slot in fitting if evidence(slot) == best]
        chosen = rivals[0]
        # Parallel layers read the same data, and a constant first state tells nothing.
        if (best[1] or (data is None and not siblings)) and len({slot.reader for slot in rivals}) > 1:
            chosen = max(rivals, key=lambda slot: _likeness(module.rpartition(".")[2], local_name(slot.layer)))
            self.ambiguous.append([key, chosen.name, *(slot.name for slot in rivals if slot is not chosen)])
        self.free = [slot for slot in self.free if slot is not chosen]
        self.pairs[key] = Pair(chosen, not straight)
        return self.pairs[key]


def _likeness(theirs: str, ours: str) -> tuple[bool, float]:
    """`q` and `q_proj` are like `query`. Names with little in common are all equally unlike."""
    ratio = SequenceMatcher(None, theirs, ours).ratio()
    return bool(theirs) and ours.startswith(theirs.partition("_")[0]), ratio if ratio > 0.7 else 0
