"""One run of a segment's graph, which the backward sweep takes in place of the segment's steps."""

from __future__ import annotations

from collections.abc import Collection, MutableMapping, Sequence
from functools import partial
from weakref import ref

import numpy as np

from mxdc.arrays import Array, own_copy, to_dense
from mxdc.frontend.engine.structures import Structure
from mxdc.frontend.engine.tape import Link, Shortcut, Step
from mxdc.frontend.engine.values import Contents
from mxdc.runtime.cached_op import CachedOp, Run


class FusedRun(Shortcut):
    """`values` and `parents` are by variable. The steps hold this, so it holds them only weakly."""

    def __init__(
        self,
        structure: Structure,
        values: Sequence[Contents],
        parents: Sequence[Link | None],
        heads: Sequence[tuple[Step, int]],
    ) -> None:
        self._structure = structure
        self._values = values
        self._parents = parents
        self._heads = [(ref(step), index) for step, index in heads]
        self._arriving = structure.arriving
        self._run: Run | None = None
        self._new_states: dict[Contents, Array] = {}  # by the old state

    def __del__(self) -> None:
        self._release()

    def _release(self) -> None:
        if self._run is not None:
            self._run.release()
        self._run = None

    def forward(self) -> list[Array]:
        variant = self._structure.variant(self._arriving)
        with self._structure.buffers.lend(variant, partial(CachedOp, variant.graph, variant.options)) as op:
            run = self._run = op.forward({entry: value.get() for entry, value in enumerate(self._values)})
        self._new_states = {self._values[entry]: np.array(state) for entry, state in run.new_states.items()}
        return list(map(own_copy, run.outputs))

    def pull(self, sums: MutableMapping[Link, Array], targets: Collection[Link]) -> list[tuple[Link, Array]]:
        structure = self._structure
        unplanned = (link for entry, link in enumerate(self._parents) if not structure.outline.variables[entry][1])
        if not self._values or any(link in targets for link in unplanned):
            self.forgo()
            return []
        dys = [None if (step := reference()) is None else sums.pop((step, i), None) for reference, i in self._heads]
        arriving = tuple(dy is not None for dy in dys)
        if not any(arriving):
            return []
        if self._run is None or arriving != self._arriving:  # the graph was retained, or planned for other heads
            self._release()
            self._arriving = structure.arriving = arriving
            self.forward()
        assert self._run is not None
        found = self._run.backward([None if dy is None else to_dense(dy) for dy in dys])
        terms = [(link, own_copy(value)) for entry, value in found.items() if (link := self._parents[entry])]
        self._release()
        return terms

    def new_state(self, old: Contents) -> Array | None:
        return self._new_states.get(old)

    def forgo(self) -> None:
        self._structure.is_worthwhile = False
        self._release()

    def free(self) -> None:
        self._release()
        self._values = self._parents = ()
