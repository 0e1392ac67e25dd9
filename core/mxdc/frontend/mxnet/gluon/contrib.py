"""Layers that 1.x kept apart, and 2.0 has in `nn` and `rnn`."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.arrays.namespaces import Namespace
from mxdc.frontend.mxnet.gluon import nn as layers
from mxdc.frontend.mxnet.gluon import rnn as cells
from mxdc.frontend.mxnet.gluon.nn import deformable
from mxdc.frontend.mxnet.gluon.rnn import convolutional
from mxdc.frontend.mxnet.layout import rest_of

__path__: list[str] = []


class Concurrent(layers.Concatenate):
    pass


class HybridConcurrent(layers.HybridConcatenate):
    pass


class SparseEmbedding(layers.Embedding):
    def __init__(
        self, input_dim: int, output_dim: int, dtype: Any = "float32", weight_initializer: Any = None, **names: Any
    ):
        super().__init__(input_dim, output_dim, dtype, weight_initializer, sparse_grad=True, **names)
        self.weight._stype = "row_sparse"


_SHARED = ("Identity", "SyncBatchNorm", "PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D")
nn = Namespace(
    "mxnet.gluon.contrib.nn",
    Concurrent=Concurrent,
    HybridConcurrent=HybridConcurrent,
    SparseEmbedding=SparseEmbedding,
    **{name: getattr(layers, name) for name in _SHARED},
)
cnn = Namespace("mxnet.gluon.contrib.cnn", **{name: getattr(layers, name) for name in deformable.__all__})
rnn = Namespace(
    "mxnet.gluon.contrib.rnn",
    **{name: getattr(cells, name) for name in ("VariationalDropoutCell", "LSTMPCell", *convolutional.__all__)},
)
vars(nn).update(basic_layers=nn)  # the files that define them in MXNet
vars(cnn).update(conv_layers=cnn)
vars(rnn).update(rnn_cell=rnn, conv_rnn_cell=rnn)

__getattr__ = rest_of(__name__)
