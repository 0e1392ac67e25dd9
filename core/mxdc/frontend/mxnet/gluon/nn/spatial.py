"""Convolutions, pooling and other layers over one, two or three spatial axes."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import as_shape
from mxdc.frontend.mxnet.gluon.nn.basic import Activation, Layer

__all__ = [
    "AvgPool1D", "AvgPool2D", "AvgPool3D", "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D",
    "Conv3DTranspose", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D", "GlobalMaxPool1D", "GlobalMaxPool2D",
    "GlobalMaxPool3D", "MaxPool1D", "MaxPool2D", "MaxPool3D", "PixelShuffle1D", "PixelShuffle2D", "PixelShuffle3D",
    "ReflectionPad2D",
]  # fmt: skip


class Spatial(Layer):
    _rank: int
    _kwargs: dict[str, Any]

    def __init_subclass__(cls, rank: int | None = None) -> None:
        super().__init_subclass__()
        if rank is not None:
            cls._rank = rank

    def _each_axis(self, value: Any) -> tuple[int, ...]:
        sizes = as_shape(value) if hasattr(value, "__iter__") else (int(value),) * self._rank
        if len(sizes) != self._rank:
            raise AssertionError(f"{type(self).__name__} needs one number or {self._rank} of them, but got {value}")
        return sizes

    def _layout(self, layout: str | None) -> str:
        return layout or "NC" + "DHW"[-self._rank :]


class _Conv(Spatial):
    _operator = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        dtype: Any = "float32",
        **names: Any,
    ) -> None:
        super().__init__(**names)
        self._channels = channels
        self._in_channels = in_channels
        geometry = {"kernel": kernel_size, "stride": strides, "dilate": dilation, "pad": padding}
        self._kwargs = {key: self._each_axis(value) for key, value in geometry.items()}
        self._kwargs |= {
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": self._layout(layout),
        }
        first, second = (channels, in_channels) if self._operator == "Convolution" else (in_channels, channels)
        shape = [first, *self._kwargs["kernel"]]
        shape.insert(self._kwargs["layout"].index("C"), second // groups)
        with self.name_scope():
            self.weight = self._parameter("weight", tuple(shape), weight_initializer, dtype=dtype)
            self.bias = self._parameter("bias", (channels,), bias_initializer, dtype=dtype) if use_bias else None
            self.act = None if activation is None else Activation(activation, prefix=activation + "_")

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._operator)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)

    def _summary(self) -> str:
        given = self._kwargs
        shape = self.weight.shape
        shape = shape[1::-1] if session.api == 2 and self._operator == "Deconvolution" else shape
        parts = [f"{shape[1] or None} -> {shape[0]}", f"kernel_size={given['kernel']}", f"stride={given['stride']}"]
        if any(given["pad"]):
            parts.append(f"padding={given['pad']}")
        if max(given["dilate"]) > 1:
            parts.append(f"dilation={given['dilate']}")
        if given["num_group"] > 1:
            parts.append(f"groups={given['num_group']}")
        if self.bias is None:
            parts.append("bias=False")
        if self.act is not None:
            parts.append(repr(self.act))
        return ", ".join(parts)


class _ConvTranspose(_Conv):
    _operator = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **rest: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **rest)
        self._kwargs["adj"] = self._each_axis(output_padding)


class _MaxPool(Spatial):
    _kind = "max"

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        *args: Any,
        **names: Any,
    ) -> None:
        # MXNet's layers disagree on the order of these two.
        order = ("layout", "ceil_mode") if args and isinstance(args[0], str) else ("ceil_mode", "layout")
        names = by_name(type(self).__name__, order, args, names)
        layout = names.pop("layout", None)
        ceil_mode = names.pop("ceil_mode", False)
        super().__init__(**names)
        geometry = {"kernel": pool_size, "stride": pool_size if strides is None else strides, "pad": padding}
        self._kwargs = {key: self._each_axis(value) for key, value in geometry.items()}
        self._kwargs |= {"global_pool": False, "pool_type": self._kind, "layout": self._layout(layout)}
        self._kwargs["pooling_convention"] = "full" if ceil_mode else "valid"

    def _alias(self) -> str:
        return "pool"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def _summary(self) -> str:
        text = "size={kernel}, stride={stride}, padding={pad}, ceil_mode={0}, global_pool={global_pool}, "
        text += "pool_type={pool_type}, layout={layout}"
        return text.format(self._kwargs["pooling_convention"] == "full", **self._kwargs)


class _AvgPool(_MaxPool):
    _kind = "avg"

    def __init__(self, pool_size: Any = 2, strides: Any = None, padding: Any = 0, *args: Any, **rest: Any) -> None:
        rest = by_name(type(self).__name__, ["count_include_pad"], args[2:], rest)
        count_include_pad = rest.pop("count_include_pad", True)
        super().__init__(pool_size, strides, padding, *args[:2], **rest)
        self._kwargs["count_include_pad"] = count_include_pad


class _GlobalMaxPool(_MaxPool):
    def __init__(self, layout: str | None = None, **names: Any) -> None:
        super().__init__(1, None, 0, layout=layout, ceil_mode=True, **names)
        self._kwargs["global_pool"] = True


class _GlobalAvgPool(_GlobalMaxPool):
    _kind = "avg"


class _PixelShuffle(Spatial):
    def __init__(self, factor: Any, **names: Any) -> None:
        super().__init__(**names)
        self._factors = self._each_axis(factor)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # Each factor leaves the channels for the place after its own axis, the last one first.
        for axis, factor in reversed(list(enumerate(self._factors))):
            x = F.reshape(x, shape=(0, -4, -1, factor, -2))
            order = [0, 1, *range(3, 3 + self._rank)]
            order.insert(3 + axis, 2)
            x = F.reshape(F.transpose(x, axes=order), shape=(0,) * (2 + axis) + (-3, -2))
        return x

    def _summary(self) -> str:
        return str(self._factors)


class ReflectionPad2D(Layer):
    def __init__(self, padding: Any = 0, **names: Any) -> None:
        super().__init__(**names)
        self._padding = (0,) * 4 + (padding,) * 4 if isinstance(padding, int) else padding

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)


# fmt: off
class Conv1D(_Conv, rank=1): ...
class Conv2D(_Conv, rank=2): ...
class Conv3D(_Conv, rank=3): ...
class Conv1DTranspose(_ConvTranspose, rank=1): ...
class Conv2DTranspose(_ConvTranspose, rank=2): ...
class Conv3DTranspose(_ConvTranspose, rank=3): ...
class MaxPool1D(_MaxPool, rank=1): ...
class MaxPool2D(_MaxPool, rank=2): ...
class MaxPool3D(_MaxPool, rank=3): ...
class AvgPool1D(_AvgPool, rank=1): ...
class AvgPool2D(_AvgPool, rank=2): ...
class AvgPool3D(_AvgPool, rank=3): ...
class GlobalMaxPool1D(_GlobalMaxPool, rank=1): ...
class GlobalMaxPool2D(_GlobalMaxPool, rank=2): ...
class GlobalMaxPool3D(_GlobalMaxPool, rank=3): ...
class GlobalAvgPool1D(_GlobalAvgPool, rank=1): ...
class GlobalAvgPool2D(_GlobalAvgPool, rank=2): ...
class GlobalAvgPool3D(_GlobalAvgPool, rank=3): ...
class PixelShuffle1D(_PixelShuffle, rank=1): ...
class PixelShuffle2D(_PixelShuffle, rank=2): ...
class PixelShuffle3D(_PixelShuffle, rank=3): ...
# fmt: on
