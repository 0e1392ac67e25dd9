"""The pieces that repairs are made of."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.ir.builder import Rewriter
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make


class RepairBuilder(Rewriter):
    """A rewriter whose new nodes are named after `beside`, the old node that is being repaired."""

    def __init__(self, old: Graph) -> None:
        super().__init__(old)
        self.taken = {node.name for node in old.nodes}
        self.beside: Node = old.nodes[0]

    def free_name(self, wanted: str) -> str:
        name = wanted
        count = 1
        while name in self.taken:
            count += 1
            name = f"{wanted}{count}"
        self.taken.add(name)
        return name

    def apply(self, op: Op, *inputs: int) -> Node:
        name = self.free_name(f"{self.beside.name}_{op.name.removeprefix('_npi_').strip('_').lower()}")
        return self.add(op, name, inputs, self.beside.origin)

    def emit(self, name: str, /, *inputs: int, **attributes: object) -> int:
        return self.apply(make(name, len(inputs), self.dialect, **attributes), *inputs).entry

    def copied(self, entry: int) -> int:
        """Return a copy of `entry`, whose backward node honours every req and gives `entry` a gradient of its own."""
        return self.emit("_copy", entry)

    def blocked(self, entry: int) -> int:
        return self.emit("BlockGrad", entry)

    def tied(self, entry: int, dtype: str, others: Sequence[tuple[int, str]]) -> int:
        """Return the value of `entry`, wired so that `others` (given with their dtypes) receive a zero gradient.

        One value of each is appended and cut off again. Multiplying them by zero would let an infinity through.
        """
        pieces = [self.emit("Reshape", entry, shape=(-1,))]
        for other, other_dtype in others:
            piece = self.emit("slice_axis", self.emit("Reshape", other, shape=(-1,)), axis=0, begin=0, end=1)
            pieces.append(piece if other_dtype == dtype else self.emit("Cast", piece, dtype=dtype))
        joined = self.emit("Concat", *pieces, dim=0, num_args=len(pieces))
        value = self.emit("reshape_like", self.emit("slice_axis", joined, axis=0, begin=0, end=-len(others)), entry)
        # Through this sum, MXNet can still infer the shape of `entry` from its readers.
        return self.emit("elemwise_add", value, self.emit("zeros_like", entry))
