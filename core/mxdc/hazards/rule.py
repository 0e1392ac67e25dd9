"""The types of a rule of `check` and of its findings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from textwrap import dedent
from typing import Any, NamedTuple, get_args

from mxdc.diagnostics import MxdcError, Severity
from mxdc.formats.stored import Stored
from mxdc.hazards.find.analysis import Analysis
from mxdc.hazards.mxnet.build import build_for
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import to_optional
from mxdc.planning.plan import Plan
from mxdc.planning.subgraphs import inner_plans
from mxdc.plugin_errors import users_code
from mxdc.runs.options import RunOptions


class Finding(NamedTuple):
    """`message` says what will happen, and `help` how to avoid it. `upstream` is MXNet's own issue number."""

    rule: str
    severity: Severity
    nodes: tuple[str, ...]
    upstream: int | None
    message: str
    help: str | None

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


class Subject:
    """The graph, plan and weights that rules examine."""

    def __init__(
        self,
        plan: Plan,
        named: frozenset[int],
        weights: Mapping[str, Stored] | None,
        given: Iterable[str],
        conflict: bool = False,
        whole_graph: Graph | None = None,
        options: RunOptions | None = None,
    ) -> None:
        self.plan = plan
        self.graph = plan.source
        self.whole_graph = whole_graph or plan.source  # with the nodes that no output needs
        self.options = options or RunOptions()
        self.build = build_for(plan.source, self.options)
        self.named = named  # the variable entries whose gradient was asked for by exact name
        self.weights = weights  # None if there is no weights file
        self.given = frozenset(given)  # the names that have a value from elsewhere
        self.conflict = conflict  # the weights contradict the graph, so the plan was made without them

    def shape(self, entry: int) -> tuple[int | None, ...] | None:
        """Return the shape of an entry of `graph`. An unknown size is None, and so is a shape of unknown rank."""
        return to_optional(self.plan.facts.shapes[entry])

    @cached_property
    def analysis(self) -> Analysis:
        """What MXNet would do with this graph, and where that goes wrong."""
        return Analysis(self.plan, self.named, self.options)

    @cached_property
    def backward_nodes(self) -> list[tuple[str, Plan, Node]]:
        """The backward nodes that run, those inside subgraphs too, each with its forward node's path and its plan."""
        return list(_running(self.plan, ""))


def _running(plan: Plan, prefix: str) -> Iterator[tuple[str, Plan, Node]]:
    for node in plan.graph.nodes[plan.forward_nodes :]:
        if plan.runs[node.index]:
            path = prefix + plan.forward_of.get(node.index, node).name
            yield path, plan, node
            for _, inner in inner_plans(plan, node):
                yield from _running(inner, path + "/")


class Found(NamedTuple):
    """What a rule's function yields. `severity` overrides the rule's own."""

    nodes: Sequence[str]
    message: str
    help: str | None = None
    severity: Severity | None = None
    affects: Sequence[str] = ()  # the outputs or gradients that are predicted to be wrong, which `--mxnet` tests


Finder = Callable[[Subject], Iterable[Found]]


class Rule(NamedTuple):
    name: str
    severity: Severity
    upstream: int | None
    explanation: str  # a one-line summary, paragraphs, and an indented example
    find: Finder

    def finding(self, found: Found) -> Finding:
        return Finding(
            self.name, found.severity or self.severity, tuple(found.nodes), self.upstream, found.message, found.help
        )


RULES: dict[str, Rule] = {}


def rule(name: str, severity: Severity, explanation: str, upstream: int | None = None) -> Callable[[Finder], Finder]:
    """Registers a function that yields what it finds in a `Subject`. `explanation` starts with a one-line summary."""
    if severity not in get_args(Severity):
        raise MxdcError(
            "plugin", f"the rule `{name}` has the severity {severity!r}, but must be an error, warning or note"
        )

    def register(find: Finder) -> Finder:
        def guarded(subject: Subject) -> list[Found]:
            with users_code(f"the rule `{name}`", find.__code__.co_filename):
                return [found._replace(nodes=list(found.nodes)) for found in find(subject)]

        is_ours = find.__module__.startswith("mxdc.")
        RULES[name] = Rule(name, severity, upstream, dedent(explanation).strip(), find if is_ours else guarded)
        return find

    return register
