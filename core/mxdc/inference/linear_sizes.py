"""Which sizes follow from one dynamic size `n`, for every `n` that the graph accepts.

The operators' own shape rules are run on `factor * n + offset` in place of a number. Where a rule's comparison depends
on `n`, the range of `n` is split and the rule is run on each part. A size is kept only if all parts agree on it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partialmethod
from typing import Any, NamedTuple, TypeAlias

from mxdc.inference.solver import Failure, Rules
from mxdc.inference.solving import SHAPES
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError
from mxdc.ops.common.axes import with_size

Place: TypeAlias = tuple[int, int]  # an entry and an axis
Shapes: TypeAlias = tuple[tuple[Any, ...] | None, ...]  # of a node's inputs and outputs; a size may be `LinearSize`

_EVERY_SIZE = range(1, 1 << 31)
_MOST_PARTS = 200


class LinearSize(NamedTuple):
    factor: int
    offset: int = 0

    def at(self, n: int) -> int:
        return self.factor * n + self.offset


class _Split(Exception):
    """The answer may change between `point - 1` and `point`."""

    def __init__(self, point: int) -> None:
        self.point = point


def _size(factor: int, offset: int, part: range) -> Any:
    formula = LinearSize(factor, offset)
    if factor == 0 or len(part) == 1:
        return formula.at(part[0])
    return _SizeSymbol(formula, part)


def _formula(size: Any) -> LinearSize:
    if isinstance(size, _SizeSymbol):
        return size.formula
    return LinearSize(0, operator.index(size))


class _SizeSymbol:
    """A size for all `n` in `part`. Arithmetic that leaves the linear form gives `UNKNOWN`."""

    def __init__(self, formula: LinearSize, part: range) -> None:
        self.formula = formula
        self.part = part

    def __add__(self, other: Any) -> Any:
        if other is UNKNOWN:
            return UNKNOWN
        factor, offset = _formula(other)
        return _size(self.formula.factor + factor, self.formula.offset + offset, self.part)

    def __mul__(self, other: Any) -> Any:
        if other is UNKNOWN or isinstance(other, _SizeSymbol):
            return UNKNOWN
        times = operator.index(other)
        return _size(self.formula.factor * times, self.formula.offset * times, self.part)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        if other is UNKNOWN:
            return UNKNOWN
        factor, offset = self.formula
        if isinstance(other, _SizeSymbol):
            times = factor // other.formula.factor
            return times if _formula(other * times) == self.formula else UNKNOWN
        if factor % other:
            return UNKNOWN
        return _size(factor // other, offset // other, self.part)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def _compare(self, test: Callable[[int, int], bool], other: Any) -> bool:
        if other is UNKNOWN:
            return False
        if not isinstance(other, int | _SizeSymbol):
            return NotImplemented  # type: ignore[no-any-return]
        difference = _formula(self - other)
        if difference.factor:
            root = -difference.offset // difference.factor
            for point in (root, root + 1):
                if point in self.part[1:]:
                    raise _Split(point)
        return test(difference.at(self.part[0]), 0)

    __eq__ = partialmethod(_compare, operator.eq)
    __ne__ = partialmethod(_compare, operator.ne)
    __lt__ = partialmethod(_compare, operator.lt)
    __le__ = partialmethod(_compare, operator.le)
    __gt__ = partialmethod(_compare, operator.gt)
    __ge__ = partialmethod(_compare, operator.ge)

    def __bool__(self) -> bool:
        return self._compare(operator.ne, 0)

    def __hash__(self) -> int:
        return 0  # so that a set compares its symbols


def _run_rule(op: Op, shapes: Shapes, part: range) -> list[Any]:
    facts: list[Any] = list(shapes)
    for position, shape in enumerate(shapes):
        if shape is not None:
            facts[position] = tuple(_size(*size, part) if isinstance(size, LinearSize) else size for size in shape)
    for position, shape in Rules[Shape](SHAPES).derive(op, facts):
        facts[position] = shape
    return facts


def _outcomes(op: Op, shapes: Shapes) -> dict[range, list[Any]]:
    """Return the rule's result on each range of sizes that it accepts, or nothing if it cannot be followed."""
    outcomes = {}
    waiting = [_EVERY_SIZE]
    for _ in range(_MOST_PARTS):
        part = waiting.pop()
        try:
            outcomes[part] = _run_rule(op, shapes, part)
        except _Split as split:
            waiting += [range(part.start, split.point), range(split.point, part.stop)]
        except (OpError, Failure):
            pass  # the graph does not run at these sizes
        except (TypeError, AttributeError, ArithmeticError, IndexError, ValueError):
            return {}  # the rule needs a real number
        if not waiting:
            return outcomes
    return {}


def _agreed(sizes: dict[range, Any]) -> LinearSize | None:
    """The formula that gives the size on every part."""
    formula = next((size.formula for size in sizes.values() if isinstance(size, _SizeSymbol)), None)
    if formula is None:
        return None
    for part, size in sizes.items():
        if size is UNKNOWN or _formula(size) != _formula(_size(*formula, part)):
            return None
    return formula


@lru_cache(maxsize=4096)
def _proven(op: Op, shapes: Shapes) -> list[tuple[int, int, LinearSize]]:
    """What the operator's rule adds, as (position, axis, formula)."""
    outcomes = _outcomes(op, shapes)
    found = []
    for position, shape in enumerate(shapes):
        for axis, size in enumerate(shape or ()):
            if size is not UNKNOWN:
                continue
            if formula := _agreed({part: facts[position][axis] for part, facts in outcomes.items()}):
                found.append((position, axis, formula))
    return found


def sizes_following(graph: Graph, shapes: Sequence[Shape | None], origin: Place) -> dict[Place, LinearSize]:
    """The unknown sizes among `shapes` that are proven to follow from the one at `origin`, before it or after."""
    table: list[Any] = list(shapes)
    found: dict[Place, LinearSize] = {}
    waiting: set[int] = set()

    def learn(entry: int, axis: int, formula: Any) -> None:
        if (entry, axis) not in found:
            found[entry, axis] = formula
            table[entry] = with_size(table[entry], axis, formula)
            waiting.update(node.index for node in (graph.producers[entry], *graph.readers[entry]))

    learn(*origin, LinearSize(1))
    while waiting:
        node = graph.nodes[waiting.pop()]
        if node.is_variable:
            continue
        entries = (*node.inputs, *node.outputs)
        for position, axis, formula in _proven(node.op, tuple(table[entry] for entry in entries)):
            learn(entries[position], axis, formula)
    return found
