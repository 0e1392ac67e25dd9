"""The ONNX converters, and what each is handed. This module does not need onnx."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mxdc.exporters.onnx.values import Value
from mxdc.exporters.registry import BaseCall, Function, Registry, SomeOp
from mxdc.ops.base.op import Op

if TYPE_CHECKING:
    from mxdc.exporters.onnx.builder import Builder

CONVERTERS = Registry("mxdc.exporters.onnx.converters", Value)


def converts(
    names: type[Op] | str,
    *others: type[Op] | str,
    keeps_half: bool = False,
    reads: int | None = None,
    fixed_sizes: bool = False,
    floats_only: bool = False,
) -> Callable[[Function], Function]:
    """Register `function(call, *inputs)` as the ONNX converter of these operators, given by class or by name."""
    return CONVERTERS.converts(
        names, *others, keeps_half=keeps_half, reads=reads, fixed_sizes=fixed_sizes, floats_only=floats_only
    )


@dataclass(frozen=True, slots=True)
class Call(BaseCall[Value, SomeOp]):
    """One node. A converter gets this and the inputs, and returns a value or a list of them, or raises `Refusal`.

    Its results are cast to the inferred dtypes, and 0-d may stand for (1,).
    """

    builder: Builder
    has_sparse_input: bool
