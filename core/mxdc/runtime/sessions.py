"""The sessions in which another engine runs the groups of a prediction."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast
from weakref import WeakKeyDictionary

from mxdc.arrays import Array, Spec
from mxdc.diagnostics import MxdcError, warn
from mxdc.inference.totals import multiply_adds
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.graphs.call import Delegation
from mxdc.passes.backends.engines import Engine, Session, delegated, delegation_of, onnxruntime_driver
from mxdc.planning.plan import Plan
from mxdc.runtime.derived import derived
from mxdc.runtime.threads import thread_count

_partitioned: WeakKeyDictionary[Graph, dict[Engine, Graph]] = WeakKeyDictionary()
_sizes_seen: WeakKeyDictionary[Delegation, Sequence[Spec]] = WeakKeyDictionary()  # UNKNOWN where they have varied


class _Refused:
    """Stands in for a session that could not be made, so that it is not tried again."""

    nbytes = 1 << 20

    def __init__(self, error: MxdcError) -> None:
        found = error.diagnostic
        self.reason = "; ".join(" ".join(label) for label in found.labels) or found.message


def partitioned(graph: Graph, engine: Engine, specs: Mapping[int, Spec], weights: Mapping[int, Array]) -> Graph:
    """The first call decides the groups, so that all threads and input sizes can share their sessions."""
    with derived.lock:
        by_engine = _partitioned.setdefault(graph, {})
        if engine not in by_engine:
            by_engine[engine] = delegated(graph, engine, specs, weights)
        return by_engine[engine]


def _widened(old: Spec, new: Spec) -> Spec:
    if old.ndim != new.ndim:
        return new
    return new._replace(shape=tuple(a if a == b else UNKNOWN for a, b in zip(old.shape, new.shape, strict=True)))


def _opened(body: Graph, group: Delegation, inputs: Sequence[Array], threads: int) -> Session | _Refused:
    key = id(group), threads, *(value if isinstance(value, Spec) else id(value) for value in inputs)
    found: Session | _Refused | None = derived.find(key)
    if found is None:
        try:
            found = onnxruntime_driver().open_session(body, inputs, group.providers, threads)
        except MxdcError as error:
            if error.diagnostic.code in ("missing-extra", "usage", "onnxruntime"):
                raise
            found = _Refused(error)
        derived.add(key, found, [group, *(value for value in inputs if not isinstance(value, Spec))])
    return found


def _session(
    node: Node, group: Delegation, specs: Sequence[Spec], constants: Mapping[int, Array], threads: int
) -> Session | None:
    """A size that has varied is left dynamic, so that a service does not make a session for each size."""
    wide = _sizes_seen[group] = list(map(_widened, _sizes_seen.get(group, specs), specs))
    for tried in (wide, specs):
        inputs = [constants.get(entry, spec) for entry, spec in zip(node.inputs, tried, strict=True)]
        found = _opened(node.op.subgraphs[0], group, inputs, threads)
        if not isinstance(found, _Refused) and found.takes(specs):
            return found
    warn("stays-on-numpy", f"numpy runs all of `{node.name}` for these inputs: {cast(_Refused, found).reason}")
    return None


def open_sessions(plan: Plan, constants: Mapping[int, Array], asked_threads: int | None) -> dict[int, Session]:
    """Return the sessions by node index. A group that has none runs on numpy, as it does in training."""
    sessions: dict[int, Session] = {}
    if plan.options.training or plan.options.reqs is not None:
        return sessions
    facts = plan.facts
    for node in plan.graph.nodes:
        if (group := delegation_of(node.op)) is None or not plan.runs[node.index]:
            continue
        entries = (*node.inputs, *node.outputs)
        if any(facts.is_late(entry) or not facts.dense_bytes(entry) for entry in entries):
            warn("stays-on-numpy", f"numpy runs all of `{node.name}` for these inputs: a value is sparse or empty")
            continue
        specs = [cast(Spec, facts.spec(entry)) for entry in node.inputs]
        with derived.lock:
            session = _session(node, group, specs, constants, thread_count(asked_threads, multiply_adds(node, facts)))
            derived.trim()
        if session is not None:
            sessions[node.index] = session
    return sessions
