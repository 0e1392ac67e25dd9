"""An operator that MXNet does not have, with its gradient."""

import numpy as np

from mxdc import Given, Op, ShapeScope, attr


class Swish(Op, name="Swish"):
    """x * sigmoid(beta * x)"""

    beta: float = attr(1.0, min=0)

    keeps = ["data"]

    def infer_shape(self, s: ShapeScope) -> None:
        s.same()

    def compute(self, data: np.ndarray) -> np.ndarray:
        output: np.ndarray = data / (1 + np.exp(-self.beta * data))
        return output

    def gradient(self, g: Given) -> np.ndarray:
        gate = 1 / (1 + np.exp(-self.beta * g.x))
        dx: np.ndarray = g.dy * gate * (1 + self.beta * g.x * (1 - gate))
        return dx
