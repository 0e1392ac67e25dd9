"""The recurrent cells of 1.x's symbol API: Gluon's cells, under the older names and defaults."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from mxdc.frontend.engine.tensor import Tensor
from mxdc.frontend.mxnet import initializer
from mxdc.frontend.mxnet.gluon import rnn as cells
from mxdc.frontend.mxnet.gluon.rnn.cells import split_steps
from mxdc.frontend.mxnet.operators import nd, sym
from mxdc.frontend.training.rnn_weights import GATES, FlatLayout, with_gate

__all__ = [
    "BidirectionalCell", "DropoutCell", "FusedRNNCell", "GRUCell", "LSTMCell", "RNNCell", "ResidualCell",
    "SequentialRNNCell", "ZoneoutCell",
]  # fmt: skip


class _OnSymbols(cells.RecurrentCell):
    _mode: str | None = None  # for a cell that has weights of its own

    def begin_state(self, batch_size: int = 0, func: Any = None, **keywords: Any) -> list[Any]:
        return super().begin_state(batch_size, func or sym.zeros, **keywords)

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info()]

    def _gate_weights(self) -> Iterator[tuple[str, list[str]]]:
        if self._mode:
            for name in self.params:
                yield name, [with_gate(name, gate) for gate in GATES[self._mode or ""]]

    def _cells_within(self) -> list[_OnSymbols]:
        return [cell for cell in self._children.values() if isinstance(cell, _OnSymbols)]

    def unpack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        """With an array for each gate, which is the same for a fused cell and a stack of plain ones."""
        args = dict(args)
        for name, parts in self._gate_weights():
            whole = args.pop(name)
            rows = len(whole) // len(parts)
            args |= {part: whole[index * rows : (index + 1) * rows].copy() for index, part in enumerate(parts)}
        for cell in self._cells_within():
            args = cell.unpack_weights(args)
        return args

    def pack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        args = dict(args)
        for name, parts in self._gate_weights():
            args[name] = nd.concat(*map(args.pop, parts), dim=0)
        for cell in self._cells_within():
            args = cell.pack_weights(args)
        return args


class RNNCell(_OnSymbols, cells.RNNCell):
    _mode = "rnn_tanh"

    def __init__(self, num_hidden: int, activation: str = "tanh", prefix: str = "rnn_", params: Any = None) -> None:
        cells.RNNCell.__init__(self, num_hidden, activation, prefix=prefix, params=params)


class LSTMCell(_OnSymbols, cells.LSTMCell):
    _mode = "lstm"

    def __init__(self, num_hidden: int, prefix: str = "lstm_", params: Any = None, forget_bias: float = 1.0) -> None:
        bias = initializer.LSTMBias(forget_bias)
        cells.LSTMCell.__init__(self, num_hidden, i2h_bias_initializer=bias, prefix=prefix, params=params)


class GRUCell(_OnSymbols, cells.GRUCell):
    _mode = "gru"

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: Any = None) -> None:
        cells.GRUCell.__init__(self, num_hidden, prefix=prefix, params=params)


class DropoutCell(_OnSymbols, cells.DropoutCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: Any = None) -> None:
        cells.DropoutCell.__init__(self, dropout, prefix=prefix, params=params)


# fmt: off
class SequentialRNNCell(_OnSymbols, cells.SequentialRNNCell): ...
class BidirectionalCell(_OnSymbols, cells.BidirectionalCell): ...
class ResidualCell(_OnSymbols, cells.ResidualCell): ...
class ZoneoutCell(_OnSymbols, cells.ZoneoutCell): ...
# fmt: on


class FusedRNNCell(_OnSymbols, cells.HybridRecurrentCell):
    """All layers and steps as one `RNN` operator."""

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._layout = FlatLayout(mode, num_hidden, num_layers, 1 + bool(bidirectional))
        self._dropout = dropout
        self._get_next_state = get_next_state
        init = initializer.FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._flat = self.params.get("parameters", init=init, allow_deferred_init=True)

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        mode, hidden, layers, directions, _ = self._layout
        return [{"shape": (layers * directions, batch_size, hidden), "__layout__": "LNC"}] * (1 + (mode == "lstm"))

    def hybrid_forward(self, F: Any, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("FusedRNNCell cannot be stepped. Please use unroll")

    def unroll(  # type: ignore[override]
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Any:
        def time_first(x: Any) -> Any:
            return sym.swapaxes(x, dim1=0, dim2=1) if axis else x

        self.reset()
        axis = layout.index("T")
        mode, hidden, layers, directions, _ = self._layout
        outputs, *states = sym.RNN(
            time_first(inputs) if isinstance(inputs, Tensor) else sym.stack(*inputs, axis=0),
            self._flat.var(),
            *(begin_state or self.begin_state()),
            mode=mode,
            state_size=hidden,
            num_layers=layers,
            bidirectional=directions == 2,
            p=self._dropout,
            state_outputs=self._get_next_state,
            name=f"{self._prefix}rnn",
        )
        return split_steps(outputs, length, 0) if merge_outputs is False else time_first(outputs), states

    def _unrolled(self, steps: Sequence[Any], states: Any, valid_length: Any) -> tuple[list[Any], Any]:
        outputs, states = self.unroll(len(steps), steps, states, merge_outputs=False)
        return outputs, states

    def unpack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        args = dict(args)
        flat = args.pop(self._flat.name)
        start = 0
        for name, shape in self._layout.by_gate(flat.size):
            args[self.params.prefix + name] = flat[start : start + prod(shape)].reshape(shape).copy()
            start += prod(shape)
        return args

    def pack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        args = dict(args)
        prefix = self.params.prefix
        first = args[prefix + with_gate("l0_i2h_weight", GATES[self._layout.mode][0])]
        parts = self._layout.by_gate(self._layout.size(first.shape[1]))
        args[self._flat.name] = nd.concat(*(args.pop(prefix + name).reshape(-1) for name, _ in parts), dim=0)
        return args

    def unfuse(self) -> SequentialRNNCell:
        """The same network from cells that can be stepped."""
        mode, hidden, layers, directions, _ = self._layout

        def cell(name: str) -> Any:
            if mode.startswith("rnn_"):
                return RNNCell(hidden, mode.removeprefix("rnn_"), self._prefix + name)
            return (LSTMCell if mode == "lstm" else GRUCell)(hidden, self._prefix + name)

        stack = SequentialRNNCell()
        for layer in range(layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer - 1}_"))
            ahead = cell(f"l{layer}_")
            both = directions == 2
            stack.add(BidirectionalCell(ahead, cell(f"r{layer}_"), f"{self._prefix}bi_l{layer}_") if both else ahead)
        return stack
