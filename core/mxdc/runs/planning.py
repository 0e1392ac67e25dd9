"""Making a plan from the reqs that a user gives by name or pattern."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from mxdc.arrays import FLOATS, STYPES
from mxdc.diagnostics import MxdcError, did_you_mean, warn
from mxdc.ir.facts import Facts
from mxdc.ir.graph import PREDICT_ONLY, Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.model.names import find_entries
from mxdc.model.state import ModelState
from mxdc.planning.plan import ADD, NULL, WRITE, Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runs.options import ByPattern, RunOptions, as_pairs

REQS = (NULL, WRITE, ADD)


class PlannedModel(NamedTuple):
    """The internal state of a `BackwardPlan`."""

    model: ModelState
    plan: Plan
    options: RunOptions = RunOptions()
    named: frozenset[int] = frozenset()  # the variable entries whose gradient was asked for by exact name


def forward_plan(model: ModelState, train: bool) -> Plan:
    return make_plan(model.graph, model.facts, PlanOptions(training=train))


def explained_entries(plan: Plan, name: str) -> list[int]:
    if owned := [gradient.entry for gradient in plan.gradients if gradient.variable.name == name]:
        return owned
    entries = find_entries(plan.graph, name)
    node = plan.graph.producers[entries[0]]
    if node.name != name or node.index >= plan.forward_nodes:
        return entries
    backward = [plan.graph.nodes[index] for index, forward in plan.forward_of.items() if forward is node]
    return entries + [entry for each in backward if not each.is_variable for entry in each.outputs]


class _Arguments:
    """The variables that can have a gradient, found by name or pattern. Integers get one only by exact name."""

    def __init__(self, graph: Graph, facts: Facts) -> None:
        roles = roles_by_place(graph)
        self.by_name: dict[str, list[Node]] = {}
        self.excluded: dict[int, str] = {}
        for node in graph.variables:
            self.by_name.setdefault(node.name, []).append(node)
            if roles[node.entry] == "aux":
                self.excluded[node.entry] = "an auxiliary state"
        self.floats = {
            node.entry: node
            for node in graph.variables
            if node.entry not in self.excluded and facts.dtypes[node.entry] in FLOATS
        }

    def resolve(self, option: str, patterns: ByPattern, choices: tuple[str, ...]) -> tuple[dict[int, str], set[int]]:
        """The value for each variable entry, and the entries for which it was chosen by exact name."""
        chosen: dict[int, str] = {}
        named: set[int] = set()
        for pattern, value in as_pairs(patterns):
            if value not in choices:
                raise MxdcError("usage", f"{option} {pattern}={value}: choose from {', '.join(choices)}")
            exact = self.by_name.get(pattern)
            matches = exact or [
                node for name, nodes in self.by_name.items() if fnmatchcase(name, pattern) for node in nodes
            ]
            if not matches:
                message = f"{option} {pattern}={value}: no variable has or matches that name"
                raise MxdcError("unknown-name", message, help=did_you_mean(pattern, self.by_name))
            for node in matches:
                if node.entry in self.floats or (exact and node.entry not in self.excluded):
                    chosen[node.entry] = value
                    if exact:
                        named.add(node.entry)
                    else:
                        named.discard(node.entry)
                elif exact and value != NULL:
                    raise MxdcError("usage", f"`{pattern}` has no gradient: it is {self.excluded[node.entry]}")
        return chosen, named


def plan_backward(
    model: ModelState, options: RunOptions, recompute: bool = False, memory_budget: int | None = None
) -> PlannedModel:
    if options.static_shape and not options.static_alloc:
        raise MxdcError("usage", "static_alloc must be True when static_shape is True", help="add --static-alloc")
    graph = model.graph
    facts = model.facts
    if backend := next((op.text[PREDICT_ONLY] for op in graph.ops if PREDICT_ONLY in op.text), None):
        warn(
            "predict-only",
            f"the backend `{backend}` made this graph for prediction only: its gradients are not those of training",
            help="take gradients from the graph as it was before `mxdc optimize`",
        )
    arguments = _Arguments(graph, facts)
    recorded = {entry: node.op.text.get("__grad_req__", WRITE) for entry, node in arguments.floats.items()}
    for entry, req in recorded.items():
        if req not in REQS:
            raise MxdcError(
                "bad-graph",
                f"`{graph.entry_name(entry)}`: its attribute `__grad_req__` is {req!r}, but must be null, write or add",
            )
    reqs, named = arguments.resolve("--grad-req", options.grad_req, REQS)
    stypes, _ = arguments.resolve("--grad-stype", options.grad_stype, STYPES)
    is_static = bool(options.static_alloc)
    is_training = options.train is None or options.train
    chosen = PlanOptions(
        is_static, is_training, recorded | reqs, stypes, recompute=recompute, memory_budget=memory_budget
    )
    return PlannedModel(model, make_plan(graph, facts, chosen), options, frozenset(named))


def reasons_by_name(plan: Plan, entries: Iterable[int]) -> dict[str, str]:
    from mxdc.planning.reasons import Reasons

    reasons = Reasons(plan)
    return {plan.graph.entry_name(entry): reasons(entry) for entry in entries}


def prediction_of(model: ModelState, train: bool = False) -> PlannedModel:
    """The forward pass alone, as a runner runs it."""
    return PlannedModel(model, make_plan(model.graph, model.facts, PlanOptions(static_alloc=True, training=train)))
