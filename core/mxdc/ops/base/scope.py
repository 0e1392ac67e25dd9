"""What an operator's shape, dtype or storage rule sees, and the errors that operators raise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeVar

from mxdc import limits
from mxdc.ir.shapes import UNKNOWN, Shape, merge_shapes, shape_text

if TYPE_CHECKING:
    from mxdc.arrays import Spec
    from mxdc.ir.graph import Graph

Fact = TypeVar("Fact")
# The storage type of each argument's gradient, from a graph, its arguments and its heads' gradients (None for none).
GradientStypes: TypeAlias = "Callable[[Graph, Sequence[Spec], Sequence[str | None]], list[str]]"


class OpError(Exception):
    """An operator cannot accept its attributes or inputs. Whoever knows the node adds its name and place."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.help = help


class BadIndex(OpError, IndexError):
    """Scripts catch this error and `BadValue` by Python's own exception classes."""


class BadValue(OpError, ValueError):
    pass


class Conflict(OpError):
    """A rule needs an input or output to be something other than what it is known to be."""

    def __init__(self, is_input: bool, index: int, have: object, want: object) -> None:
        super().__init__(f"{'input' if is_input else 'output'} {index} is {have}, but must be {want}")
        self.is_input = is_input
        self.index = index
        self.have = have
        self.want = want


class Inner(Protocol[Fact]):
    """The inference that an operator with subgraphs may ask for, in the pass that is running."""

    def solve(
        self, graph: Graph, inputs: Sequence[Fact | None], outputs: Sequence[Fact | None]
    ) -> tuple[list[Fact | None], list[Fact | None]]:
        """Infer the graph's arguments and heads from what is known of them."""


class Scope(Generic[Fact]):
    """The facts around one node. Read `inputs` and `outputs` (None is unknown); narrow them with the methods.

    A rule must be a pure function of these and its operator, since results are cached.
    """

    __slots__ = ("inner", "inputs", "outputs")

    def __init__(self, inputs: list[Fact | None], outputs: list[Fact | None], inner: Inner[Fact]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.inner = inner

    def input(self, index: int, fact: Fact | None) -> Fact | None:
        """Require `fact` of an input, and return all that is now known of it."""
        self.inputs[index] = merged = self._merge(True, index, self.inputs[index], fact)
        return merged

    def output(self, fact: Fact | None, index: int = 0) -> Fact | None:
        self.outputs[index] = merged = self._merge(False, index, self.outputs[index], fact)
        return merged

    def same(self, inputs: Sequence[int] | None = None, outputs: Sequence[int] | None = None) -> Fact | None:
        """Require these inputs and outputs (by default all) to be equal, and return what they are."""
        inputs = range(len(self.inputs)) if inputs is None else inputs
        outputs = range(len(self.outputs)) if outputs is None else outputs
        facts = {*map(self.inputs.__getitem__, inputs), *map(self.outputs.__getitem__, outputs)} - {None}
        if len(facts) == 1:  # nearly always, and then there is nothing to merge
            (only,) = facts
            for index in inputs:
                self.inputs[index] = only
            for index in outputs:
                self.output(only, index)
            return only
        fact = None
        for _ in range(2):  # the second round propagates what the later ones said
            for index in inputs:
                fact = self.input(index, fact)
            for index in outputs:
                fact = self.output(fact, index)
        return fact

    def _merge(self, is_input: bool, index: int, have: Fact | None, want: Fact | None) -> Fact | None:
        if have is not None and want is not None and have != want:
            raise Conflict(is_input, index, have, want)
        return want if have is None else have


class ShapeScope(Scope[Shape]):
    __slots__ = ()

    def rank(self, index: int, rank: int) -> Shape:
        """Require an input to have `rank` dimensions, and return its shape."""
        shape = self.input(index, (UNKNOWN,) * rank)
        assert shape is not None
        return shape

    def _merge(self, is_input: bool, index: int, have: Shape | None, want: Shape | None) -> Shape | None:
        if want is None or want == have:
            return have
        want = tuple(want)
        slot = f"input {index}" if is_input else f"output {index}"
        if slot == "output 0":
            slot = "its output"
        if any(size < 0 for size in want):
            raise OpError(f"{slot} would have the negative shape {shape_text(want)}")
        if len(want) > limits.RANK:
            raise OpError(f"{slot} would have {len(want)} dimensions; the limit is {limits.RANK}")
        if prod(want) >= 1 << 63:
            raise OpError(f"{slot} would have the shape {shape_text(want)}, past the limit of 2^63 values")
        merged = want if have is None else merge_shapes(have, want)
        if merged is None:
            raise Conflict(is_input, index, have, want)
        return merged


class StorageScope(Scope[str]):
    """An output that is already set is the type the user asked for; a rule may offer it, or state its own."""

    __slots__ = ("gradient_stypes", "native")
    gradient_stypes: GradientStypes  # only while a backward node is inferred

    def output(self, fact: str | None, index: int = 0) -> str | None:
        self.native = True
        return super().output(fact, index)
