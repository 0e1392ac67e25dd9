"""Gluon, in the styles of both 1.x and 2.0."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from mxdc.frontend.engine.advice import lacking
from mxdc.frontend.mxnet.gluon.block import Block
from mxdc.frontend.mxnet.gluon.hybrid import HybridBlock
from mxdc.frontend.mxnet.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)
from mxdc.frontend.mxnet.gluon.symbol_block import SymbolBlock
from mxdc.frontend.mxnet.gluon.trainer import Trainer
from mxdc.frontend.tracing.hybridize import hybridize

__all__ = [
    "Block", "Constant", "DeferredInitializationError", "HybridBlock", "Parameter", "ParameterDict", "SymbolBlock",
    "Trainer", "hybridize", "tensor_types",
]  # fmt: skip
_MODULES = ("contrib", "data", "loss", "model_zoo", "nn", "rnn", "utils")


def __getattr__(name: str) -> Any:
    if name == "metric":
        return import_module("mxdc.frontend.mxnet.metric")
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    raise lacking("mxnet.gluon", name, [*__all__, *_MODULES])
