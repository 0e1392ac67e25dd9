"""The services that operators get while they run: random streams, workspace and subgraph execution."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from mxdc.arrays import Array, Spec, spec_of, stype_of
from mxdc.inference.facts import infer_from_specs
from mxdc.ir.graph import Graph
from mxdc.lazy import np
from mxdc.ops.op import BoundCall
from mxdc.planning.arena import CACHE_LINE
from mxdc.planning.plan import WRITE, Plan, PlanOptions
from mxdc.planning.planner import make_plan
from mxdc.runtime.threads import run_together

if TYPE_CHECKING:
    from numpy.random import Generator

    from mxdc.runtime.executor import Executor


def aligned_bytes(size: int) -> Array:
    block = np.empty(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start : start + size]


def view_of(block: Array, offset: int, spec: Spec) -> Array:
    return np.ndarray(spec.shape, spec.dtype, block, offset if spec.size else 0)


def aligned_empty(spec: Spec) -> Array:
    """Wide vector loads are much slower across cache lines, which matters only to large arrays."""
    size = spec.nbytes
    return np.empty(spec.shape, spec.dtype) if size < 1 << 16 else view_of(aligned_bytes(size), 0, spec)


class Workspace:
    """One block that all kernels borrow. A call that was bound before it grew keeps the smaller block."""

    def __init__(self) -> None:
        self.block: Array = None
        self.size = 0  # the most that a kernel has asked for
        self.reserve = 0  # address space to set aside at once; pages that are never touched cost nothing
        self.outgrown = 0  # how many blocks were too small

    def take(self, specs: Sequence[Spec]) -> list[Array]:
        offsets = [0]
        for spec in specs:
            offsets.append(offsets[-1] - (-spec.nbytes // CACHE_LINE) * CACHE_LINE)
        self._fit(offsets[-1])
        return [view_of(self.block, offset, spec) for offset, spec in zip(offsets, specs, strict=False)]

    def at(self, offset: int, spec: Spec) -> Array:
        self._fit(offset + spec.nbytes)
        return view_of(self.block, offset, spec)

    def poison(self, byte: int) -> None:
        if self.block is not None:
            self.block[: self.size] = byte

    def _fit(self, size: int) -> None:
        self.size = max(self.size, size)
        if self.block is None or size > self.block.size:
            self.outgrown += self.block is not None
            self.block = aligned_bytes(max(2 * size, self.reserve))


class RunContext:
    def __init__(self, key: tuple[int, ...] = (0,), parent: RunContext | None = None) -> None:
        self.key = key  # the seed, then whatever tells this call from others
        self.workspace: Workspace = parent.workspace if parent else Workspace()
        self.plans: dict[tuple[object, ...], Plan] = parent.plans if parent else {}
        self.threads = 1  # that a tuned kernel may share its work among

    def rng(self, stream: int) -> Generator:
        return np.random.default_rng([len(self.key), *self.key, stream])

    def child(self, *key: int) -> RunContext:
        return RunContext((*self.key, *key), self)

    def scratch(self, *specs: Spec) -> list[Array]:
        return self.workspace.take(specs)

    def scratch_at(self, offset: int, spec: Spec) -> Array:
        return self.workspace.at(offset, spec)

    def together(self, calls: Sequence[BoundCall]) -> BoundCall:
        return partial(run_together, calls, self.threads)

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        return self._forward(graph, inputs, None, None)[1]

    def gradients(
        self, graph: Graph, inputs: Sequence[Array], head_grads: Sequence[Array | None], wanted: Sequence[bool]
    ) -> list[Array | None]:
        entries = tuple(node.entry for node, is_wanted in zip(graph.arguments, wanted, strict=True) if is_wanted)
        head_stypes = tuple(None if grad is None else stype_of(grad) for grad in head_grads)
        found = self._forward(graph, inputs, entries, head_stypes)[0].backward(head_grads)
        return [found.get(node.entry) for node in graph.arguments]

    def _forward(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        wanted: tuple[int, ...] | None,
        head_stypes: tuple[str | None, ...] | None,
    ) -> tuple[Executor, list[Array]]:
        from mxdc.runtime.executor import DynamicExecutor
        from mxdc.runtime.program import program_for

        values = {node.entry: value for node, value in zip(graph.arguments, inputs, strict=True)}
        specs = {entry: spec_of(value) for entry, value in values.items()}
        key = (graph, wanted, head_stypes, *specs.values())
        if key not in self.plans:
            reqs = None if wanted is None else dict.fromkeys(wanted, WRITE)
            training = any(op.training for op in graph.ops)  # the enclosing operator has set its graphs' mode
            options = PlanOptions(training=training, reqs=reqs, head_stypes=head_stypes)
            self.plans[key] = program_for(make_plan(graph, infer_from_specs(graph, specs), options)).plan
        executor = DynamicExecutor(self.plans[key], self)
        return executor, executor.forward(values)
