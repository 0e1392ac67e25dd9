"""From a graph, options and the specs of its values to the program that runs, through the one cache of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from threading import Lock

from mxdc.arrays import Spec
from mxdc.inference.infer import infer_from_specs
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.planning.plan import Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runtime.program import Program, program_for

KEPT = 16  # per graph; the least recently used goes first
_lock = Lock()


class Compiled:
    """Each stage is worked out when it is first asked for. None holds values, so all callers can share them."""

    def __init__(self, graph: Graph, options: PlanOptions, specs: Mapping[int, Spec]) -> None:
        self.graph = graph
        self.options = options
        self.specs = specs  # by variable entry
        self._programs: dict[frozenset[int], Program] = {}

    @staticmethod
    def of_plan(plan: Plan) -> Compiled:
        """Wrap a plan that was made from more than specs, and that the user has seen."""
        specs = {node.entry: spec for node in plan.source.variables if (spec := plan.facts.spec(node.entry))}
        made = Compiled(plan.source, plan.options, specs)
        made.facts = plan.facts
        made.plan = plan
        return made

    @cached_property
    def facts(self) -> Facts:
        return infer_from_specs(self.graph, self.specs)

    @cached_property
    def plan(self) -> Plan:
        """The plan of the user's graph."""
        return make_plan(self.graph, self.facts, self.options)

    def program(self, constants: Collection[int] = ()) -> Program:
        """What runs if the variables `constants` never change."""
        key = frozenset(constants)
        if key not in self._programs:
            self._programs[key] = program_for(self.plan, key)
        return self._programs[key]


def compiled(graph: Graph, options: PlanOptions, specs: Mapping[int, Spec]) -> Compiled:
    key = options.key(), *specs.items()
    with _lock:
        found: Compiled = graph.compiled.pop(key, None) or Compiled(graph, options, specs)
        graph.compiled[key] = found
        if len(graph.compiled) > KEPT:
            del graph.compiled[next(iter(graph.compiled))]
    return found
