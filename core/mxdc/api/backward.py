"""`plan`: how a model's backward pass will run. Nothing is allocated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from mxdc.api.infer import SCHEMA, completed, node_json
from mxdc.arrays import FLOATS, STYPES
from mxdc.diagnostics import MxdcError, did_you_mean, warn
from mxdc.gc_pause import without_gc
from mxdc.ir.facts import Facts
from mxdc.ir.graph import PREDICT_ONLY, Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.model.facts import facts_of
from mxdc.model.model import Model, find_entries
from mxdc.planning.plan import ADD, NULL, WRITE, Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.planning.reasons import Reasons
from mxdc.render.nodes import Selection
from mxdc.render.plan import beside_bytes, plan_lines
from mxdc.render.table import Screen

# By exact name or else glob; a later one wins. Pairs allow the same pattern twice.
ByPattern: TypeAlias = Mapping[str, str] | Iterable[tuple[str, str]]
REQS = (NULL, WRITE, ADD)


class BackwardPlan:
    """Made by `plan`; `backward` runs it, and `verify`, `check` and `viz` take it too."""

    def __init__(self, model: Model, plan: Plan, static_shape: bool, named: frozenset[int]) -> None:
        self._model = model
        self._plan = plan
        self._static_shape = static_shape
        self._named = named  # the variable entries whose gradient was asked for by exact name

    @property
    def planned_bytes(self) -> int:
        return self._plan.memory.planned

    @property
    def lower_bound_bytes(self) -> int:
        return self._plan.memory.lower_bound

    def explain(self, name: str) -> dict[str, str]:
        """By entry, why it has its req: for a variable its gradient, for a node its outputs and their gradients."""
        reasons = Reasons(self._plan)
        return {self._plan.graph.entry_name(entry): reasons(entry) for entry in explained_entries(self._plan, name)}

    def __str__(self) -> str:
        return "\n".join(plan_lines(Screen(), self._plan, Selection()))

    @without_gc
    def to_json(self) -> dict[str, Any]:
        """What `mxdc backward --json` prints."""
        return completed(plan_json(self._plan))


def explained_entries(plan: Plan, name: str) -> list[int]:
    if owned := [gradient.entry for gradient in plan.gradients if gradient.variable.name == name]:
        return owned
    entries = find_entries(plan.graph, name)
    node = plan.graph.producers[entries[0]]
    if node.name != name or node.index >= plan.forward_nodes:
        return entries
    backward = [plan.graph.nodes[index] for index, forward in plan.forward_of.items() if forward is node]
    return entries + [entry for each in backward if not each.is_variable for entry in each.outputs]


def _nodes_json(plan: Plan) -> Iterator[dict[str, Any]]:
    graph = plan.graph
    for node in graph.nodes:
        described = node_json(graph, plan.facts, node)
        described["phase"] = "forward" if node.index < plan.forward_nodes else "backward"
        described["runs"] = plan.runs[node.index]
        for output, entry in zip(described["outputs"], node.outputs, strict=True):
            buffer = plan.buffer_of[entry]
            output |= {"req": plan.reqs[entry], "buffer": None if buffer is None else buffer.index}
            if buffer is not None and plan.options.static_alloc:
                output["offset"] = buffer.offset
        yield described


def plan_json(plan: Plan) -> dict[str, Any]:
    graph = plan.graph
    memory = plan.memory
    variables, gradients = beside_bytes(plan)
    return {
        "schema": SCHEMA,
        "alloc": "static" if plan.options.static_alloc else "dynamic",
        "nodes": _nodes_json(plan),
        "gradients": [
            {
                "name": each.variable.name,
                "req": each.req,
                "stype": each.stype,
                "entry": list(graph.position(each.entry)),
            }
            for each in plan.gradients
        ],
        "memory": {
            "planned_bytes": memory.planned,
            "lower_bound_bytes": memory.lower_bound,
            "unshared_bytes": memory.unshared,
            "variable_bytes": variables,
            "gradient_bytes": gradients,
        },
    }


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

    def resolve(
        self, option: str, patterns: ByPattern | None, choices: tuple[str, ...]
    ) -> tuple[dict[int, str], set[int]]:
        """The value for each variable entry, and the entries for which it was chosen by exact name."""
        chosen: dict[int, str] = {}
        named: set[int] = set()
        for pattern, value in patterns.items() if isinstance(patterns, Mapping) else patterns or ():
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


@without_gc
def plan(
    model: Model,
    *,
    static_alloc: bool = False,
    static_shape: bool = False,
    train: bool = True,
    grad_req: ByPattern | None = None,
    grad_stype: ByPattern | None = None,
    recompute: bool = False,
) -> BackwardPlan:
    """Plan forward and backward. Unless `grad_req` says, a float argument's req is write, or what `trace` recorded."""
    if static_shape and not static_alloc:
        raise MxdcError("usage", "static_alloc must be True when static_shape is True", help="add --static-alloc")
    graph = model._graph
    facts = facts_of(model)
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
    reqs, named = arguments.resolve("--grad-req", grad_req, REQS)
    stypes, _ = arguments.resolve("--grad-stype", grad_stype, STYPES)
    options = PlanOptions(static_alloc, train, recorded | reqs, stypes, recompute=recompute)
    return BackwardPlan(model, make_plan(graph, facts, options), static_shape, frozenset(named))
