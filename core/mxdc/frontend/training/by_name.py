"""Classes that scripts ask for by name: initializers, optimizers and metrics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from mxdc.diagnostics import did_you_mean

Kind = TypeVar("Kind", bound=type)


class Kinds(dict[str, Any]):
    def __init__(self, noun: str) -> None:
        super().__init__()
        self.noun = noun

    def register(self, klass: Kind) -> Kind:
        self[klass.__name__.lower()] = klass
        return klass

    def alias(self, *names: str) -> Callable[[Kind], Kind]:
        def decorate(cls: Kind) -> Kind:
            self.update(dict.fromkeys(map(str.lower, names), cls))
            return self.register(cls)

        return decorate

    def create(self, name: str, /, *args: Any, **settings: Any) -> Any:
        if name.lower() not in self:
            hint = did_you_mean(name.lower(), self) or f"there are {', '.join(sorted(self))}"
            raise ValueError(f"Cannot find {self.noun} {name} in mxdc's stand-in for MXNet; {hint}")
        return self[name.lower()](*args, **settings)
