"""The recurrent cells of 1.x's symbol API: Gluon's cells, under the older names and defaults."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.errors import lacks_the_rest
from mxdc.frontend.mxnet import initializer
from mxdc.frontend.mxnet.gluon import rnn as cells
from mxdc.frontend.mxnet.gluon.rnn import BidirectionalCell, ResidualCell, ZoneoutCell
from mxdc.frontend.mxnet.operators import sym

__all__ = [
    "BidirectionalCell", "DropoutCell", "GRUCell", "LSTMCell", "RNNCell", "ResidualCell", "SequentialRNNCell",
    "ZoneoutCell",
]  # fmt: skip


class _OnSymbols(cells.RecurrentCell):
    def begin_state(self, batch_size: int = 0, func: Any = None, **keywords: Any) -> list[Any]:
        return super().begin_state(batch_size, func or sym.zeros, **keywords)


class RNNCell(_OnSymbols, cells.RNNCell):
    def __init__(self, num_hidden: int, activation: str = "tanh", prefix: str = "rnn_", params: Any = None) -> None:
        cells.RNNCell.__init__(self, num_hidden, activation, prefix=prefix, params=params)


class LSTMCell(_OnSymbols, cells.LSTMCell):
    def __init__(self, num_hidden: int, prefix: str = "lstm_", params: Any = None, forget_bias: float = 1.0) -> None:
        bias = initializer.LSTMBias(forget_bias).dumps()
        cells.LSTMCell.__init__(self, num_hidden, i2h_bias_initializer=bias, prefix=prefix, params=params)


class GRUCell(_OnSymbols, cells.GRUCell):
    def __init__(self, num_hidden: int, prefix: str = "gru_", params: Any = None) -> None:
        cells.GRUCell.__init__(self, num_hidden, prefix=prefix, params=params)


class SequentialRNNCell(_OnSymbols, cells.SequentialRNNCell):
    pass


class DropoutCell(cells.DropoutCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: Any = None) -> None:
        super().__init__(dropout, prefix=prefix, params=params)


__getattr__ = lacks_the_rest(__name__)
