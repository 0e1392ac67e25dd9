"""What the specialised layers share: a dtype rule, and checks for shape rules."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.diagnostics import counted
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import OpError, Scope, ShapeScope


class Labelled(Op):
    """An operator whose `own_dtype` inputs (labels, lengths) take the data's dtype unless they have another."""

    def infer_dtype(self, s: Scope[str]) -> None:
        dtype = s.same(self.sharing_dtype())
        for index, known in enumerate(s.inputs):
            if known is None:
                s.input(index, dtype)


def known(shape: Shape | None) -> Shape:
    """The result of narrowing a slot with a shape, which cannot be unknown."""
    assert shape is not None
    return shape


def require_length(name: str, values: Sequence[object], *lengths: int) -> None:
    if len(values) not in lengths:
        raise OpError(
            f"its attribute `{name}` has {counted(len(values), 'value')}, but needs {' or '.join(map(str, lengths))}"
        )


def exact_quotient(size: int, divisor: int, what: str) -> int:
    if size % divisor != 0:
        raise OpError(f"{what} is {size}, which is not a multiple of {divisor}")
    return size // divisor


def match(
    s: ShapeScope, inputs: Sequence[Sequence[str | int]], outputs: Sequence[Sequence[str | int]] = ()
) -> dict[str, int]:
    """Require shapes to fit patterns in which a letter is one size wherever it stands: `["bn", ("b", "n", 4)]`.

    `?` is a size that is not related to any other. Returns what is known of each letter.
    """
    sizes: dict[str, int] = {}
    for _ in range(2):  # the second round propagates what the later slots said
        for is_input, patterns in ((True, inputs), (False, outputs)):
            for index, pattern in enumerate(patterns):
                wanted = tuple(sizes.get(size, UNKNOWN) if isinstance(size, str) else size for size in pattern)
                shape = known(s.input(index, wanted) if is_input else s.output(wanted, index))
                for letter, size in zip(pattern, shape, strict=True):
                    if isinstance(letter, str) and letter != "?" and sizes.get(letter, UNKNOWN) is UNKNOWN:
                        sizes[letter] = size
    return sizes
