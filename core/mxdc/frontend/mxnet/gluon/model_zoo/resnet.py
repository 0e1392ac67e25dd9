"""Residual networks (He et al., 2015 and 2016). Attribute names and layer order are those of MXNet's weight files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mxdc.frontend.mxnet.gluon import HybridBlock, nn
from mxdc.frontend.mxnet.gluon.model_zoo.networks import Classifier, chain

DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _conv(channels: int, size: int, stride: int = 1, in_channels: int = 0, use_bias: bool = False) -> Any:
    return nn.Conv2D(channels, size, stride, size // 2, use_bias=use_bias, in_channels=in_channels)


class BasicBlockV1(HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **names: Any
    ) -> None:
        super().__init__(**names)
        layers = [
            each for conv in self._convolutions(channels, stride, in_channels) for each in (conv, nn.BatchNorm(), None)
        ]
        self.body = chain(*(nn.Activation("relu") if layer is None else layer for layer in layers[:-1]))
        self.downsample = chain(_conv(channels, 1, stride, in_channels), nn.BatchNorm()) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[Any]:
        return [_conv(channels, 3, stride, in_channels), _conv(channels, 3, 1, channels)]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(self.body(x) + (x if self.downsample is None else self.downsample(x)), act_type="relu")


class BottleneckV1(BasicBlockV1):
    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[Any]:
        narrow = channels // 4
        return [_conv(narrow, 1, stride, use_bias=True), _conv(narrow, 3, 1, narrow), _conv(channels, 1, use_bias=True)]


class BasicBlockV2(HybridBlock):
    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **names: Any
    ) -> None:
        super().__init__(**names)
        convolutions = self._convolutions(channels, stride, in_channels)
        for number, conv in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", conv)
        self._depth = len(convolutions)
        self.downsample = _conv(channels, 1, stride, in_channels) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[Any]:
        return [_conv(channels, 3, stride, in_channels), _conv(channels, 3, 1, channels)]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(self._children[f"bn{number}"](x), act_type="relu")
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = self._children[f"conv{number}"](x)
        return x + shortcut


class BottleneckV2(BasicBlockV2):
    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[Any]:
        return [_conv(channels // 4, 1), _conv(channels // 4, 3, stride, channels // 4), _conv(channels, 1)]


class ResNetV1(Classifier):
    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **names: Any,
    ) -> None:
        super().__init__(**names)
        with self.name_scope():
            self.features = chain(*self._before())
            if thumbnail:
                self.features.add(_conv(channels[0], 3))
            else:
                self.features.add(
                    _conv(channels[0], 7, 2), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1)
                )
            for number, (count, before, width) in enumerate(zip(layers, channels, channels[1:], strict=False), 1):
                stage = nn.HybridSequential(prefix=f"stage{number}_")
                with stage.name_scope():
                    stage.add(block(width, min(number, 2), width != before, in_channels=before, prefix=""))
                    stage.add(*(block(width, 1, in_channels=width, prefix="") for _ in range(count - 1)))
                self.features.add(stage)
            self.features.add(*self._after())
            self.output = nn.Dense(classes, in_units=channels[-1])

    def _before(self) -> list[Any]:
        return []

    def _after(self) -> list[Any]:
        return [nn.GlobalAvgPool2D()]


class ResNetV2(ResNetV1):
    def _before(self) -> list[Any]:
        return [nn.BatchNorm(scale=False, center=False)]

    def _after(self) -> list[Any]:
        return [nn.BatchNorm(), nn.Activation("relu"), nn.GlobalAvgPool2D(), nn.Flatten()]


def build(version: int, depth: int, **settings: Any) -> Any:
    network, basic, bottleneck = (
        (ResNetV1, BasicBlockV1, BottleneckV1) if version == 1 else (ResNetV2, BasicBlockV2, BottleneckV2)
    )
    widths = [width * (4 if depth >= 50 else 1) for width in (64, 128, 256, 512)]
    return network(bottleneck if depth >= 50 else basic, DEPTHS[depth], [64, *widths], **settings)
