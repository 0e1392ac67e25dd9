"""Checks of a user's operator for the mistakes that would otherwise change its results in silence."""

from __future__ import annotations

from typing import Any

from mxdc.diagnostics import did_you_mean, quoted
from mxdc.ops.base.attributes import annotations_of
from mxdc.ops.base.scope import OpError

_SET_BY_MXDC = ("training", "stream", "spelling", "text", "dialect", "subgraphs", "arity")
_ATTRIBUTE_TYPES = ("bool", "int", "float", "str")


def _clash(name: str) -> str:
    return (
        f"an attribute cannot be called `{name}`, which `Op` uses itself; "
        f'put the name into `hints` and read `self.text.get("{name}")`'
    )


def _annotated_traits(cls: type, base: type) -> dict[str, str]:
    return {name: kind for name, kind in annotations_of(cls, base).items() if hasattr(base, name)}


def check_class(cls: type, base: type) -> None:
    """Attributes and traits share one namespace. An annotated trait stays a trait if it has that trait's type."""
    for name, annotation in _annotated_traits(cls, base).items():
        kind = annotation.removesuffix(" | None")
        own = getattr(base, name)
        fits = kind not in _ATTRIBUTE_TYPES or own is None or kind == type(own).__name__
        if name in _SET_BY_MXDC or callable(own) or not fits:
            raise TypeError(f"`{cls.__name__}`: {_clash(name)}")


def check_instance(op: Any, base: type) -> None:
    for name in _annotated_traits(type(op), base):
        if name in op.text:
            raise OpError(_clash(name))
    if "inputs" in vars(op) or "outputs" in vars(op):
        return  # they depend on the attributes, so a trait may name one that this node lacks
    kept = [*op.inputs, *op.outputs, "inputs"]
    named = {
        "keeps": (op.keeps, kept),
        "keeps_for": ([*op.keeps_for, *(name for names in op.keeps_for.values() for name in names)], kept),
        "no_gradient": (op.no_gradient, op.inputs),
        "own_dtype": (op.own_dtype, op.inputs),
        "unread": (op.unread, op.inputs),
    }
    for trait, (names, known) in named.items():
        listed = [names] if isinstance(names, str) else names
        for name in listed:
            if name not in known:
                message = f"the `{trait}` of its class names `{name}`, which is none of {quoted(known)}"
                raise OpError(message, help=did_you_mean(name, known))
