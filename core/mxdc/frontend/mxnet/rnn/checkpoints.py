"""Checkpoints that hold an array for each gate, so that fused and plain cells can read each other's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.mxnet import callback, model

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "save_rnn_checkpoint"]


def save_rnn_checkpoint(cells: Any, prefix: str, epoch: int, symbol: Any, arg_params: Any, aux_params: Any) -> None:
    for cell in as_list(cells):
        arg_params = cell.unpack_weights(arg_params)
    model.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: Any, prefix: str, epoch: int) -> tuple[Any, Any, Any]:
    symbol, args, states = model.load_checkpoint(prefix, epoch)
    for cell in as_list(cells):
        args = cell.pack_weights(args)
    return symbol, args, states


def do_rnn_checkpoint(cells: Any, prefix: str, period: int = 1) -> Callable[..., None]:
    return callback.every(period, partial(save_rnn_checkpoint, cells, prefix))
