"""What a test runs in: the device, the environment and the data sets on the disk."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, suppress
from functools import wraps
from typing import Any
from unittest.mock import patch

import numpy as np

from mxdc.frontend.engine.device import Context, current_context
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import session
from mxdc.frontend.mxnet.gluon import utils
from mxdc.frontend.mxnet.io import DataIter, NDArrayIter, part_of

__all__ = [
    "DummyIter", "default_context", "default_device", "default_dtype", "discard_stderr", "download", "environment",
    "get_cifar10", "get_mnist", "get_mnist_iterator", "get_mnist_ubyte", "has_tvm_ops", "is_op_runnable", "list_gpus",
    "retry", "set_default_context", "set_default_device",
]  # fmt: skip

default_context = default_device = current_context


def set_default_context(ctx: Context) -> None:
    session.device = ctx


set_default_device = set_default_context


def default_dtype() -> Any:
    return np.float32


def list_gpus() -> range:
    return range(0)


def has_tvm_ops() -> bool:
    return False


def is_op_runnable() -> bool:
    """Only a GPU can be too old for an operator."""
    return True


@contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set one variable, or a dict of them, for the block. None removes one."""
    wanted = dict(args[0]) if len(args) == 1 else {args[0]: args[1]}
    with patch.dict(os.environ, {name: value for name, value in wanted.items() if value is not None}):
        for name, value in wanted.items():
            if value is None:
                os.environ.pop(name, None)
        yield


def discard_stderr() -> AbstractContextManager[Any]:
    return redirect_stderr(io.StringIO())


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A test with random inputs passes if one of `n` attempts does."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(test)
        def attempts(*args: Any, **keywords: Any) -> Any:
            for _ in range(n - 1):
                with suppress(AssertionError):
                    return test(*args, **keywords)
            return test(*args, **keywords)

        return attempts

    return decorate


def download(url: str, fname: str | None = None, dirname: str | None = None, *_: Any, **__: Any) -> str:
    name = fname or url.rpartition("/")[2]
    return utils.download(url, f"{dirname}/{name}" if dirname else name)


def get_mnist(path: str = "data") -> dict[str, Any]:
    from mxdc.frontend.mxnet.gluon.data.vision import read_mnist

    found: dict[str, Any] = {}
    for part in ("train", "test"):
        images, labels = read_mnist(path, part == "train")
        found[f"{part}_data"] = images.reshape(-1, 1, 28, 28) / np.float32(255)
        found[f"{part}_label"] = labels.astype(np.int8)
    return found


def _unpacked(url: str, *files: str) -> None:
    if missing := [file for file in files if not os.path.exists(file)]:
        raise MXNetError(f"mxdc downloads nothing, and `{missing[0]}` does not exist", help=f"unpack {url} in `data`")


def get_cifar10() -> None:
    _unpacked("http://data.mxnet.io/mxnet/data/cifar10.zip", "data/cifar/train.rec", "data/cifar/test.rec")


def get_mnist_ubyte() -> None:
    kinds = ("images-idx3", "labels-idx1")
    files = [f"data/{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in kinds]
    _unpacked("http://data.mxnet.io/mxnet/data/mnist.zip", *files)


def get_mnist_iterator(
    batch_size: int, input_shape: Sequence[int], num_parts: int = 1, part_index: int = 0, path: str = "data"
) -> tuple[Any, ...]:
    found = get_mnist(path)

    def batches(part: str) -> NDArrayIter:
        images, labels = found[f"{part}_data"].reshape(-1, *input_shape), found[f"{part}_label"]
        own = part_of(len(labels), num_parts, part_index)
        return NDArrayIter(images[own], labels[own], batch_size, part == "train")

    return batches("train"), batches("test")


class DummyIter(DataIter):
    """The first batch of another iterator, for ever."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.provide_data = real_iter.provide_data
        self.provide_label = real_iter.provide_label
        self.the_batch = next(real_iter)

    def next(self) -> Any:
        return self.the_batch
