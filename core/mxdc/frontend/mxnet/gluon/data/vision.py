"""Image data sets, from files that are on the disk already."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet import base, image, recordio
from mxdc.frontend.mxnet.gluon.data import Dataset, RecordFileDataset, transforms
from mxdc.frontend.mxnet.layout import rest_of

__path__: list[str] = []
__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset", "transforms"]


def read_local(folder: str, name: str) -> bytes:
    path = os.path.join(os.path.expanduser(folder), name)
    if os.path.isfile(path.removesuffix(".gz")):  # `test_utils` keeps MNIST unpacked
        path = path.removesuffix(".gz")
    if not os.path.isfile(path):
        raise MXNetError(f"mxdc downloads nothing, and `{path}` does not exist", help="put the data set's files there")
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        return bytes(file.read())


def read_mnist(folder: str, train: bool) -> tuple[Any, Any]:
    part = "train" if train else "t10k"
    labels = np.frombuffer(read_local(folder, f"{part}-labels-idx1-ubyte.gz"), np.uint8, offset=8)
    images = np.frombuffer(read_local(folder, f"{part}-images-idx3-ubyte.gz"), np.uint8, offset=16)
    return images.reshape(len(labels), 28, 28, 1), labels


class MNIST(Dataset):
    _FOLDER = "mnist"

    def __init__(
        self, root: str | None = None, train: bool = True, transform: Callable[..., Any] | None = None
    ) -> None:
        images, labels = self._read(root or os.path.join(base.data_dir(), "datasets", self._FOLDER), train)
        self._data = array_of(images, session.np_array)
        self._label = labels.astype(np.int32)
        self._transform = transform

    def _read(self, folder: str, train: bool) -> tuple[Any, Any]:
        return read_mnist(folder, train)

    def __len__(self) -> int:
        return len(self._label)

    def __getitem__(self, idx: Any) -> Any:
        item = self._data[idx], self._label[idx]
        return item if self._transform is None else self._transform(*item)


class FashionMNIST(MNIST):
    _FOLDER = "fashion-mnist"


def _read_cifar(folder: str, names: list[str], label_bytes: int, label: int) -> tuple[Any, Any]:
    rows = np.frombuffer(b"".join(read_local(folder, name) for name in names), np.uint8).reshape(-1, label_bytes + 3072)
    return rows[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, label]


class CIFAR10(MNIST):
    _FOLDER = "cifar10"

    def _read(self, folder: str, train: bool) -> tuple[Any, Any]:
        return _read_cifar(folder, [f"data_batch_{n}.bin" for n in range(1, 6)] if train else ["test_batch.bin"], 1, 0)


class CIFAR100(MNIST):
    _FOLDER = "cifar100"

    def __init__(self, root: str | None = None, fine_label: bool = False, *args: Any, **rest: Any) -> None:
        self._fine_label = fine_label
        super().__init__(root, *args, **rest)

    def _read(self, folder: str, train: bool) -> tuple[Any, Any]:
        return _read_cifar(folder, ["train.bin" if train else "test.bin"], 2, int(self._fine_label))


class ImageFolderDataset(Dataset):
    """A folder with one folder of images for each class."""

    def __init__(self, root: str, flag: int = 1, transform: Callable[..., Any] | None = None) -> None:
        root = os.path.expanduser(root)
        self._flag = flag
        self._transform = transform
        self.synsets = sorted(name for name in os.listdir(root) if os.path.isdir(os.path.join(root, name)))
        self.items = [
            (os.path.join(root, folder, name), label)
            for label, folder in enumerate(self.synsets)
            for name in sorted(os.listdir(os.path.join(root, folder)))
            if name.lower().endswith((".jpg", ".jpeg", ".png"))
        ]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        picture = image.imread(path, self._flag)
        return (picture, label) if self._transform is None else self._transform(picture, label)


class ImageRecordDataset(RecordFileDataset):
    def __init__(self, filename: str, flag: int = 1, transform: Callable[..., Any] | None = None) -> None:
        super().__init__(filename)
        self._flag = flag
        self._transform = transform

    def __getitem__(self, idx: Any) -> Any:
        header, encoded = recordio.unpack(super().__getitem__(idx))
        item = image.imdecode(encoded, self._flag), header.label
        return item if self._transform is None else self._transform(*item)


__getattr__ = rest_of(__name__)
