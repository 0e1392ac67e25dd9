"""The PyTorch converters, and what each is handed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mxdc.arrays import Array
from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.losses import is_loss_head
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.exporters.registry import BaseCall, Registry, SomeOp
from mxdc.ops.base.op import Op

CONVERTERS = Registry("mxdc.exporters.pytorch.converters", str)
converts = CONVERTERS.converts


def exports_to_torch(cls: type[Op]) -> bool:
    """A loss head needs no converter, since it is replaced by its prediction first."""
    return is_loss_head(cls) or CONVERTERS.find(cls) is not None


@dataclass(frozen=True, slots=True)
class Call(BaseCall[Operand, SomeOp]):
    """One node. A converter gets this and the inputs, and returns an expression for each output or raises `Refusal`."""

    name: str
    draft: Draft
    inferred_size: Callable[[int], str]  # by axis, the size of an output whose readers decide it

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
