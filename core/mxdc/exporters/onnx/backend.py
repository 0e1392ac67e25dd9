"""The backend `onnxruntime`: it groups the nodes that export, and a prediction runs each group as an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError, counted, note, quoted
from mxdc.exporters.onnx.installed import require_onnx
from mxdc.ir.graph import Graph
from mxdc.ops.graphs.call import ENGINE_KEY, ONNXRUNTIME, PROVIDERS_KEY, provider_names
from mxdc.passes.backends.editable_node import EditableNode
from mxdc.passes.backends.engines import Session
from mxdc.passes.backends.extending import Group, Partitioner, run_partitioner
from mxdc.passes.backends.job import Job

_MOST_REASONS = 4  # in the note


class _Exportable(Partitioner):
    def __init__(self, verdicts: Iterator[bool], providers: Sequence[str]) -> None:
        self._verdicts = verdicts  # one for each operator, in the graph's order, since names may repeat
        self._providers = providers

    def select(self, node: EditableNode) -> bool:
        return next(self._verdicts)

    def review(self, group: Group) -> bool:
        group.attrs[ENGINE_KEY] = ONNXRUNTIME
        if self._providers:
            group.attrs[PROVIDERS_KEY] = ",".join(self._providers)
        return True


def _require(providers: Sequence[str]) -> None:
    require_onnx(f"the backend `{ONNXRUNTIME}`", "onnx", "onnxruntime")
    import onnxruntime

    available = onnxruntime.get_available_providers()
    if missing := [name for name in providers if name not in available]:
        raise MxdcError(
            "usage",
            f"this onnxruntime has no execution provider {quoted(missing)}",
            help=f"it has {quoted(available)}; for CUDA, install onnxruntime-gpu in its place",
        )


def partition(job: Job) -> Job:
    providers = provider_names(job.options.get("providers", ""))
    _require(providers)
    from mxdc.exporters.onnx.selection import refusals

    refused = refusals(job)
    if refused:
        by_reason: dict[str, list[str]] = {}
        for node, reason in refused.items():
            by_reason.setdefault(reason, []).append(node.name)
        reasons = [f"{quoted(names, 2)} ({reason})" for reason, names in by_reason.items()]
        if len(reasons) > _MOST_REASONS:
            reasons[_MOST_REASONS:] = ["and others"]
        total = counted(len(job.graph.nodes) - len(job.graph.variables), "node")
        note("stays-on-numpy", f"numpy keeps {len(refused):,} of {total} from onnxruntime: {'; '.join(reasons)}")
    verdicts = (node not in refused for node in job.graph.depth_first(job.graph.heads) if not node.is_variable)
    return run_partitioner(_Exportable(verdicts, providers), ONNXRUNTIME, job)


def open_session(body: Graph, inputs: Sequence[Array], providers: Sequence[str], threads: int) -> Session:
    _require(providers)
    from mxdc.exporters.onnx.session import OnnxSession

    return OnnxSession(body, inputs, providers, threads)
