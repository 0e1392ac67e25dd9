"""Recurrent cells: one step at a time, or unrolled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mxdc.frontend.engine.invoke import call, invoke
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import Tensor
from mxdc.frontend.mxnet.gluon.block import Block
from mxdc.frontend.mxnet.gluon.hybrid import HybridBlock
from mxdc.frontend.mxnet.gluon.nn.basic import Layer, Stack
from mxdc.frontend.mxnet.operators import nd, np, sym
from mxdc.frontend.tracing.hybridize import watched

__all__ = [
    "BidirectionalCell", "DropoutCell", "GRUCell", "HybridRecurrentCell", "HybridSequentialRNNCell", "LSTMCell",
    "LSTMPCell", "ModifierCell", "RNNCell", "RecurrentCell", "ResidualCell", "SequentialRNNCell",
    "VariationalDropoutCell", "ZoneoutCell",
]  # fmt: skip


def blank_states(
    infos: Sequence[Mapping[str, Any]], func: Any, keywords: Mapping[str, Any], name: Callable[[int], str]
) -> list[Any]:
    func = func or (np.zeros if session.np_array else nd.zeros)
    states = []
    for index, info in enumerate(infos):
        given = {key: value for key, value in {**info, **keywords}.items() if key != "__layout__"}
        states.append(func(**given) if session.api == 2 else func(name=name(index), **given))
    return states


def states_like(cell: Any, x: Any, batch_axis: int) -> list[Any]:
    """Zero states for the batch of `x`. In a graph they follow its size, whatever that is on a later call."""
    if x._symbolic and not session.np_shape:
        return list(cell.begin_state(0, func=sym.zeros))
    if not x._symbolic and session.recorder is None:
        return list(
            cell.begin_state(x.shape[batch_axis], func=(np if x._numpy else nd).zeros, ctx=x._device, dtype=x._dtype)
        )
    column = call("sum", call("zeros_like", x), axis=batch_axis, exclude=True)
    states = []
    for info in cell.state_info(0):
        spread = call("Reshape", column, shape=[1 if size else -1 for size in info["shape"]])
        states.append(call("broadcast_to", spread, shape=info["shape"]))
    return states


def split_steps(inputs: Any, length: int, axis: int) -> list[Any]:
    if not isinstance(inputs, Tensor):
        return list(inputs)
    steps = call("split", inputs, axis=axis, num_outputs=length, squeeze_axis=1)
    return list(steps) if isinstance(steps, list) or steps._symbolic else [steps]


def _finished(outputs: Sequence[Any], axis: int, merge: bool | None, valid_length: Any) -> Any:
    if valid_length is None and not merge:
        return list(outputs)
    merged = call("stack", *outputs, axis=axis)
    if valid_length is not None:
        merged = call("SequenceMask", merged, valid_length, use_sequence_length=True, axis=axis)
    return merged if merge or merge is None else split_steps(merged, len(outputs), axis)


class RecurrentCell(Block):
    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        self._init_counter = self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        raise NotImplementedError

    def begin_state(self, batch_size: int = 0, func: Any = None, **keywords: Any) -> list[Any]:
        def name(_: int) -> str:
            self._init_counter += 1
            return f"{self._prefix}begin_state_{self._init_counter}"

        return blank_states(self.state_info(batch_size), func, keywords, name)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Any:
        def run(inputs: Any, states: Any, valid_length: Any) -> Any:
            self.reset()
            axis = layout.index("T")
            steps = split_steps(inputs, length, axis)
            with session.using(block=self if session.block is None else session.block):
                outputs, states = self._unrolled(steps, states or states_like(self, steps[0], 0), valid_length)
                return _finished(outputs, axis, merge_outputs, valid_length), states

        return watched(self._subject, run, (inputs, begin_state, valid_length), {})

    def _unrolled(self, steps: Sequence[Any], states: Any, valid_length: Any) -> tuple[list[Any], Any]:
        outputs = []
        history = []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
            history.append(states)
        if valid_length is not None:
            over_time = (call("stack", *each, axis=0) for each in zip(*history, strict=True))
            states = [call("SequenceLast", each, valid_length, use_sequence_length=True, axis=0) for each in over_time]
        return outputs, states

    def infer_shape(self, *args: Any, **keywords: Any) -> None:
        """Also 2.0's `infer_shape(layer, x, is_bidirectional)`."""
        if isinstance(args[0], int):
            self._fit(args[1].shape[-1])
        else:
            super().infer_shape(*args, **keywords)  # type: ignore[misc]

    def _fit(self, width: int) -> int:
        """Size the weights for inputs of this width, and return the outputs' width."""
        for child in self._children.values():
            width = child._fit(width) if isinstance(child, RecurrentCell) else width
        return width

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **keywords: Any) -> Any:
        if activation in ("tanh", "relu", "sigmoid", "softsign"):
            return getattr(F, activation)(inputs, **keywords)
        return (
            F.Activation(inputs, act_type=activation, **keywords) if isinstance(activation, str) else activation(inputs)
        )

    def _dispatch(self, *args: Any, **keywords: Any) -> Any:
        self._counter += 1
        return super()._dispatch(*args, **keywords)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    pass


