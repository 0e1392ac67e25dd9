"""Recurrent layers, on the fused operator. 1.x has a parameter for each matrix, and 2.0 one flat vector."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list, by_name
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet import initializer
from mxdc.frontend.mxnet.gluon.nn.basic import Layer
from mxdc.frontend.mxnet.gluon.rnn.cells import blank_states, states_like
from mxdc.frontend.training.rnn_weights import FlatLayout

__all__ = ["GRU", "LSTM", "RNN"]


class _ByPart(initializer.Initializer):
    """Fills the flat vector one matrix at a time, each with its own initializer."""

    def __init__(self, layer: _RNNLayer) -> None:
        super().__init__()
        self._layer = layer

    def _values(self, name: Any, shape: tuple[int, ...]) -> Any:
        parts = []
        for part, part_shape, init in self._layer._parts(self._layer._input_size):
            parts.append(array_of(np.zeros(part_shape, np.float32), numpy=True))
            initializer.create(init or name.global_init)._init_weight(part, parts[-1])
        return np.concatenate([part._data().ravel() for part in parts])


class _RNNLayer(Layer):
    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        use_sequence_length: bool = False,
        **names: Any,
    ) -> None:
        super().__init__(**names)
        if layout not in ("TNC", "NTC"):
            raise AssertionError(f"Invalid layout {layout}; must be one of ['TNC' or 'NTC']")
        self._mode = mode
        self._hidden_size = hidden_size
        self._num_layers = num_layers
        self._layout = layout
        self._dir = 1 + bool(bidirectional)
        self._input_size = input_size
        self._projection_size = projection_size or None
        self._dropout = dropout
        self._dtype = dtype
        self._use_sequence_length = use_sequence_length
        self._clipping = {
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
        }
        self._initializers = {
            "i2h_weight": i2h_weight_initializer,
            "h2h_weight": h2h_weight_initializer,
            "h2r_weight": h2r_weight_initializer,
            "i2h_bias": i2h_bias_initializer,
            "h2h_bias": h2h_bias_initializer,
        }
        if session.api == 2:
            self.rnn_param = self._parameter("rnn_param", (-1,), _ByPart(self), dtype=dtype)
            return
        for name, shape, init in sorted(self._parts(input_size), key=lambda part: _by_layer(part[0])):
            setattr(self, name, self._parameter(name, shape, init, dtype=dtype))

    def _parts(self, input_size: int) -> Iterator[tuple[str, tuple[int, ...], Any]]:
        """Names, shapes and initializers, in the order of the flat vector."""
        layout = FlatLayout(self._mode, self._hidden_size, self._num_layers, self._dir, self._projection_size)
        for name, shape in layout.parts(input_size):
            yield name, shape, self._initializers[name.partition("_")[2]]

    def _saved_name(self, attribute: str) -> str:
        """1.x saves each matrix under its name in a stack of cells."""
        if attribute == "rnn_param":
            return attribute
        cell, _, part = attribute.partition("_")
        direction = f"{cell[0]}_cell." if self._dir == 2 else ""
        return f"_unfused.{cell[1:]}.{direction}{part}"

    def _converted(self, saved: Mapping[str, Any], path: str) -> Mapping[str, Any]:
        """Build 2.0's flat vector from the matrices that 1.x saved."""
        keys = [path + self._saved_name(name) for name, _, _ in self._parts(0)]
        if "rnn_param" not in self._reg_params or not all(key in saved for key in keys):
            return saved
        rest = dict(saved)
        self._input_size = saved[keys[0]].shape[1]
        flat = np.concatenate([rest.pop(key)._dense().ravel() for key in keys])
        return rest | {f"{path}rnn_param": array_of(flat, numpy=True)}

    def infer_shape(self, inputs: Any, *_: Any, **__: Any) -> None:
        self._input_size = inputs.shape[2]
        parts = list(self._parts(self._input_size))
        if "rnn_param" in self._reg_params:
            self.rnn_param.shape = (sum(prod(shape) for _, shape, _ in parts),)
        else:
            for name, shape, _init in parts:
                self._reg_params[name].shape = shape

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        widths = [self._projection_size or self._hidden_size, self._hidden_size][: 1 + (self._mode == "lstm")]
        return [
            {"shape": (self._num_layers * self._dir, batch_size, width), "__layout__": "LNC", "dtype": self._dtype}
            for width in widths
        ]

    def begin_state(self, batch_size: int = 0, func: Any = None, **keywords: Any) -> list[Any]:
        return blank_states(self.state_info(batch_size), func, keywords, lambda index: f"h0_{index}")

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any = None, sequence_length: Any = None, **params: Any
    ) -> Any:
        if self._layout == "NTC":
            inputs = F.swapaxes(inputs, dim1=0, dim2=1)
        given = None if states is None else as_list(states)
        if given is not None and not inputs._symbolic:
            for state, info in zip(given, self.state_info(inputs.shape[1]), strict=True):
                if state.shape != info["shape"]:
                    raise ValueError(f"Invalid recurrent state shape. Expecting {info['shape']}, got {state.shape}.")
        flat = params.get("rnn_param")
        if flat is None:
            flat = F._rnn_param_concat(*(F.reshape(params[name], shape=(-1,)) for name, _, _ in self._parts(0)), dim=0)
        outputs, *final = F.RNN(
            inputs,
            flat,
            *(given or states_like(self, inputs, 1)),
            *([sequence_length] if self._use_sequence_length else []),
            mode=self._mode,
            num_layers=self._num_layers,
            bidirectional=self._dir == 2,
            state_size=self._hidden_size,
            state_outputs=True,
            p=self._dropout,
            projection_size=self._projection_size,
            use_sequence_length=self._use_sequence_length,
            **self._clipping,
        )
        if self._layout == "NTC":
            outputs = F.swapaxes(outputs, dim1=0, dim2=1)
        return outputs if given is None else (outputs, final)

    def _summary(self) -> str:
        parts = [f"{self._input_size or None} -> {self._hidden_size}", self._layout]
        if self._num_layers != 1:
            parts.append(f"num_layers={self._num_layers}")
        if self._dropout:
            parts.append(f"dropout={self._dropout}")
        if self._dir == 2:
            parts.append("bidirectional")
        return ", ".join(parts)


def _by_layer(name: str) -> tuple[int, str, bool]:
    """The order in which 1.x lists the parameters."""
    return int(name[1 : name.index("_")]), name[0], "h2r" in name


_INITIALIZERS = ("i2h_weight_initializer", "h2h_weight_initializer", "i2h_bias_initializer", "h2h_bias_initializer")


class RNN(_RNNLayer):
    def __init__(
        self, hidden_size: int, num_layers: int = 1, activation: str = "relu", *args: Any, **rest: Any
    ) -> None:
        rest = by_name("RNN", (*_INITIALIZERS, "input_size", "dtype"), args[3:], rest)
        super().__init__(f"rnn_{activation}", hidden_size, num_layers, *args[:3], **rest)


class LSTM(_RNNLayer):
    def __init__(self, *args: Any, **rest: Any) -> None:
        super().__init__("lstm", *args, **rest)


class GRU(_RNNLayer):
    def __init__(self, *args: Any, **rest: Any) -> None:
        super().__init__("gru", *args[:10], **by_name("GRU", ["dtype"], args[10:], rest))
