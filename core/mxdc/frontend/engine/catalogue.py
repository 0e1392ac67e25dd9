"""The models that a traced script uses: blocks called, symbols bound and recordings exported."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import ref

from mxdc.arrays import Array, Spec, spec_of
from mxdc.frontend.engine.nodes import Entry, LinkedNode, to_graph, variables_of
from mxdc.frontend.engine.session import building, origin, session
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import Graph
from mxdc.ir.roles import roles_by_place
from mxdc.ops.base.placeholders import Variable

_MODELS_LISTED = 200
_MODELS_KEPT = 2  # the latest ones of each rank; a script that goes through a whole zoo must be able to free the others


class NoGraph(Exception):
    """Why a model has no graph."""


class FirstCallDone(BaseException):
    """Stops the script. It is no `Exception`, so that the script's own handlers let it through."""


class Binding(NamedTuple):
    """What a variable is in the traced model. An input has a `spec` and no `value`."""

    name: str
    spec: Spec | None
    value: Array = None
    grad_req: str | None = None

    @staticmethod
    def weight(name: str, value: Array, grad_req: str | None) -> Binding:
        return Binding(name, spec_of(value), value, grad_req)


class TracedModel(NamedTuple):
    graph: Graph
    weights: dict[str, Array]


class Sighting(NamedTuple):
    name: str
    kind: str  # "block", "function", "symbol" or "recording"
    place: str
    minor: bool  # a loss or a data transform: it counts only if there is nothing else
    build: Callable[[], TracedModel]  # called when the script has ended; raises NoGraph
    part_of: str | None  # the class of a larger block that holds it


class Catalogue:
    def __init__(self, stop_at: Callable[[Sighting], bool] | None = None, selected: str | None = None) -> None:
        self._stop_at = stop_at
        self._selected = selected
        self._seen: dict[object, tuple[ref[Any], Sighting]] = {}  # in the order in which they were last used
        self._kept: dict[bool, list[object]] = {False: [], True: []}  # by `minor`, the keys of those that can be built
        self._names: set[str] = set()

    def add(
        self,
        owner: object,
        name: str,
        kind: str,
        build: Callable[[], TracedModel],
        minor: bool = False,
        ran: bool = True,
        part_of: str | None = None,
    ) -> None:
        with building:
            sighting = self._record(owner, Sighting(name, kind, origin(), minor, build, part_of))
        if ran and self._stop_at is not None and self._stop_at(sighting):
            raise FirstCallDone

    def _record(self, owner: object, sighting: Sighting) -> Sighting:
        name = sighting.name
        minor = sighting.minor
        key = name if minor else id(owner)  # a loop may make a new loss block for each batch

        earlier_owner, earlier = self._seen.pop(key, (None, None))
        if earlier_owner and earlier and not minor and earlier_owner() is not owner:  # a dead model had this address
            self._seen[earlier.name, key] = earlier_owner, earlier
            earlier = None
        name = earlier.name if earlier else distinct_name(name, self._names)
        sighting = sighting._replace(name=name)
        self._seen[key] = ref(owner), sighting
        if name != self._selected:
            self._keep(key, self._kept[minor])
        return sighting

    def _keep(self, key: object, kept: list[object]) -> None:
        """Only the last model, or the selected one, is written. Of the others only the names are kept."""
        if key in kept:
            kept.remove(key)
        kept.append(key)
        if len(kept) <= _MODELS_KEPT:
            return
        oldest = kept.pop(0)
        owner, sighting = self._seen[oldest]
        self._seen[oldest] = owner, sighting._replace(build=_forgotten)
        if len(self._seen) > _MODELS_LISTED:
            del self._seen[next(key for key, (_, each) in self._seen.items() if each.build is _forgotten)]

    def sightings(self) -> list[Sighting]:
        return [sighting for _, sighting in self._seen.values()]


def _forgotten() -> TracedModel:
    raise NoGraph("later models have taken its place; name it with --select")


def is_watched() -> bool:
    """Whether what is called now is an outermost model of a traced script."""
    return session.catalogue is not None and session.block is None and session.recorder is None


def distinct_name(name: str, taken: set[str]) -> str:
    unique = name
    count = 1
    while unique in taken:
        count += 1
        unique = f"{name}_{count}"
    taken.add(unique)
    return unique


def assemble(heads: Sequence[Entry], binding_of: Callable[[LinkedNode], Binding]) -> TracedModel:
    """Build the graph with distinct names, and with each variable's facts and `grad_req` in its attributes."""
    graph = to_graph(heads)
    bindings = dict(zip(graph.variables, map(binding_of, variables_of(heads)), strict=True))
    roles = roles_by_place(graph)
    builder = GraphBuilder(graph.dialect)
    weights = {}
    taken = {binding.name for binding in bindings.values() if binding.value is None}
    for node in graph.nodes:
        if node not in bindings:
            builder.add(node.op, distinct_name(node.name, taken), node.inputs, node.origin)
            continue
        name, spec, value, grad_req = bindings[node]
        if value is not None:
            name = distinct_name(name, taken)
            weights[name] = value
        text = {key: text for key, text in node.op.text.items() if key not in ("__shape__", "__origin__")}
        op = Variable(text | ({"__grad_req__": grad_req} if grad_req else {}), 0, graph.dialect)
        if spec is not None:  # a label's shape follows from the data's, and should do so for any batch size
            op = op.declaring(None if roles[node.entry] == "label" else spec.shape, spec.dtype, spec.stype)
        builder.add(op, name, (), node.origin)
    return TracedModel(builder.finish(graph.heads), weights)


def input_names(heads: Sequence[Entry]) -> set[str]:
    """Decide which of a bound symbol's variables are fed anew on each call, where the script does not say."""
    graph = to_graph(heads)
    roles: Mapping[int, Any] = roles_by_place(graph)
    free = {node.name for node in graph.variables if roles[node.entry] == "input"}
    data = {name for name in free if re.match(r"data|.*label", name)}
    labels = {node.name for node in graph.variables if roles[node.entry] == "label"}
    return labels | (data if any(name.startswith("data") for name in data) else free)
