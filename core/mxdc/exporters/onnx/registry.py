"""Which operators export, and what a converter is handed. None of this needs onnx."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from inspect import getfile
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mxdc.diagnostics import MxdcError
from mxdc.exporters.onnx import converters
from mxdc.exporters.onnx.values import Refusal, Value
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import find
from mxdc.ops.base.scope import OpError
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.plugin_errors import users_code

if TYPE_CHECKING:
    from mxdc.exporters.onnx.builder import Builder
    from mxdc.ir.facts import Facts

Function = TypeVar("Function", bound=Callable[..., Any])


class Call(NamedTuple):
    """One node. A converter gets this and the inputs, and returns a value or a list of them.

    What it returns is cast to the inferred dtype, and 0-d may stand for (1,). It raises `Refusal` for what it
    cannot write.
    """

    op: Any
    builder: Builder
    shape: Shape  # of the first output
    dtype: str
    has_sparse_input: bool
    subgraphs: Sequence[tuple[Graph, Facts]]
    convert: Callable[[Graph, Facts, Sequence[Value]], list[Value]]  # a graph's heads, given its arguments


class Converter(NamedTuple):
    function: Callable[..., Value | Sequence[Value]]
    keeps_half: bool  # otherwise float16 inputs reach it as float32, as they reach our kernels
    reads: int | None  # how many of the inputs it takes, if not all: a loss head drops its label
    fixed_sizes: bool  # whether it refuses dynamic dimensions
    floats_only: bool  # whether it refuses whole numbers as its first input


_CONVERTERS: dict[str, Converter] = {}
_USERS_CONVERTERS: dict[type[Op], Converter] = {}


def converts(
    *names: str,
    keeps_half: bool = False,
    reads: int | None = None,
    fixed_sizes: bool = False,
    floats_only: bool = False,
) -> Callable[[Function], Function]:
    """Registers `function(call, *inputs)` as the way in which these operators are written to ONNX.

    Each of `names` may hold several, separated by spaces. They are exact, since a subclass may compute otherwise.
    """

    def register(function: Function) -> Function:
        converter = Converter(function, keeps_half, reads, fixed_sizes, floats_only)
        written = function.func if isinstance(function, partial) else function
        for name in " ".join(names).split():
            if written.__module__.startswith(converters.__name__):
                _CONVERTERS[name] = converter
            elif cls := find(name):
                _USERS_CONVERTERS[cls] = converter._replace(function=_guarded(name, function, getfile(written)))
            else:
                raise MxdcError("plugin", f"there is no operator `{name}` to convert", help="define or load it first")
        return function

    return register


def _guarded(name: str, function: Callable[..., Any], file: str) -> Callable[..., Any]:
    def convert(*arguments: object) -> Any:
        with users_code(f"the converter of `{name}`", file, Refusal, OpError):
            result = function(*arguments)
            values = result if isinstance(result, list | tuple) else [result]
            if not values or not all(isinstance(value, Value) for value in values):
                raise TypeError(f"it must return a Value or a list of them, not {result!r:.60}")
        return result

    return convert


@cache
def all_converters() -> dict[str, Converter]:
    for module in pkgutil.iter_modules(converters.__path__):
        import_module(f"{converters.__name__}.{module.name}")
    return _CONVERTERS


def converter_of(cls: type[Op]) -> Converter | None:
    """A backend's own subgraph operator gives what its inner graph gives, so it needs no converter."""
    if cls in _USERS_CONVERTERS:
        return _USERS_CONVERTERS[cls]
    if not issubclass(cls, SubgraphOp) and not cls.is_built_in:
        return None  # a plugin has taken the name
    return all_converters().get("_CachedOp" if issubclass(cls, SubgraphOp) else cls.name)
