"""Which operators can be written in PyTorch, and what a converter is handed."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from mxdc.arrays import Array
from mxdc.exporters.pytorch import converters
from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.ir.shapes import Shape
from mxdc.ops.base.op import Op

Function = TypeVar("Function", bound=Callable[..., Any])


class Site(NamedTuple):
    """One node. A converter gets this and the inputs, and returns an expression for each output.

    It raises `Unwritable` for what it cannot write.
    """

    op: Any
    name: str
    shape: Shape  # of the first output
    dtype: str
    draft: Draft
    inner: Callable[[int, Sequence[Operand]], list[Operand]]  # writes a subgraph, given the node's inputs
    free_size: Callable[[int], str]  # by axis, the size of an output whose readers decide it

    def layer(
        self,
        constructor: str,
        slots: Mapping[str, WeightSlice] | None = None,
        constants: Mapping[str, Array] | None = None,
        always_predicts: bool = False,
    ) -> str:
        members = self.draft.members
        return "self." + members.layer(self.name, constructor, slots or {}, constants or {}, always_predicts)

    def slots(self, **operands: Operand | None) -> dict[str, WeightSlice] | None:
        """These inputs as the weights of a layer; None if one is computed or given, so that a function must do."""
        found = {}
        for slot, operand in operands.items():
            if operand is None:
                continue
            if operand.weight is None or operand.weight.is_buffer != slot.startswith("running_"):
                return None
            found[slot] = WeightSlice(operand.weight, operand.shape)
        return found if all(map(self.draft.members.fits, found.values())) else None

    def let(self, role: str, expression: str) -> str:
        """A variable, for what is used twice."""
        return self.draft.assign(f"{self.name}_{role}", expression)

    def unpack(self, expression: str, count: int) -> list[str]:
        codes = [self.draft.placeholder(f"{self.name}_{index}") for index in range(count)]
        self.draft.add(f"{', '.join(codes)}, = {expression}")
        return codes

    def remark(self, text: str) -> None:
        """How training differs from MXNet's. The command prints it, and the file has it as a comment."""
        self.draft.remark(text, self.name)

    @property
    def device(self) -> str | None:
        first = next(iter(self.draft.inputs.values()), None)
        return None if first is None else f"{first}.device"


class TorchConverter(NamedTuple):
    function: Callable[..., str | Sequence[str]]
    floats_only: bool  # whether it refuses whole numbers as its first input


_CONVERTERS: dict[str, TorchConverter] = {}


def writes(*names: str, floats_only: bool = False) -> Callable[[Function], Function]:
    """Registers `function(site, *inputs)`. Each of `names` may hold several, separated by spaces."""

    def register(function: Function) -> Function:
        _CONVERTERS.update(dict.fromkeys(" ".join(names).split(), TorchConverter(function, floats_only)))
        return function

    return register


@cache
def all_torch_converters() -> dict[str, TorchConverter]:
    for module in pkgutil.iter_modules(converters.__path__):
        import_module(f"{converters.__name__}.{module.name}")
    return _CONVERTERS


def torch_converter_of(cls: type[Op]) -> TorchConverter | None:
    """None too where a plugin has taken the name."""
    return all_torch_converters().get(cls.name) if cls.is_built_in else None
