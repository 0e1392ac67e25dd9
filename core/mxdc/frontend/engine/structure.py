"""Nested arguments and results, as a flat list of tensors and a description of the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mxdc.frontend.engine.tensor import BaseSymbol, Tensor, symbol_of

_TENSOR = ("tensor",)


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def by_name(function: str, names: Iterable[str], args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Turn all arguments into keywords, for a function whose parameters are a table. Raise where Python would."""
    names = list(names)
    if len(args) > len(names):
        raise TypeError(f"{function}() takes at most {len(names)} of these arguments by position, but got {len(args)}")
    given = dict(zip(names, args, strict=False))
    if repeated := given.keys() & keywords.keys():
        raise TypeError(f"{function}() got multiple values for argument '{min(repeated)}'")
    return given | dict(keywords)


def flatten(nested: Any) -> tuple[list[Any], Any]:
    """The tensors, depth first, and a layout that compares equal for calls of the same form."""
    tensors: list[Any] = []
    return tensors, _layout(nested, tensors)


def _layout(item: Any, tensors: list[Any]) -> Any:
    """This is no closure: a recursive one would keep the tensors alive until the next garbage collection."""
    if isinstance(item, BaseSymbol) and len(item._heads) > 1:
        item = [symbol_of([head], item._numpy) for head in item._heads]
    if isinstance(item, Tensor):
        tensors.append(item)
        return _TENSOR
    if isinstance(item, list | tuple):
        return ("tuple" if isinstance(item, tuple) else "list", *[_layout(each, tensors) for each in item])
    if isinstance(item, dict):
        return ("dict", *[(key, _layout(value, tensors)) for key, value in item.items()])
    return ("constant", _Constant(item))


class _Constant:
    """Numbers and text compare by value; anything else, such as a numpy array, by identity."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = (type(value), value) if isinstance(value, int | float | str | None) else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def regroup(tensors: Sequence[Any], layout: Any, tuples: type = tuple) -> Any:
    """The inverse of `flatten`. MXNet's hybridized blocks give lists for tuples: `tuples=list`."""
    return _built(iter(tensors), tuples, *layout)


def _built(source: Iterator[Any], tuples: type, kind: str, *parts: Any) -> Any:
    if kind == "tensor":
        return next(source)
    if kind == "constant":
        return parts[0].value
    if kind == "dict":
        return {key: _built(source, tuples, *part) for key, part in parts}
    return (tuples if kind == "tuple" else list)([_built(source, tuples, *part) for part in parts])
