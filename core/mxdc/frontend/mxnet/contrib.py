"""`mx.contrib`: the older place of the contributed operators."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.arrays.namespaces import Namespace
from mxdc.frontend.mxnet import operators as _operators
from mxdc.frontend.mxnet.io import DataBatch, DataDesc, DataIter
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.private import NAMES

__path__: list[str] = []


class DataLoaderIter(DataIter):
    """A Gluon loader's pairs of data and labels, as batches for a `Module`. The last is filled up with zeros."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(len(data))
        self.dtype = dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self._loader = loader
        self.reset()

    def reset(self) -> None:
        self._pairs = iter(self._loader)

    def next(self) -> DataBatch:
        pair = next(self._pairs)
        data, label = (_operators.nd.zeros((self.batch_size, *each.shape[1:]), dtype=self.dtype) for each in pair)
        count = len(pair[0])
        data[:count], label[:count] = pair
        return DataBatch([data], [label], self.batch_size - count)


# Programs import these two whether or not they use them. What they hold is missing, and says so.
amp = Namespace("mxnet.contrib.amp", **NAMES["mxnet.contrib.amp"])
vars(amp).update(amp=amp)
quant = quantization = Namespace("mxnet.contrib.quantization")
io = Namespace("mxnet.contrib.io", DataLoaderIter=DataLoaderIter)
nd = ndarray = _operators.nd.contrib
sym = symbol = _operators.sym.contrib
__getattr__ = rest_of(__name__)
