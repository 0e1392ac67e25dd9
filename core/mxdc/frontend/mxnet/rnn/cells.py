"""The cells of 1.x's symbol API that have weights: plain ones, which can be stepped, and the fused one."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

from mxdc.frontend.engine.tensor import Tensor
from mxdc.frontend.mxnet import initializer
from mxdc.frontend.mxnet.operators import nd, sym
from mxdc.frontend.mxnet.rnn.base import BaseRNNCell, as_steps
from mxdc.frontend.mxnet.rnn.combined import BidirectionalCell, DropoutCell, SequentialRNNCell
from mxdc.frontend.training.rnn_weights import GATES, FlatLayout, with_gate

__all__ = ["FusedRNNCell", "GRUCell", "LSTMCell", "RNNCell"]


class _Gated(BaseRNNCell):
    _states = 1

    def __init__(self, num_hidden: int, prefix: str, params: Any, bias_init: Any = None) -> None:
        super().__init__(prefix, params)
        self._num_hidden = num_hidden
        self._iW = self.params.get("i2h_weight")
        self._iB = self.params.get("i2h_bias", init=bias_init)
        self._hW = self.params.get("h2h_weight")
        self._hB = self.params.get("h2h_bias")

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [{"shape": (0, self._num_hidden), "__layout__": "NC"} for _ in range(self._states)]

    def __call__(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        self._counter += 1
        step = f"{self._prefix}t{self._counter}_"
        rows = self._num_hidden * len(self._gate_names)
        from_input = sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=rows, name=f"{step}i2h")
        from_state = sym.FullyConnected(states[0], self._hW, self._hB, num_hidden=rows, name=f"{step}h2h")
        states = self._next_states(from_input, from_state, states, step)
        return states[0], states

    def _next_states(self, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        raise NotImplementedError


class RNNCell(_Gated):
    _gate_names = GATES["rnn_tanh"]

    def __init__(self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: Any = None) -> None:
        super().__init__(num_hidden, prefix, params)
        self._activation = activation

    def _next_states(self, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        return [self._get_activation(from_input + from_state, self._activation, name=f"{step}out")]


class LSTMCell(_Gated):
    _gate_names = GATES["lstm"]
    _states = 2

    def __init__(self, num_hidden: int, prefix: str = "lstm_", params: Any = None, forget_bias: float = 1.0) -> None:
        super().__init__(num_hidden, prefix, params, initializer.LSTMBias(forget_bias))

    def _next_states(self, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        parts = sym.split(from_input + from_state, num_outputs=4, name=f"{step}slice")
        let_in, forget, candidate, let_out = (
            sym.Activation(part, act_type="tanh" if gate == "c" else "sigmoid", name=step + gate)
            for part, gate in zip(parts, "ifco", strict=True)
        )
        memory = sym.elemwise_add(forget * states[1], let_in * candidate, name=f"{step}state")
        return [sym.elemwise_mul(let_out, sym.Activation(memory, act_type="tanh"), name=f"{step}out"), memory]


class GRUCell(_Gated):
    _gate_names = GATES["gru"]

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: Any = None) -> None:
        super().__init__(num_hidden, prefix, params)

    def _next_states(self, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        x = sym.split(from_input, num_outputs=3, name=f"{step}i2h_slice")
        h = sym.split(from_state, num_outputs=3, name=f"{step}h2h_slice")
        reset = sym.Activation(x[0] + h[0], act_type="sigmoid", name=f"{step}r_act")
        keep = sym.Activation(x[1] + h[1], act_type="sigmoid", name=f"{step}z_act")
        candidate = sym.Activation(x[2] + reset * h[2], act_type="tanh", name=f"{step}h_act")
        return [sym.elemwise_add((1.0 - keep) * candidate, keep * states[0], name=f"{step}out")]


class FusedRNNCell(BaseRNNCell):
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
        self._flat = self.params.get("parameters", init=init)

    @property
    def state_info(self) -> list[dict[str, Any]]:
        mode, hidden, layers, directions, _ = self._layout
        return [{"shape": (layers * directions, 0, hidden), "__layout__": "LNC"}] * (2 if mode == "lstm" else 1)

    def unroll(
        self, length: int, inputs: Any, begin_state: Any = None, layout: str = "NTC", merge_outputs: bool | None = None
    ) -> Any:
        def time_first(x: Any) -> Any:
            return sym.swapaxes(x, dim1=0, dim2=1) if axis else x

        self.reset()
        axis = layout.index("T")
        mode, hidden, layers, directions, _ = self._layout
        outputs, *states = sym.RNN(
            time_first(inputs) if isinstance(inputs, Tensor) else sym.stack(*inputs, axis=0),
            self._flat,
            *(begin_state or self.begin_state()),
            mode=mode,
            state_size=hidden,
            num_layers=layers,
            bidirectional=directions == 2,
            p=self._dropout,
            state_outputs=self._get_next_state,
            name=f"{self._prefix}rnn",
        )
        return as_steps(outputs, length, 0) if merge_outputs is False else time_first(outputs), states

    def unpack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        args = dict(args)
        flat = args.pop(self._flat.name)
        start = 0
        for name, shape in self._layout.by_gate(flat.size):
            args[self.params._prefix + name] = flat[start : start + prod(shape)].reshape(shape).copy()
            start += prod(shape)
        return args

    def pack_weights(self, args: Mapping[str, Any]) -> dict[str, Any]:
        args = dict(args)
        prefix = self.params._prefix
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
            stack.add(
                BidirectionalCell(ahead, cell(f"r{layer}_"), None, f"{self._prefix}bi_l{layer}_") if both else ahead
            )
        return stack
