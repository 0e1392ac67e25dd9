"""Where each matrix and bias lies in the fused RNN operator's flat vector."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from mxdc.ir.shapes import Shape

# The suffix that each gate adds to a name, in the order of the gates' rows.
GATES = {"rnn_relu": [""], "rnn_tanh": [""], "lstm": ["_i", "_f", "_c", "_o"], "gru": ["_r", "_z", "_o"]}


class FlatLayout(NamedTuple):
    mode: str
    hidden_size: int
    layers: int
    directions: int
    projection_size: int | None = None

    def parts(self, input_size: int) -> Iterator[tuple[str, Shape]]:
        """Names such as `l0_i2h_weight`, and shapes, in order."""
        rows = len(GATES[self.mode]) * self.hidden_size
        width = self.projection_size or self.hidden_size
        weights = ("i2h_weight", "h2h_weight", "h2r_weight")[: 3 if self.projection_size else 2]
        for kinds in (weights, ("i2h_bias", "h2h_bias")):
            for layer in range(self.layers):
                shapes = {
                    "i2h_weight": (rows, width * self.directions if layer else input_size),
                    "h2h_weight": (rows, width),
                    "h2r_weight": (width, self.hidden_size),
                }
                for direction in "lr"[: self.directions]:
                    for kind in kinds:
                        yield f"{direction}{layer}_{kind}", shapes.get(kind, (rows,))

    def size(self, input_size: int) -> int:
        return sum(prod(shape) for _, shape in self.parts(input_size))

    def by_gate(self, size: int) -> Iterator[tuple[str, Shape]]:
        """The parts of a vector of this size, cut further: `l0_i2h_f_weight`."""
        input_size = (size - self.size(0)) // (self.size(1) - self.size(0))
        for name, shape in self.parts(input_size):
            for gate in GATES[self.mode]:
                yield with_gate(name, gate), (self.hidden_size, *shape[1:])


def with_gate(name: str, gate: str) -> str:
    stem, _, kind = name.rpartition("_")
    return f"{stem}{gate}_{kind}"
