"""Recurrent cells whose inputs and states are images, with convolutions in the place of dense layers."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.mxnet.gluon.nn.spatial import Spatial
from mxdc.frontend.mxnet.gluon.rnn.cells import GatedCell, GRUCell, LSTMCell, RNNCell

__all__ = [
    "Conv1DGRUCell", "Conv1DLSTMCell", "Conv1DRNNCell", "Conv2DGRUCell", "Conv2DLSTMCell", "Conv2DRNNCell",
    "Conv3DGRUCell", "Conv3DLSTMCell", "Conv3DRNNCell",
]  # fmt: skip


class _Convolutional(GatedCell, Spatial):
    def __init__(
        self,
        input_shape: tuple[int, ...],
        hidden_channels: int,
        i2h_kernel: Any,
        h2h_kernel: Any,
        i2h_pad: Any = 0,
        i2h_dilate: Any = 1,
        h2h_dilate: Any = 1,
        *args: Any,
        **rest: Any,
    ) -> None:
        names = ("conv_layout", "activation", "prefix", "params")  # after the four initializers
        rest = by_name(type(self).__name__, names, args[4:], rest)
        self._conv_layout = self._layout(rest.pop("conv_layout", None))
        self._channel_axis = self._conv_layout.index("C")
        kernel, pad, dilate, own_kernel, own_dilate = map(
            self._each_axis, (i2h_kernel, i2h_pad, i2h_dilate, h2h_kernel, h2h_dilate)
        )
        if not all(size % 2 for size in own_kernel):
            raise AssertionError(f"Only support odd number, get h2h_kernel= {h2h_kernel}")
        same = tuple(gap * (size // 2) for size, gap in zip(own_kernel, own_dilate, strict=True))
        self._windows = {
            "i2h": {"kernel": kernel, "pad": pad, "dilate": dilate},
            "h2h": {"kernel": own_kernel, "pad": same, "dilate": own_dilate},
        }
        sizes = list(input_shape)
        channels = sizes.pop(self._channel_axis - 1)
        self._sizes = [n + 2 * p - d * (k - 1) for n, p, d, k in zip(sizes, pad, dilate, kernel, strict=True)]
        rest["input_size"] = channels
        GatedCell.__init__(self, hidden_channels, *args[:4], **rest)

    def _alias(self) -> str:
        return f"conv_{super()._alias()}"

    def _shape(self, first: int, channels: int, sizes: Any) -> tuple[int, ...]:
        return (first, channels, *sizes) if self._channel_axis == 1 else (first, *sizes, channels)

    def _weight_shape(self, kind: str, width: int) -> tuple[int, ...]:
        return self._shape(self._gates * self._hidden_size, width, self._windows[kind]["kernel"])

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        shape = self._shape(batch_size, self._hidden_size, self._sizes)
        return [{"shape": shape, "__layout__": self._conv_layout}] * self._states

    def _fit(self, width: int) -> int:
        return self._hidden_size

    def _project(self, F: Any, kind: str, *inputs: Any, name: str) -> Any:
        filters = self._gates * self._hidden_size
        return F.Convolution(*inputs, num_filter=filters, layout=self._conv_layout, name=name, **self._windows[kind])


# fmt: off
class Conv1DRNNCell(_Convolutional, RNNCell, rank=1): ...
class Conv2DRNNCell(_Convolutional, RNNCell, rank=2): ...
class Conv3DRNNCell(_Convolutional, RNNCell, rank=3): ...
class Conv1DLSTMCell(_Convolutional, LSTMCell, rank=1): ...
class Conv2DLSTMCell(_Convolutional, LSTMCell, rank=2): ...
class Conv3DLSTMCell(_Convolutional, LSTMCell, rank=3): ...
class Conv1DGRUCell(_Convolutional, GRUCell, rank=1): ...
class Conv2DGRUCell(_Convolutional, GRUCell, rank=2): ...
class Conv3DGRUCell(_Convolutional, GRUCell, rank=3): ...
# fmt: on
