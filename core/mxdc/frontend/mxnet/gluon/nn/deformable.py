"""Convolutions that learn where to sample their input."""

from __future__ import annotations

from math import prod
from typing import Any

from mxdc.frontend.mxnet.gluon.nn.basic import Activation
from mxdc.frontend.mxnet.gluon.nn.spatial import Spatial

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class DeformableConvolution(Spatial, rank=2):
    """An ordinary convolution gives each tap's offset, and in the modulated form also its weight."""

    _modulated = False

    def __init__(
        self,
        channels: int,
        kernel_size: Any = 1,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        **names: Any,
    ) -> None:
        super().__init__(**names)
        geometry = {"kernel": kernel_size, "stride": strides, "dilate": dilation, "pad": padding}
        self._kwargs = {key: self._each_axis(value) for key, value in geometry.items()}
        self._kwargs |= {"num_group": groups, "layout": layout}
        self._channels = channels
        self._sampling_groups = num_deformable_group
        self._taps = num_deformable_group * prod(self._kwargs["kernel"])
        self._sampling_channels = self._taps * (3 if self._modulated else 2)
        layers = [
            ("offset", self._sampling_channels, offset_weight_initializer, offset_bias_initializer, offset_use_bias),
            ("deformable_conv", channels, weight_initializer, bias_initializer, use_bias),
        ]
        with self.name_scope():
            for name, filters, weight_init, bias_init, has_bias in layers[:: -1 if self._modulated else 1]:
                shape = (filters, in_channels // groups, *self._kwargs["kernel"])
                setattr(self, f"{name}_weight", self._parameter(f"{name}_weight", shape, weight_init))
                if has_bias:
                    setattr(self, f"{name}_bias", self._parameter(f"{name}_bias", (filters,), bias_init))
            self.act = None if activation is None else Activation(activation, prefix=activation + "_")

    def _alias(self) -> str:
        return "modulated_deformable_conv" if self._modulated else "deformable_conv"

    def hybrid_forward(self, F: Any, x: Any, **params: Any) -> Any:
        def convolve(operator: Any, layer: str, *inputs: Any, **attributes: Any) -> Any:
            weight = params[f"{layer}_weight"]
            bias = params.get(f"{layer}_bias")
            return operator(*inputs, weight, bias, no_bias=bias is None, **self._kwargs, **attributes)

        sampling = [convolve(F.Convolution, "offset", x, num_filter=self._sampling_channels)]
        if self._modulated:
            offsets = F.slice_axis(sampling[0], axis=1, begin=0, end=2 * self._taps)
            sampling = [offsets, F.sigmoid(F.slice_axis(sampling[0], axis=1, begin=2 * self._taps, end=None)) * 2]
        operator = F.contrib.ModulatedDeformableConvolution if self._modulated else F.contrib.DeformableConvolution
        sizes = {"num_filter": self._channels, "num_deformable_group": self._sampling_groups}
        y = convolve(operator, "deformable_conv", x, *sampling, name="fwd", **sizes)
        return y if self.act is None else self.act(y)


class ModulatedDeformableConvolution(DeformableConvolution):
    _modulated = True
