"""Exceptions, kinds of numbers, and the folder of MXNet's files."""

from __future__ import annotations

import os

import numpy as np

from mxdc.frontend.engine.errors import MXNetError, NotImplementedForSymbol
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.mxnet.layout import rest_of

__all__ = [
    "InternalError", "MXNetError", "NotImplementedForSymbol", "data_dir", "integer_types", "mx_real_t", "numeric_types",
    "string_types",
]  # fmt: skip

numeric_types = (float, int, np.generic)
integer_types = (int, np.integer)
string_types = (str,)
mx_real_t = np.float32
_as_list = as_list


class InternalError(MXNetError):
    """Scripts catch it by name. The stand-in never raises it."""


def data_dir() -> str:
    return os.environ.get("MXNET_HOME", os.path.join(os.path.expanduser("~"), ".mxnet"))


__getattr__ = rest_of(__name__)
