"""What inference knows about a graph."""

from __future__ import annotations

from typing import Final

from mxdc.arrays import DENSE, Spec
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape, is_known

VARIABLE: Final = "variable"
DENSE_KERNEL: Final = "fcompute"
SPARSE_KERNEL: Final = "fcompute_ex"
FALLBACK: Final = "fallback"


class Facts:
    """Side tables indexed by entry, and `dispatch` by node."""

    def __init__(self, shapes: list[Shape | None], dtypes: list[str], stypes: list[str], dispatch: list[str]) -> None:
        self.shapes = shapes
        self.dtypes = dtypes
        self.stypes = stypes
        self.dispatch = dispatch
        self.data_dependent: set[int] = set()  # entries whose shape is known only at run time

    def spec(self, entry: int) -> Spec | None:
        """Return the entry's spec, or None unless its whole shape is known."""
        shape = self.shapes[entry]
        return Spec(shape, self.dtypes[entry], self.stypes[entry]) if is_known(shape) else None

    def dense_bytes(self, entry: int) -> int | None:
        spec = self.spec(entry)
        return None if spec is None else spec.nbytes

    def is_late(self, entry: int) -> bool:
        """Whether the entry's size is found only at run time, so that no buffer can be planned for it."""
        return self.stypes[entry] != DENSE or not is_known(self.shapes[entry])

    def append_like(self, source: Facts, entry: int, stype: str | None = None) -> None:
        """Add an entry with the facts that `entry` has in `source`."""
        if entry in source.data_dependent:
            self.data_dependent.add(len(self.shapes))
        self.shapes.append(source.shapes[entry])
        self.dtypes.append(source.dtypes[entry])
        self.stypes.append(stype or source.stypes[entry])

    def of_first(self, graph: Graph) -> Facts:
        """Return the facts of `graph`, taken from those of a larger graph that starts with it."""
        count = graph.entry_count
        facts = Facts(self.shapes[:count], self.dtypes[:count], self.stypes[:count], self.dispatch[: len(graph.nodes)])
        facts.data_dependent = {entry for entry in self.data_dependent if entry < count}
        return facts

    def copy(self) -> Facts:
        facts = Facts(self.shapes.copy(), self.dtypes.copy(), self.stypes.copy(), self.dispatch.copy())
        facts.data_dependent = self.data_dependent.copy()
        return facts
