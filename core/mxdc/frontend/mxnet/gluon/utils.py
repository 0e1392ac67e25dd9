"""Helpers for training loops."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Sequence
from math import isfinite, sqrt
from typing import Any

import numpy as np

from mxdc.frontend.arrays.array_functions import array
from mxdc.frontend.arrays.symbol import parse_shape
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import BaseArray, array_of
from mxdc.frontend.mxnet.layout import names_of, rest_of
from mxdc.ir.shapes import is_known


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[Any]:
    size = data.shape[batch_axis]
    if even_split and size % num_slice:
        raise ValueError(
            f"data with shape {data.shape} cannot be evenly split into {num_slice} slices along axis {batch_axis}. "
            f"Use a batch size that's a multiple of {num_slice} or set even_split=False."
        )
    parts = [part for part in np.array_split(np.arange(size), num_slice) if len(part)]
    return [data[(slice(None),) * batch_axis + (slice(int(part[0]), int(part[-1]) + 1),)] for part in parts]


def split_and_load(
    data: Any,
    ctx_list: Sequence[Any] = (),
    batch_axis: int = 0,
    even_split: bool = True,
    device_list: Sequence[Any] = (),
) -> list[Any]:
    devices = ctx_list or device_list
    if not isinstance(data, BaseArray):
        data = array(data)._as_kind(session.np_array)
    parts = [data] if len(devices) == 1 else split_data(data, len(devices), batch_axis, even_split)
    return [part.as_in_context(device) for part, device in zip(parts, devices, strict=False)]


def clip_global_norm(arrays: Sequence[Any], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place so that their joint L2 norm is at most `max_norm`. Return the norm before that."""
    total = sqrt(sum(float(np.square(each._dense(), dtype=np.float64).sum()) for each in arrays))
    if check_isfinite and not isfinite(total):
        warnings.warn("nan or inf is detected. Clipping results will be undefined.", stacklevel=2)
    if (scale := max_norm / (total + 1e-8)) < 1:
        with session.untracked():
            for each in arrays:
                each *= scale
    return total if check_isfinite else array_of(np.array([total], np.float32), arrays[0]._numpy)


def check_sha1(filename: str, sha1_hash: str) -> bool:
    with open(filename, "rb") as file:
        return hashlib.sha1(file.read()).hexdigest().startswith(sha1_hash)


def download(
    url: str,
    path: str | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """The file's path, if it is there already. Nothing is ever fetched."""
    name = url.rpartition("/")[2]
    path = os.path.expanduser(path or name)
    path = os.path.join(path, name) if os.path.isdir(path) else path
    if not os.path.isfile(path):
        raise MXNetError(f"mxdc downloads nothing, and `{path}` does not exist", help=f"fetch {url} and save it there")
    if sha1_hash and not check_sha1(path, sha1_hash):
        raise MXNetError(f"`{path}` does not have the SHA-1 {sha1_hash}", help=f"fetch {url} again and save it there")
    return path


def replace_file(src: str, dst: str) -> None:
    os.replace(src, dst)


def shape_is_known(shape: Any) -> bool:
    return is_known(parse_shape(shape))


__getattr__ = rest_of(__name__)
__dir__ = names_of(__name__)
