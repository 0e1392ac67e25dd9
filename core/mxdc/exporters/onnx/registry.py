"""The ONNX converters, and what each is handed. This module does not need onnx."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from mxdc.exporters.onnx.values import Value
from mxdc.exporters.registry import BaseCall, Registry, SomeOp

if TYPE_CHECKING:
    from mxdc.exporters.onnx.builder import Builder

CONVERTERS = Registry("mxdc.exporters.onnx.converters", Value)
converts = CONVERTERS.converts


@dataclass(frozen=True, slots=True)
class Call(BaseCall[Value, SomeOp]):
    """One node. A converter gets this and the inputs, and returns a value or a list of them, or raises `Refusal`.

    Its results are cast to the inferred dtypes, and 0-d may stand for (1,).
    """

    builder: Builder
    has_sparse_input: bool
