"""What a backend works on: a graph, its weights, and what is known of its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from itertools import count

from mxdc.arrays import DENSE, Array, Spec, spec_of
from mxdc.inference.infer import infer_facts
from mxdc.inference.solving import Seeds
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Variable


class Job:
    """`weights` and `specs` are by variable name. A backend returns a new job, and leaves this one as it is."""

    def __init__(
        self, graph: Graph, weights: Mapping[str, Array], specs: Mapping[str, Spec], options: Mapping[str, str]
    ) -> None:
        self.graph = graph
        self.weights = weights
        self.specs = specs
        self.options = options

    def changed(self, graph: Graph, weights: Mapping[str, Array] | None = None) -> Job:
        return Job(graph, self.weights if weights is None else weights, self.specs, self.options)

    def seeds(self) -> Seeds:
        seeds = Seeds(self.graph)
        for node in self.graph.variables:
            declared = seeds.stypes.get(node.entry, (DENSE,))[0]
            if node.name in self.weights:
                spec = spec_of(self.weights[node.name])
                typed = self.specs.get(node.name, spec._replace(stype=declared) if spec.stype == DENSE else spec)
                seeds.add(node.entry, typed._replace(shape=spec.shape), "the weights")
                seeds.weights.add(node.entry)
            elif node.name in self.specs:
                seeds.add(node.entry, self.specs[node.name], "the input")
        return seeds

    @cached_property
    def facts(self) -> Facts:
        return infer_facts(self.graph, self.seeds())

    def constant(self, entry: int) -> Array | None:
        """The value of an entry that is a dense weight."""
        node = self.graph.producers[entry]
        is_dense_weight = node.is_variable and node.name in self.weights and self.facts.stypes[entry] == DENSE
        return self.weights[node.name].astype(self.facts.dtypes[entry], copy=False) if is_dense_weight else None


class NewWeights:
    """The job's weights, and those that a backend adds under names that no node has."""

    def __init__(self, job: Job) -> None:
        self.values = dict(job.weights)
        self._dialect = job.graph.dialect
        self._taken = {node.name for node in job.graph.nodes}.union(job.weights)

    def unused_name(self, name: str) -> str:
        unique = (
            name if name not in self._taken else next(f"{name}{n}" for n in count(1) if f"{name}{n}" not in self._taken)
        )
        self._taken.add(unique)
        return unique

    def add(self, name: str, value: Array) -> tuple[str, Op]:
        """Add a weight. Return its name and a variable that declares it, so that the graph infers without weights."""
        name = self.unused_name(name)
        spec = spec_of(value)
        self.values[name] = value
        return name, Variable({}, 0, self._dialect).declaring(
            spec.shape, spec.dtype, None if spec.stype == DENSE else spec.stype
        )
