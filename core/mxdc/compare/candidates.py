"""What a model can be compared with: anything that runs. Other runtimes implement `Candidate` in their own packages."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from mxdc.arrays import Array, to_dense
from mxdc.compare.survey import survey_layers
from mxdc.formats.stored import Stored
from mxdc.ir.graph import Graph
from mxdc.model.state import ModelState
from mxdc.passes.backends.engines import has_delegations
from mxdc.runs.planning import prediction_of
from mxdc.runs.runner import ModelRunner


class Candidate(Protocol):
    """Something that runs. Inputs are keyed by the reference model's variable names, and values by its entries."""

    input_names: Sequence[str]  # the variables that it needs a value for, even if the reference reads none
    comparable: Collection[int]  # the inner values that it can return

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        """Return the outputs, and those of `entries` that are comparable, as dense arrays."""


class OtherModel:
    """A model on our own executor. `layers` and `names` map the reference's inner entries and inputs to its own."""

    input_names: Sequence[str] = ()

    def __init__(
        self, reference: Graph, model: ModelState, layers: Mapping[int, int], names: Mapping[str, str], seed: int
    ) -> None:
        self.comparable: Collection[int] = layers
        self._model = model
        self._outputs = dict(zip(reference.heads, model.graph.heads, strict=False))
        self._layers = layers
        self._names = names
        self._seed = seed

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        model = self._model.given({own: feed[name] for name, own in self._names.items() if name in feed})
        wanted = {entry: own for entry, own in self._layers.items() if entry in entries} | self._outputs
        values = survey_layers(model, self._seed, set(wanted.values())).values
        if has_delegations(model.graph):  # the survey watches each node, so it ran the groups on numpy
            outputs = ModelRunner(prediction_of(model), self._seed, None, repeats=False).run().values()
            values = {**values, **dict(zip(model.graph.heads, map(to_dense, outputs), strict=True))}
        return {entry: values[own] for entry, own in wanted.items() if own in values}


class SavedValues:
    """The activations that another program saved."""

    input_names: Sequence[str] = ()

    def __init__(self, values: Mapping[int, Stored]) -> None:
        self.comparable: Collection[int] = values
        self._values = values

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        return {entry: to_dense(stored.load()) for entry, stored in self._values.items()}