class GatedCell(HybridRecurrentCell, Layer):
    _gates: int
    _states = 1
    _channel_axis = 1

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        *args: Any,
        **rest: Any,
    ) -> None:
        names = ("prefix", "params") if session.api == 1 else ()
        rest = by_name(type(self).__name__, (*names, "activation", "recurrent_activation"), args, rest)
        activation = rest.pop("activation", "tanh")
        recurrent_activation = rest.pop("recurrent_activation", "sigmoid")
        super().__init__(**rest)
        self._hidden_size = hidden_size
        self._input_size = input_size
        rows = self._gates * hidden_size
        self._activations = activation, recurrent_activation
        self.i2h_weight = self._parameter("i2h_weight", self._weight_shape("i2h", input_size), i2h_weight_initializer)
        self.h2h_weight = self._parameter(
            "h2h_weight", self._weight_shape("h2h", self._output_size()), h2h_weight_initializer
        )
        self._more_weights()
        self.i2h_bias = self._parameter("i2h_bias", (rows,), i2h_bias_initializer)
        self.h2h_bias = self._parameter("h2h_bias", (rows,), h2h_bias_initializer)

    def _more_weights(self) -> None:
        """Create the weights that come before the biases in the order of the parameters."""

    def _alias(self) -> str:
        return {1: "rnn", 3: "gru", 4: "lstm"}[self._gates]

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        widths = (self._output_size(), self._hidden_size)[: self._states]
        return [{"shape": (batch_size, width), "__layout__": "NC"} for width in widths]

    def _output_size(self) -> int:
        return self._hidden_size

    def _fit(self, width: int) -> int:
        self.i2h_weight.shape = self._weight_shape("i2h", width)
        return self._output_size()

    def _weight_shape(self, kind: str, width: int) -> tuple[int, ...]:
        return self._gates * self._hidden_size, width

    def _project(self, F: Any, kind: str, *inputs: Any, name: str) -> Any:
        return F.FullyConnected(*inputs, num_hidden=self._gates * self._hidden_size, name=name)

    def _by_gate(self, F: Any, x: Any, name: str) -> Any:
        return F.SliceChannel(x, num_outputs=self._gates, axis=self._channel_axis, name=name)

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, **params: Any) -> Any:
        step = f"t{self._counter}_"
        from_input, from_state = (
            self._project(F, kind, x, params[f"{kind}_weight"], params[f"{kind}_bias"], name=step + kind)
            for kind, x in (("i2h", inputs), ("h2h", states[0]))
        )
        states = self._next_states(F, from_input, from_state, states, step)
        return states[0], states

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        raise NotImplementedError

    def _summary(self) -> str:
        return f"{self.i2h_weight.shape[1] or None} -> {self.i2h_weight.shape[0]}"


