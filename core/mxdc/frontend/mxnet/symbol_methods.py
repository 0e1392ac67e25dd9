"""The methods of `Symbol` that need an executor or a backend, which are themselves built on symbols."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.arrays import bound_symbol
from mxdc.frontend.arrays.symbol import Symbol


def bind(self: Symbol, ctx: Any = None, args: Any = None, *more: Any, device: Any = None, **options: Any) -> Any:
    return bound_symbol.bind(self, ctx or device, args, *more, **options)


def simple_bind(self: Symbol, ctx: Any = None, *more: Any, device: Any = None, **options: Any) -> Any:
    return bound_symbol.simple_bind(self, ctx or device, *more, **options)


def evaluate(self: Symbol, ctx: Any = None, **arrays: Any) -> Any:
    return bound_symbol.bind(self, ctx, arrays).forward()


def optimize_for(
    self: Symbol, backend: str, args: Any = None, aux: Any = None, ctx: Any = None, *more: Any, **options: Any
) -> Any:
    """The graph after a backend. The dicts `args` and `aux` gain and lose arrays as the graph does."""
    from mxdc.frontend.tracing.optimize_for import optimize_symbol

    return self._like(optimize_symbol(self._heads, backend, args, aux, *more, **options))


def get_backend_symbol(self: Symbol, backend: str) -> Any:
    return optimize_for(self, backend)


def register() -> None:
    methods = {
        "bind": bind,
        "_bind": bind,
        "simple_bind": simple_bind,
        "_simple_bind": simple_bind,
        "eval": evaluate,
        "optimize_for": optimize_for,
        "get_backend_symbol": get_backend_symbol,
    }
    for name, method in methods.items():
        setattr(Symbol, name, method)
