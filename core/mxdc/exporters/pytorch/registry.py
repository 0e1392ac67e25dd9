"""The PyTorch converters, and what each is handed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from mxdc.arrays import Array
from mxdc.exporters.pytorch.draft import Draft, Operand, cast
from mxdc.exporters.pytorch.losses import is_loss_head
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.exporters.registry import BaseCall, Registry, SomeOp
from mxdc.ir.shapes import UNKNOWN
from mxdc.ops.base.op import Op

CONVERTERS = Registry("mxdc.exporters.pytorch.converters", str, partial(ast.parse, mode="eval"))
converts = converts_to_torch = CONVERTERS.converts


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
    ) -> str:
        members = self.draft.members
        return "self." + members.layer(self.name, constructor, slots or {}, constants or {})

    def slots(self, **operands: Operand | None) -> dict[str, WeightSlice] | None:
        """Return these inputs as a layer's weights, or None if one is computed or given, so that a function must do."""
        found = {}
        for slot, operand in operands.items():
            if operand is None:
                continue
            if operand.weight is None or operand.weight.is_buffer != slot.startswith("running_"):
                return None
            found[slot] = WeightSlice(operand.weight, operand.shape)
        return found if all(map(self.draft.members.fits, found.values())) else None

    def let(self, role: str, expression: str, is_tensor: bool = True) -> str:
        """Return a variable, for a value that is used twice."""
        return self.draft.assign(f"{self.name}_{role}", expression, is_tensor)

    def unpack(self, expression: str, parts: int | Sequence[str]) -> list[str]:
        """Return a variable for each of several results. `parts` is their number, or their names."""
        if isinstance(parts, int):
            codes = [self.draft.placeholder(f"{self.name}_{index}") for index in range(parts)]
        else:
            codes = [self.draft.placeholder(role) for role in parts]
            self.draft.roles.update(zip(codes, parts, strict=True))
        self.draft.add(f"{', '.join(codes)}, = {expression}")
        return codes

    def remark(self, text: str) -> None:
        """Say how training differs from MXNet's. The command prints it, and the file has it as a comment."""
        self.draft.remark(text, self.name)

    def with_rank(self, result: str, rank: int) -> str:
        """Classic MXNet has no 0-d arrays, so a result of rank 0 may have to become a vector."""
        return f"({result}).reshape(1)" if self.shape and not rank else result

    def in_dtype(self, total: str) -> str:
        """PyTorch accumulates integers in int64."""
        return total if "float" in self.dtype or self.dtype == "int64" else cast(total, self.dtype)

    def output_dims(self) -> list[object]:
        """Return the sizes of a node without inputs. Those that it does not state follow from its readers."""
        stated = None if self.op.inputs else self.op.output_shape()
        sizes = stated if isinstance(stated, tuple) else self.shape if self.op.inputs else [UNKNOWN] * len(self.shape)
        return [self.inferred_size(axis) if size is UNKNOWN else size for axis, size in enumerate(sizes)]


TorchCall = Call  # This is its public name, since `Call` is that of ONNX.
