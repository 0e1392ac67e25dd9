"""Backends by name, and the checks that follow each one."""

from __future__ import annotations

import os
import traceback
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mxdc.arrays import Array, Spec
from mxdc.diagnostics import MxdcError, counted, did_you_mean, note, quoted
from mxdc.ir.builder import GraphBuilder, extract, map_ops
from mxdc.ir.facts import Facts
from mxdc.ir.graph import PREDICT_ONLY, Graph
from mxdc.ir.shapes import merge_shapes, shape_text
from mxdc.ops.base.registry import load_entry_points, make
from mxdc.passes.backends.job import Job
from mxdc.passes.backends.registered import BACKENDS, Backend

_ONEDNN = ("MKLDNN", "ONEDNN", "DNNL")


class Optimized(NamedTuple):
    graph: Graph
    weights: dict[str, Array]


def all_backends() -> dict[str, Backend]:
    import mxdc.passes.backends.builtin  # noqa: F401

    load_entry_points()
    return dict(sorted(BACKENDS.items()))


def find_backend(name: str) -> Backend:
    backends = all_backends()
    if name not in backends and name.upper() in _ONEDNN:
        note("backend", f"there is no {name} here; the backend `fuse` does the same fusions")
        return backends["fuse"]
    if name not in backends:
        help = did_you_mean(name, backends) or f"the backends are {quoted(backends, 20)}; --load FILE.py adds more"
        raise MxdcError("unknown-backend", f"there is no backend `{name}`", help=help)
    return backends[name]


def apply_backend(
    name: str, graph: Graph, weights: Mapping[str, Array], options: Mapping[str, str], specs: Mapping[str, Spec]
) -> Optimized:
    """The checked result of one backend.

    The arguments are never changed. Weights that the result does not use are gone.
    """
    backend = find_backend(name)
    before = Job(extract(graph), weights, specs, options)
    before.facts  # noqa: B018  (a graph that was wrong already is not the backend's fault)
    try:
        after = backend.run(before)
        _validate(before, after)
    except MxdcError as error:
        inner = error.diagnostic
        message = f"the backend `{name}` failed: {inner.message}"
        raise MxdcError("backend", message, labels=inner.labels, notes=inner.notes, help=inner.help) from error
    except Exception as error:
        package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(package)
        ]
        places = [f"{frame.filename}:{frame.lineno}" for frame in frames if frame.filename == frames[0].filename]
        place = places[-1] if places else None
        raise MxdcError(
            "backend", f"the backend `{name}` failed: {type(error).__name__}: {error}", place=place
        ) from error
    result = _with_output_names(after.graph, graph.output_names)
    was_marked = next((op.text[PREDICT_ONLY] for op in graph.ops if PREDICT_ONLY in op.text), None)
    if was_marked or backend.predict_only:
        last = result.producers[result.heads[0]]
        if last.op.spelled_as_custom and result.variables:  # MXNet crashes on an attribute of ours there
            last = result.variables[0]
        result = map_ops(
            result,
            lambda node: node.op.with_text({PREDICT_ONLY: was_marked or backend.name}) if node is last else node.op,
        )
    used = {node.name for node in result.variables}
    return Optimized(result, {key: value for key, value in after.weights.items() if key in used})


def _fits(old: Facts, was: int, new: Facts, head: int) -> bool:
    if old.dtypes[was] != new.dtypes[head] or old.stypes[was] != new.stypes[head]:
        return False
    old_shape, new_shape = old.shapes[was], new.shapes[head]
    return old_shape is None or new_shape is None or merge_shapes(old_shape, new_shape) is not None


def _validate(before: Job, after: Job) -> None:
    old = before.graph
    new = after.graph
    if len(new.heads) != len(old.heads):
        raise MxdcError(
            "bad-graph", f"its result has {counted(len(new.heads), 'output')}, but the graph had {len(old.heads)}"
        )
    inputs = {node.name for node in old.variables}.difference(before.weights)
    if lacking := [node.name for node in new.arguments if node.name not in inputs and node.name not in after.weights]:
        raise MxdcError("bad-graph", f"its result reads {quoted(lacking)}, but the weights have no such array")

    def described(job: Job, head: int) -> str:
        return f"{shape_text(job.facts.shapes[head])} {job.facts.dtypes[head]} {job.facts.stypes[head]}"

    for name, was, head in zip(old.output_names, old.heads, new.heads, strict=True):
        if not _fits(before.facts, was, after.facts, head):
            maker = new.producers[head]
            message = (
                f"`{maker.name}` ({maker.op.spelling}) gives {described(after, head)}, but the output `{name}` was "
                f"{described(before, was)}"
            )
            raise MxdcError("bad-graph", message)


def _with_output_names(graph: Graph, names: Sequence[str]) -> Graph:
    """A file names an output after its node, so a node that now ends the graph takes the name of the one that did."""
    renamed: dict[int, str] = {}
    copies: dict[int, str] = {}
    for index, (head, name) in enumerate(zip(graph.heads, names, strict=True)):
        node = graph.producers[head]
        if graph.entry_name(head) != name and name.endswith("_output"):
            is_free = not (node.is_variable or node.op.subgraphs) and node.op.outputs[head - node.entry] == "output"
            if is_free and graph.heads.count(head) == 1:
                renamed[node.index] = name.removesuffix("_output")
            else:
                copies[index] = name.removesuffix("_output")
    builder = GraphBuilder(graph.dialect, graph.source)
    for node in graph.nodes:
        builder.add(node.op, renamed.get(node.index, node.name), node.inputs, node.origin)
    copy = make("_copy", 1, graph.dialect)
    heads = [
        builder.add(copy, copies[index], [head]).entry if index in copies else head
        for index, head in enumerate(graph.heads)
    ]
    return extract(builder.finish(heads, names))
