"""Small uses of operators, which tests/ops/test_registry.py checks in every way that holds for all of them.

Each file in tests/ops/examples has a list `EXAMPLES`. An operator that no example names fails the test.
"""

import runpy
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxdc.arrays import to_stype
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import CLASSIC, NUMPY
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.registry import create, make


class Values(NamedTuple):
    """Seeded random values from `low` up to `high`. Floats are distinct, so that no test meets a tie."""

    shape: tuple
    low: float = -1.5
    high: float = 1.5
    dtype: str = "float32"
    whole: bool = False

    def draw(self, rng):
        if self.whole or np.dtype(self.dtype).kind != "f":
            return np.asarray(rng.randint(int(self.low), int(self.high), self.shape, np.int64)).astype(self.dtype)
        count = int(np.prod(self.shape))
        spread = (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
        return (self.low + (self.high - self.low) * spread).reshape(self.shape).astype(self.dtype)


def uniform(shape, low, high):
    return Values(shape, low, high)


def positive(shape):
    return Values(shape, 0.5, 2.0)


def whole(shape, high, low=0, dtype="float32"):
    """Whole numbers from `low` up to, and without, `high`: indices, labels, lengths, masks."""
    return Values(shape, low, high, dtype, whole=True)


class Example(NamedTuple):
    """`Example("Convolution", [(2, 3, 5, 5), (4, 3, 3, 3), (4,)], {"kernel": (3, 3), "num_filter": 4})`.

    There is one item in `inputs` for each input of the operator: a shape (random float32), `Values`, or an array.
    Gradients are checked in float64, so every float32 input is widened for that test.
    """

    op_name: str
    inputs: list
    attrs: dict = {}
    numpy: bool = False  # the dialect of MXNet 2.0; names that start with `_np` have it anyway
    training: bool = False
    subgraphs: tuple = ()
    fixed: tuple = ()  # positions of float inputs whose gradient is not compared (it is zero by definition, say)
    symmetric: tuple = ()  # positions of symmetric matrices, which are perturbed symmetrically
    stypes: tuple = ()  # of the first inputs, for an operator that takes only sparse ones
    tolerance: float = 1e-5  # relative, of the gradient against central differences

    @property
    def dialect(self):
        return NUMPY if self.numpy or self.op_name.startswith("_np") else CLASSIC

    @property
    def label(self):
        return "-".join([self.op_name, *(f"{key}={value}".replace(" ", "") for key, value in self.attrs.items())])

    def op(self):
        text = {key: attribute_text(value) for key, value in self.attrs.items()}
        op = create(self.op_name, text, len(self.inputs), self.dialect, self.subgraphs)
        return op.in_mode(self.training, 0)

    def values(self):
        # Recordings rely on these values, and numpy promises to keep the stream of RandomState alone.
        rng = np.random.RandomState(zlib.crc32(self.label.encode()))
        described = [Values(item) if type(item) is tuple else item for item in self.inputs]
        values = [item.draw(rng) if isinstance(item, Values) else np.array(item) for item in described]
        return [*map(to_stype, values, self.stypes), *values[len(self.stypes) :]]

    def graph(self):
        """The operator on the variables x0, x1..., with its visible outputs as the heads."""
        builder, op = GraphBuilder(self.dialect), self.op()
        entries = [builder.add(make("null"), f"x{index}").entry for index in range(len(self.inputs))]
        return builder.finish(builder.add(op, "node", entries).outputs[: op.visible_outputs])


def all_examples(pattern="*"):
    files = sorted((Path(__file__).parents[1] / "ops" / "examples").glob(f"{pattern}.py"))
    return [example for file in files for example in runpy.run_path(str(file))["EXAMPLES"]]
