"""Running the recorded operators of a block that is not hybridized as one graph, once their structure repeats.

The script's Python runs as always, and the tape gets a step for each operator. Only the computing is put off, until
the block returns. The steps keep values of their own, which stay pending, so the tape can do without the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any
from weakref import ref

import numpy as np

from mxdc.arrays import DENSE, Array, Spec
from mxdc.diagnostics import MxdcError
from mxdc.frontend.engine.fused_run import FusedRun
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structures import Outline, structure_for
from mxdc.frontend.engine.tape import Link, OperatorStep, run_op, wants_gradient
from mxdc.frontend.engine.tensor import BaseArray, SharedMemory
from mxdc.frontend.engine.values import Contents, Pending
from mxdc.gc_pause import without_gc
from mxdc.inference.infer import infer_call
from mxdc.ir.facts import DENSE_KERNEL
from mxdc.ir.shapes import is_known
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.nn.dropout import Dropout

_LEAST_STEPS = 3
_MOST_STEPS = 20_000


@lru_cache(maxsize=8192)
def _output_specs(op: Op, *inputs: Spec) -> list[Spec] | None:
    """Return None unless the call is an ordinary one, which a graph treats exactly as the tape does."""
    if not op.is_built_in or op.subgraphs or op.makes_sparse or op.gradient_kind == "loss" or not op.has_gradient:
        return None
    if (op.random and not isinstance(op, Dropout)) or any(x.stype != DENSE or x.dtype == "float16" for x in inputs):
        return None
    shapes, dtypes, _, mode = infer_call(op, inputs)
    if mode != DENSE_KERNEL or not all(map(is_known, shapes)) or not {"float32", "float64"}.issuperset(dtypes):
        return None
    return [Spec(shape or (), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]


class Segment:
    """The steps that one call of an outermost block has put off. `owner` is that block."""

    def __init__(self, owner: object) -> None:
        self._owner = owner
        self._training = False
        # By computation: its step, and the memory of the arrays that it gave, for as long as the script holds them.
        self._steps: dict[Pending, tuple[OperatorStep, list[ref[SharedMemory]]]] = {}
        self._members: set[object] = set()  # the same steps

    def defer(self, op: Op, inputs: Sequence[BaseArray], key: tuple[int, ...]) -> list[Contents] | None:
        """Return the pending results of a recorded call, to be followed by `add`, or None if it cannot join."""
        specs = _output_specs(op, *[array._spec for array in inputs])
        if specs is None:
            return None
        if (
            self._training != session.training
            or len(self._steps) >= _MOST_STEPS
            or not all(map(self._is_plain, inputs))
        ):
            self.flush()
            self._training = session.training
        pending = Pending([array._snapshot() for array in inputs], partial(run_op, op, key=key), op.spelling)
        return [Contents.of_spec(pending, index, spec) for index, spec in enumerate(specs)]

    def add(self, step: OperatorStep, outputs: Sequence[BaseArray]) -> None:
        pending = step.outputs[0].source
        assert pending is not None
        self._steps[pending] = step, [ref(array._cell) for array in outputs]
        self._members.add(step)

    def _is_plain(self, array: BaseArray) -> bool:
        """Tell whether the value and the history agree on coming from here, which they do not after `detach`."""
        value = array._cell.value
        link = array._link
        if link is not None and link[0] in self._members:
            outputs = link[0].outputs  # type: ignore[union-attr]
            return array._window is None and bool(outputs) and outputs[link[1]] is value
        return value.source not in self._steps

    def before_reading(self, arrays: Sequence[BaseArray]) -> None:
        """Call this before something other than a step of the segment takes these arrays."""
        if any(array._cell.value.source in self._steps for array in arrays):
            self.flush()

    def flush(self) -> None:
        steps = self._steps
        self._steps = {}
        self._members = set()
        if len(steps) >= _LEAST_STEPS and _ran_as_graph(self._owner, self._training, steps):
            return
        for pending in steps:
            if session.catalogue is None:  # a traced script computes nothing until it must
                pending.attempt()
            if pending.compute is not None:
                session.backlog.add(pending, ())


def _mask(step: OperatorStep) -> Array:
    """Draw a dropout's factors as the step itself would, so that the graph and the tape agree on them."""
    spec = step.inputs[0].spec
    return run_op(step.op, [np.ones(spec.shape, spec.dtype)], step.key)[0]


def _ran_as_graph(
    owner: object, training: bool, steps: dict[Pending, tuple[OperatorStep, list[ref[SharedMemory]]]]
) -> bool:
    """Give the arrays that the script still holds their values from a graph, if there is one for this structure."""
    members = [(step, cells) for pending, (step, cells) in steps.items() if pending.compute is not None]
    places: dict[object, int] = {}  # results count up from 0, and what comes from outside down from -1
    outside: list[tuple[Contents | OperatorStep, Link | None]] = []  # a step stands for its dropout mask
    variables: list[tuple[Spec, bool]] = []
    nodes = []
    heads: dict[int, tuple[OperatorStep, int, SharedMemory]] = {}
    count = 0
    for step, cells in members:
        if step.freed:
            return False
        inputs = []
        for value, parent in zip(step.inputs, step.parents, strict=True):
            place = places.get(value)
            if place is None and (place := places.get((value, parent))) is None:
                outside.append((value, parent))
                variables.append((value.spec, wants_gradient(parent)))
                place = places[value, parent] = -len(outside)
            inputs.append(place)
        op = step.op
        if op.random and not op.view:
            outside.append((step, None))
            variables.append((step.inputs[0].spec, False))
            inputs.append(-len(outside))
            op = make("elemwise_mul", 2, op.dialect)
        nodes.append((op, *inputs))
        for index, reference in enumerate(cells):
            if (cell := reference()) is not None and cell.value is step.outputs[index]:
                heads[count + index] = step, index, cell
        for value in step.outputs:
            places[value] = count
            count += 1
    structure = structure_for(owner, Outline(training, tuple(variables), tuple(nodes), tuple(heads)))
    if structure is None:
        return False
    for source, _ in outside:
        if isinstance(source, Contents) and source.source is not None:
            source.source.attempt()
            if source.is_pending:  # it failed, which is for the reader of its result to learn
                return False
    with np.errstate(all="ignore"):
        values = [source if isinstance(source, Contents) else Contents(_mask(source)) for source, _ in outside]
    run = FusedRun(structure, values, [parent for _, parent in outside], [head[:2] for head in heads.values()])
    try:
        outputs = run.forward()
    except MxdcError:  # the steps will fail one by one, in their own words
        structure.is_worthwhile = False
        return False
    for (_, _, cell), output in zip(heads.values(), outputs, strict=True):
        cell.value = Contents(output, shared=True)
    for step, _ in members:
        step.shortcut = run
    return True


@without_gc  # a tape is many new objects and no garbage, and looking through it took a quarter of the time
def in_segment(owner: object, call: Callable[[], Any]) -> Any:
    """Make a recorded call of the outermost block `owner`."""
    segment = Segment(owner)
    with session.using(segment=segment):
        result = call()
    segment.flush()
    return result
