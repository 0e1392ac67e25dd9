"""Shapes whose dimensions may be unknown. A shape of unknown rank is `None`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Final, TypeAlias, TypeGuard

Shape: TypeAlias = tuple[int, ...]


class _UnknownDimension(int):
    """Absorbs arithmetic, like NaN, so one formula serves known and unknown sizes.

    Every comparison with a number is false, `!=` too: `if a != b` reads "if they are known to differ".
    With a float, put the dimension first (`size * 0.5`), since the float's own operator would win.
    """

    def _absorb(self, *_: object) -> Any:
        return self

    def _never(self, _: object) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = __pow__ = _absorb
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _absorb
    __ceil__ = __floor__ = __trunc__ = __round__ = _absorb
    __lt__ = __le__ = __gt__ = __ge__ = __ne__ = _never
    __hash__ = int.__hash__

    def __eq__(self, other: object) -> bool:
        return other is self

    def __repr__(self) -> str:
        return "?"

    def __format__(self, _: str) -> str:
        return "?"


# Its hidden value is very negative, so a formula that loses track of it is caught as a negative size.
UNKNOWN: Final[int] = _UnknownDimension(-(1 << 40))


def is_known(shape: Shape | None) -> TypeGuard[Shape]:
    return shape is not None and UNKNOWN not in shape


def from_optional(dimensions: Iterable[int | None]) -> Shape:
    return tuple(UNKNOWN if size is None else int(size) for size in dimensions)


def to_optional(shape: Shape | None) -> tuple[int | None, ...] | None:
    """Return the shape with None for unknown sizes, as callers and JSON see it."""
    if shape is None:
        return None
    return tuple(None if size is UNKNOWN else size for size in shape)


def shape_text(shape: Shape | None) -> str:
    return "?" if shape is None else repr(tuple(shape))


def merge_shapes(old: Shape, new: Shape) -> Shape | None:
    """Combine what both shapes say, or return None if they contradict each other."""
    if len(old) != len(new) or any(a != b for a, b in zip(old, new, strict=True)):
        return None
    return tuple(b if a is UNKNOWN else a for a, b in zip(old, new, strict=True))
