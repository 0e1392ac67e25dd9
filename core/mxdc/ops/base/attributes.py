"""Operator attributes: their declared types, and MXNet's many spellings of a value.

An operator declares an attribute as an annotated class variable. The annotation is one of `int`, `float`, `bool`,
`str`, `Ints`, `Floats`, `OptionalInts`, `IntPairs`, `DType` or a `Literal[...]` of strings, optionally `| None`.
Without a default the attribute is required.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any, Final, NamedTuple, TypeAlias

from mxdc.arrays import DTYPES

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
OptionalInts: TypeAlias = tuple[int | None, ...]
IntPairs: TypeAlias = tuple[tuple[int, ...], ...]
DType: TypeAlias = str

REQUIRED: Final[Any] = object()


class _Bounded(NamedTuple):
    default: object
    minimum: float | None
    maximum: float | None


def attr(default: Any = REQUIRED, *, min: float | None = None, max: float | None = None) -> Any:
    """Declare inclusive bounds for a number, or for each number of a tuple."""
    return _Bounded(default, min, max)


class Attribute(NamedTuple):
    name: str
    expects: str  # in words, for messages and `mxdc ops`
    default: Any
    parse: Callable[[str], Any]  # raises ValueError


def parse_int(text: str) -> int:
    text = text.strip().rstrip("Ll")
    try:
        value = int(text)
    except ValueError:
        number = float(text)  # some bindings write 3 as 3.0
        if not number.is_integer():
            raise
        value = int(number)
    if not -(1 << 63) <= value < 1 << 64:
        raise ValueError(text)
    return value


def parse_bool(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "1", "false", "0"):
        raise ValueError(text)
    return word in ("true", "1")


def parse_float(text: str) -> float:
    word = text.strip().lower()
    return float(word == "true") if word in ("true", "false") else float(word)


def parse_dtype(text: str) -> str:
    word = text.strip()
    if word in DTYPES:
        return word
    if word.isdecimal() and int(word) < len(DTYPES):
        return DTYPES[int(word)]
    raise ValueError(text)


def _items(text: str) -> list[str]:
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        inner = text[1:-1].strip().removesuffix(",")
        return inner.split(",") if inner else []
    return [text]


def parse_ints(text: str) -> Ints:
    return tuple(map(parse_int, _items(text)))


def _parse_floats(text: str) -> Floats:
    return tuple(map(parse_float, _items(text)))


def _parse_optional_ints(text: str) -> OptionalInts:
    return tuple(None if item.strip() == "None" else parse_int(item) for item in _items(text))


def _parse_int_pairs(text: str) -> IntPairs:
    inner = text.strip()[1:-1]
    group = r"[(\[][^()\[\]]*[)\]]"
    if not re.search(group, inner):
        return (parse_ints(text),)
    if re.sub(group, "", inner).strip(", "):
        raise ValueError(text)
    return tuple(map(parse_ints, re.findall(group, inner)))


_TYPES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "int": ("an integer", parse_int),
    "float": ("a number", parse_float),
    "bool": ("true or false", parse_bool),
    "str": ("text", str),
    "Ints": ("a tuple of integers", parse_ints),
    "Floats": ("a tuple of numbers", _parse_floats),
    "OptionalInts": ("a tuple of integers or None", _parse_optional_ints),
    "IntPairs": ("a tuple of pairs of integers", _parse_int_pairs),
    "DType": ("a dtype", parse_dtype),
}
_SPELLED_OUT = {"tuple[int, ...]": "Ints", "tuple[float, ...]": "Floats", "tuple[int | None, ...]": "OptionalInts"}


def _annotation_text(annotation: object) -> str:
    """Annotations are text in modules that postpone them, and objects in a user's module that does not."""
    if isinstance(annotation, str):
        return annotation
    text = str(annotation).replace("typing.", "").removeprefix("<class '").removesuffix("'>")
    return f"{text[9:-1]} | None" if text.startswith("Optional[") else text


def _attribute(name: str, annotation: str, declared: object) -> Attribute:
    optional = annotation.endswith(" | None")
    kind = annotation.removesuffix(" | None")
    kind = _SPELLED_OUT.get(kind, kind)
    choices = re.findall(r"""['"]([^'"]*)['"]""", kind) if kind.startswith("Literal[") else []
    if not choices and kind not in _TYPES:
        raise TypeError(f"the attribute `{name}` has the type `{annotation}`, which operators do not support")
    expects, parse_value = ("one of " + ", ".join(choices), str.strip) if choices else _TYPES[kind]
    default, minimum, maximum = declared if isinstance(declared, _Bounded) else (declared, None, None)
    expects += "" if minimum is None else f", at least {minimum}"
    expects += "" if maximum is None else f", at most {maximum}"

    def parse(text: str) -> Any:
        if text.strip() == "None" and (optional or default == ()):
            return None if optional else ()
        value = parse_value(text)
        if choices and value not in choices:
            raise ValueError(text)
        if minimum is not None or maximum is not None:
            numbers = value if isinstance(value, tuple) else (value,)
            for number in numbers:
                if (minimum is not None and not number >= minimum) or (maximum is not None and not number <= maximum):
                    raise ValueError(text)
        return value

    return Attribute(name, expects + (", or None" if optional else ""), default, parse)


def annotations_of(cls: type, base: type) -> dict[str, str]:
    """The public annotations of `cls` and its parents, except those of `base` and those marked as ClassVar."""
    annotations: dict[str, str] = {}
    for parent in reversed(cls.__mro__):
        if parent not in base.__mro__:
            annotations |= {name: _annotation_text(kind) for name, kind in parent.__annotations__.items()}
    return {
        name: annotation
        for name, annotation in annotations.items()
        if not name.startswith("_") and not annotation.startswith("ClassVar")
    }


@cache
def declared_attributes(cls: type, base: type) -> dict[str, Attribute]:
    """Return a class's attributes. They are parsed on first use, not at import."""
    return {
        name: _attribute(name, annotation, getattr(cls, name, REQUIRED))
        for name, annotation in annotations_of(cls, base).items()
        if not hasattr(base, name)
    }


def attribute_text(value: object) -> str:
    """A Python value as MXNet writes it."""
    if isinstance(value, str):
        return value
    if isinstance(value, tuple | list):
        return f"({', '.join(map(attribute_text, value))}{',' if len(value) == 1 else ''})"
    return str(value)
