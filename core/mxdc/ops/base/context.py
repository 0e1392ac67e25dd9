"""What a kernel or a gradient body is handed at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from mxdc.arrays import Array, Spec

if TYPE_CHECKING:
    from numpy.random import Generator

    from mxdc.ir.graph import Graph
    from mxdc.ops.base.op import Op


class Context(Protocol):
    """The executor's services. Operators get them as an argument, and never import the runtime."""

    stays_bound: bool  # whether a bound call will be made many times

    def rng(self, stream: int) -> Generator:
        """Return a generator that depends only on the seed, the call and `stream`, so backward can draw again."""

    def child(self, *key: int) -> Context:
        """A context with random streams of its own, for a subgraph or one step of a loop."""

    def looping(self) -> Context:
        """Return a context for a loop, with the same streams. While it lives, repeated graphs keep their buffers."""

    def scratch(self, *specs: Spec) -> list[Array]:
        """Workspace for one bound call, shared with all other calls: nothing in it survives between them."""

    def run(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        """The graph's heads, given its arguments."""

    def gradients(
        self, graph: Graph, inputs: Sequence[Array], head_grads: Sequence[Array | None], wanted: Sequence[bool]
    ) -> list[Array | None]:
        """Run the graph forward and backward; a gradient for each wanted argument."""


class Given:
    """The arguments of a gradient body. A forward value that the operator does not `keep` is an `Unread`."""

    __slots__ = ("arriving", "context", "dys", "inputs", "outputs", "wanted")

    def __init__(
        self,
        dys: Sequence[Array],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        wanted: Sequence[bool],
        context: Context,
        arriving: Sequence[bool] | None = None,
    ) -> None:
        self.dys = dys  # one for each visible output; zeros where no gradient arrives
        self.inputs = inputs
        self.outputs = outputs
        self.wanted = wanted  # by input; the body may return None for the others
        self.context = context
        self.arriving = arriving or [True] * len(dys)

    def arrived(self) -> list[Array | None]:
        """`dys`, with None where no gradient arrives."""
        return [dy if arrives else None for dy, arrives in zip(self.dys, self.arriving, strict=True)]

    @property
    def dy(self) -> Array:
        return self.dys[0]

    @property
    def x(self) -> Array:
        return self.inputs[0]

    @property
    def y(self) -> Array:
        return self.outputs[0]


def invoke(op: Op, *inputs: Array) -> Array:
    """Apply an operator inside a gradient body, as one differentiable step rather than as numpy calls."""
    for value in inputs:
        if hasattr(value, "record"):  # a traced value: the body is being turned into nodes
            return value.record(op, inputs)
    return op.compute(*inputs)
