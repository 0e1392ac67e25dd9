"""What a converter is, and how the one for an operator is found. This module needs neither onnx nor torch."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from inspect import getfile
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from mxdc.diagnostics import MxdcError
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph
from mxdc.ir.shapes import Shape
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import find
from mxdc.ops.base.scope import OpError
from mxdc.ops.graphs.call import SubgraphOp
from mxdc.plugin_errors import users_code

if TYPE_CHECKING:
    import typing_extensions

    # The default lets a user's converter be annotated with a plain `Call`.
    SomeOp = typing_extensions.TypeVar("SomeOp", bound=Op, covariant=True, default=Any)
else:
    SomeOp = TypeVar("SomeOp")
Tensor = TypeVar("Tensor")  # a target's stand-in for an array
Function = TypeVar("Function", bound=Callable[..., Any])


class Refusal(Exception):
    """Says why a node cannot be exported. The message follows the operator's name."""


@dataclass(frozen=True, slots=True)
class BaseCall(Generic[Tensor, SomeOp]):
    """The node that a converter is asked to write. Each target's `Call` adds the means of writing it."""

    op: SomeOp
    shape: Shape  # of the first output
    dtype: str
    subgraphs: Sequence[tuple[Graph, Facts]]
    convert: Callable[[Graph, Facts, Sequence[Tensor]], list[Tensor]]  # returns a graph's heads, given its arguments

    def subgraph(self, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Convert one of the node's subgraphs, given the inputs of the node."""
        assert isinstance(self.op, HoldsGraphs)
        return self.convert(*self.subgraphs[index], self.op.arguments(index, inputs))


class Converter(NamedTuple):
    function: Callable[..., Any]
    keeps_half: bool = False  # if false, ONNX passes it float16 inputs as float32, as our kernels get them
    reads: int | None = None  # how many of the inputs it takes, if not all: a loss head drops its label
    fixed_sizes: bool = False  # whether it refuses dynamic dimensions
    floats_only: bool = False  # whether it refuses integers as its first input


class Registry:
    """The converters of one target. The built-in ones live in `package`.

    Each returns one or more `result_type`. `check` raises if such a result of a user's converter is of no use.
    """

    def __init__(self, package: str, result_type: type, check: Callable[[Any], object] = id) -> None:
        self._package = package
        self._result_type = result_type
        self._check = check
        self._built_in: dict[type[Op] | str, Converter] = {}
        self._users: dict[type[Op], Converter] = {}

    def converts(
        self,
        *names: type[Op] | str,
        keeps_half: bool = False,
        reads: int | None = None,
        fixed_sizes: bool = False,
        floats_only: bool = False,
    ) -> Callable[[Function], Function]:
        """Register `function(call, *inputs)` as the converter of these operators.

        A string holds exact names, separated by spaces. In a built-in converter, a class covers its subclasses too.
        """
        keys = [key for item in names for key in (item.split() if isinstance(item, str) else [item])]

        def register(function: Function) -> Function:
            converter = Converter(function, keeps_half, reads, fixed_sizes, floats_only)
            plain = function.func if isinstance(function, partial) else function
            for key in keys:
                if plain.__module__.startswith(self._package):
                    self._built_in[key] = converter
                elif cls := find(key) if isinstance(key, str) else key:
                    self._users[cls] = converter._replace(function=partial(self._guarded, function, getfile(plain)))
                else:
                    message = f"there is no operator `{key}` to convert"
                    raise MxdcError("plugin", message, help="define or load it first")
            return function

        return register

    def _guarded(self, function: Callable[..., Any], file: str, call: BaseCall[Any], *inputs: object) -> Any:
        with users_code(f"the converter of `{call.op.name}`", file, Refusal, OpError):
            result = function(call, *inputs)
            values = result if isinstance(result, list | tuple) else [result]
            if not values or not all(isinstance(value, self._result_type) for value in values):
                raise TypeError(f"it must return a {self._result_type.__name__} or a list of them, not {result!r:.60}")
            for value in values:
                self._check(value)
        return result

    @cached_property
    def built_in(self) -> dict[type[Op] | str, Converter]:
        for module in pkgutil.iter_modules(import_module(self._package).__path__):
            import_module(f"{self._package}.{module.name}")
        return self._built_in

    def find(self, cls: type[Op]) -> Converter | None:
        """Return the converter of the operator's name, or else that of its nearest class. A user's comes first.

        A plugin's operator may compute anything, so it inherits no converter unless it only calls a subgraph.
        """
        if cls in self._users:
            return self._users[cls]
        if not cls.is_built_in:
            return self.built_in.get(SubgraphOp) if issubclass(cls, SubgraphOp) else None
        keys: list[type[Op] | str] = [cls.name, *cls.__mro__]
        return next((self.built_in[key] for key in keys if key in self.built_in), None)