class RNNCell(GatedCell):
    _gates = 1

    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **rest: Any) -> None:
        super().__init__(hidden_size, *args, **rest | {"activation": activation})

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        return [self._get_activation(F, from_input + from_state, self._activations[0], name=step + "out")]


class LSTMCell(GatedCell):
    _gates = 4
    _states = 2

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        squash, gate = self._activations
        parts = self._by_gate(F, F.elemwise_add(from_input, from_state, name=step + "plus0"), step + "slice")
        let_in, forget, candidate, let_out = (
            self._get_activation(F, part, squash if name == "c" else gate, name=step + name)
            for part, name in zip(parts, "ifco", strict=True)
        )
        memory = F.elemwise_add(forget * states[1], let_in * candidate, name=step + "state")
        squashed = F.Activation(memory, act_type=squash) if isinstance(squash, str) else squash(memory)
        return [F.elemwise_mul(let_out, squashed, name=step + "out"), memory]


class LSTMPCell(LSTMCell):
    """An LSTM whose output, which is also its first state, is projected to `projection_size` values."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        *args: Any,
        **rest: Any,
    ) -> None:
        self._projection_size = projection_size
        self._h2r_initializer = h2r_weight_initializer
        super().__init__(hidden_size, i2h_weight_initializer, h2h_weight_initializer, *args, **rest)

    def _more_weights(self) -> None:
        shape = (self._projection_size, self._hidden_size)
        self.h2r_weight = self._parameter("h2r_weight", shape, self._h2r_initializer)

    def _alias(self) -> str:
        return "lstmp"

    def _output_size(self) -> int:
        return self._projection_size

    def hybrid_forward(self, F: Any, inputs: Any, states: Any, **params: Any) -> Any:
        hidden, (_, memory) = super().hybrid_forward(F, inputs, states, **params)
        output = F.FullyConnected(hidden, params["h2r_weight"], num_hidden=self._projection_size, no_bias=True)
        return output, [output, memory]


class GRUCell(GatedCell):
    _gates = 3

    def _next_states(self, F: Any, from_input: Any, from_state: Any, states: Any, step: str) -> list[Any]:
        squash, gate = self._activations
        x = self._by_gate(F, from_input, step + "i2h_slice")
        h = self._by_gate(F, from_state, step + "h2h_slice")
        reset = self._get_activation(F, x[0] + h[0], gate, name=step + "r_act")
        keep = self._get_activation(F, x[1] + h[1], gate, name=step + "z_act")
        candidate = self._get_activation(F, x[2] + reset * h[2], squash, name=step + "h_act")
        return [F.elemwise_add((1.0 - keep) * candidate, keep * states[0], name=step + "out")]


class _SeveralCells(RecurrentCell):
    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def _cells(self) -> list[Any]:
        return list(self._children.values())

    def _with_states(self, states: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
        remaining = iter(states)
        return ((cell, [next(remaining) for _ in cell.state_info()]) for cell in self._cells())


class SequentialRNNCell(_SeveralCells, Stack):
    def forward(self, inputs: Any, states: Any) -> Any:
        return _through_all(self, inputs, states)

    def _unrolled(self, steps: Sequence[Any], states: Any, valid_length: Any) -> tuple[list[Any], Any]:
        return _layer_by_layer(self, steps, states, valid_length)


class HybridSequentialRNNCell(_SeveralCells, Stack, HybridRecurrentCell):
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        return _through_all(self, inputs, states)

    def _unrolled(self, steps: Sequence[Any], states: Any, valid_length: Any) -> tuple[list[Any], Any]:
        return _layer_by_layer(self, steps, states, valid_length)


def _through_all(stack: _SeveralCells, x: Any, states: Any) -> tuple[Any, list[Any]]:
    final = []
    for cell, own in stack._with_states(states):
        x, own = cell(x, own)
        final += own
    return x, final


def _layer_by_layer(
    stack: _SeveralCells, steps: Sequence[Any], states: Any, valid_length: Any
) -> tuple[list[Any], Any]:
    final = []
    for cell, own in stack._with_states(states):
        steps, own = cell._unrolled(steps, own, valid_length)
        final += own
    return list(steps), final


class BidirectionalCell(_SeveralCells, HybridRecurrentCell):
    def __init__(self, l_cell: Any, r_cell: Any, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def _fit(self, width: int) -> int:
        return sum(cell._fit(width) for cell in self._cells())

    def hybrid_forward(self, F: Any, *_: Any) -> Any:
        raise NotImplementedError("Bidirectional cannot be stepped. Please use unroll")

    def _unrolled(self, steps: Sequence[Any], states: Any, valid_length: Any) -> tuple[list[Any], Any]:
        def backwards(sequence: Sequence[Any]) -> list[Any]:
            if valid_length is None:
                return list(reversed(sequence))
            turned = call("SequenceReverse", call("stack", *sequence, axis=0), valid_length, use_sequence_length=True)
            return split_steps(turned, len(sequence), 0)

        (left, left_states), (right, right_states) = self._with_states(states)
        ahead, left_states = left._unrolled(steps, left_states, valid_length)
        behind, right_states = right._unrolled(backwards(steps), right_states, valid_length)
        outputs = [
            invoke("concat", pair, {"dim": 1}, name=f"{self._output_prefix}t{step}")
            for step, pair in enumerate(zip(ahead, backwards(behind), strict=True))
        ]
        return outputs, [*left_states, *right_states]


class DropoutCell(HybridRecurrentCell):
    def __init__(self, rate: float, axes: tuple[int, ...] = (), prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self._rate = rate
        self._axes = axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        if self._rate > 0:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states


class ModifierCell(HybridRecurrentCell):
    def __init__(self, base_cell: Any) -> None:
        with session.using(block_scope=None):
            super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    @property
    def params(self) -> Any:
        return self.base_cell.params

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return list(self.base_cell.state_info(batch_size))


class ResidualCell(ModifierCell):
    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), states

    def _unrolled(self, steps: Sequence[Any], states: Any, valid_length: Any) -> tuple[list[Any], Any]:
        outputs, states = self.base_cell._unrolled(steps, states, valid_length)
        return [output + step for output, step in zip(outputs, steps, strict=True)], states


def _mask(F: Any, rate: float, like: Any) -> Any:
    return F.Dropout(F.ones_like(like), p=rate)


class ZoneoutCell(ModifierCell):
    def __init__(self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs = zoneout_outputs
        self.zoneout_states = zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def reset(self) -> None:
        super().reset()
        self._prev_output: Any = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def mixed(rate: float, new: Any, old: Any) -> Any:
            if not rate:
                return new
            return F.where(_mask(F, rate, new), new, F.zeros_like(new) if old is None else old)

        output, new_states = self.base_cell(inputs, states)
        self._prev_output = mixed(self.zoneout_outputs, output, self._prev_output)
        return self._prev_output, [mixed(self.zoneout_states, *pair) for pair in zip(new_states, states, strict=True)]


class VariationalDropoutCell(ModifierCell):
    """Dropout with the same masks at every step, until `reset`."""

    def __init__(
        self, base_cell: Any, drop_inputs: float = 0.0, drop_states: float = 0.0, drop_outputs: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self._rates = {"inputs": drop_inputs, "states": drop_states, "outputs": drop_outputs}

    def _alias(self) -> str:
        return "vardrop"

    def reset(self) -> None:
        super().reset()
        self._masks: dict[str, Any] = {}

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def dropped(kind: str, x: Any) -> Any:
            if self._rates[kind] and kind not in self._masks:
                self._masks[kind] = _mask(F, self._rates[kind], x)
            return x * self._masks[kind] if self._rates[kind] else x

        output, states = self.base_cell(dropped("inputs", inputs), [dropped("states", states[0]), *states[1:]])
        return dropped("outputs", output), states
