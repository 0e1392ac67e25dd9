"""AlexNet, VGG, MobileNet, SqueezeNet and DenseNet. Names and layer order are those of MXNet's weight files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mxdc.frontend.mxnet import initializer
from mxdc.frontend.mxnet.gluon import HybridBlock, nn
from mxdc.frontend.mxnet.gluon.contrib import HybridConcurrent

VGG_LAYERS = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
VGG_WIDTHS = (64, 128, 256, 512, 512)
DENSENET_SIZES = {
    121: (64, 32, (6, 12, 24, 16)),
    161: (96, 48, (6, 12, 36, 24)),
    169: (64, 32, (6, 12, 32, 32)),
    201: (64, 32, (6, 12, 48, 32)),
}


def chain(*layers: Any) -> Any:
    stack = nn.HybridSequential(prefix="")
    stack.add(*layers)
    return stack


def _side_by_side(*paths: Any) -> Any:
    joined = HybridConcurrent(axis=1, prefix="")
    joined.add(*paths)
    return joined


class Classifier(HybridBlock):
    features: Any
    output: Any

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))


def _dense_head(**settings: Any) -> list[Any]:
    return [layer for _ in range(2) for layer in (nn.Dense(4096, "relu", **settings), nn.Dropout(0.5))]


class AlexNet(Classifier):
    def __init__(self, classes: int = 1000, **names: Any) -> None:
        super().__init__(**names)
        with self.name_scope():
            self.features = chain()
            for width, size, stride, pad, pools in (
                (64, 11, 4, 2, True), (192, 5, 1, 2, True), (384, 3, 1, 1, False),
                (256, 3, 1, 1, False), (256, 3, 1, 1, True),
            ):  # fmt: skip
                self.features.add(nn.Conv2D(width, size, stride, pad, activation="relu"))
                if pools:
                    self.features.add(nn.MaxPool2D(3, 2))
            self.features.add(nn.Flatten(), *_dense_head())
            self.output = nn.Dense(classes)


class VGG(Classifier):
    def __init__(
        self, layers: Sequence[int], filters: Sequence[int], classes: int = 1000, batch_norm: bool = False, **names: Any
    ):
        super().__init__(**names)
        spread = initializer.Xavier("gaussian", "out", 2)
        with self.name_scope():
            self.features = chain()
            for count, width in zip(layers, filters, strict=True):
                for _ in range(count):
                    self.features.add(nn.Conv2D(width, 3, padding=1, weight_initializer=spread))
                    self.features.add(*(nn.BatchNorm() for _ in range(batch_norm)), nn.Activation("relu"))
                self.features.add(nn.MaxPool2D(strides=2))
            self.features.add(*_dense_head(weight_initializer="normal"))
            self.output = nn.Dense(classes, weight_initializer="normal")


class RELU6(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


def _normalised(width: int, size: int = 1, stride: int = 1, groups: int = 1) -> list[Any]:
    return [nn.Conv2D(width, size, stride, size // 2, groups=groups, use_bias=False), nn.BatchNorm()]


class MobileNet(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **names: Any) -> None:
        super().__init__(**names)
        widths = [int(width * multiplier) for width in (32, 64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)]
        with self.name_scope():
            self.features = chain(*_normalised(widths[0], 3, 2), nn.Activation("relu"))
            for before, width, stride in zip(widths, widths[1:], (1, 2, 1, 2, 1, 2, 1, 1, 1, 1, 1, 2, 1), strict=False):
                self.features.add(*_normalised(before, 3, stride, before), nn.Activation("relu"))
                self.features.add(*_normalised(width), nn.Activation("relu"))
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class LinearBottleneck(HybridBlock):
    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **names: Any) -> None:
        super().__init__(**names)
        self.use_shortcut = stride == 1 and in_channels == channels
        wide = in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(
                *_normalised(wide), RELU6(), *_normalised(wide, 3, stride, wide), RELU6(), *_normalised(channels)
            )

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNetV2(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **names: Any) -> None:
        super().__init__(**names)
        with self.name_scope():
            self.features = nn.HybridSequential(prefix="features_")
            with self.features.name_scope():
                before = int(32 * multiplier)
                self.features.add(*_normalised(before, 3, 2), RELU6())
                for expansion, width, count, stride in (
                    (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2),
                    (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1),
                ):  # fmt: skip
                    for index in range(count):
                        self.features.add(
                            LinearBottleneck(before, int(width * multiplier), expansion, 1 if index else stride)
                        )
                        before = int(width * multiplier)
                self.features.add(*_normalised(int(1280 * max(multiplier, 1))), RELU6(), nn.GlobalAvgPool2D())
            self.output = nn.HybridSequential(prefix="output_")
            with self.output.name_scope():
                scores = nn.Conv2D(channels=classes, kernel_size=1, use_bias=False, prefix="pred_")
                self.output.add(scores, nn.Flatten())


def _rectified(width: int, size: int) -> Any:
    return chain(nn.Conv2D(width, size, padding=size // 2), nn.Activation("relu"))


class SqueezeNet(Classifier):
    def __init__(self, version: str, classes: int = 1000, **names: Any) -> None:
        super().__init__(**names)
        stem, pools_before = {"1.0": ((96, 7), (0, 3, 7)), "1.1": ((64, 3), (0, 2, 4))}[version]
        with self.name_scope():
            self.features = chain(nn.Conv2D(*stem, 2), nn.Activation("relu"))
            for index, narrow in enumerate((16, 16, 32, 32, 48, 48, 64, 64)):
                if index in pools_before:
                    self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True))
                self.features.add(
                    chain(_rectified(narrow, 1), _side_by_side(_rectified(4 * narrow, 1), _rectified(4 * narrow, 3)))
                )
            self.features.add(nn.Dropout(0.5))
            self.output = chain(nn.Conv2D(classes, 1), nn.Activation("relu"), nn.AvgPool2D(13), nn.Flatten())


def _preactivated(width: int, size: int) -> list[Any]:
    return [nn.BatchNorm(), nn.Activation("relu"), nn.Conv2D(width, size, padding=size // 2, use_bias=False)]


class DenseNet(Classifier):
    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **names: Any,
    ) -> None:
        super().__init__(**names)
        width = num_init_features
        with self.name_scope():
            self.features = chain(*_normalised(width, 7, 2), nn.Activation("relu"), nn.MaxPool2D(3, 2, 1))
            for number, count in enumerate(block_config, 1):
                stage = nn.HybridSequential(prefix=f"stage{number}_")
                with stage.name_scope():
                    for _ in range(count):
                        new = chain(*_preactivated(bn_size * growth_rate, 1), *_preactivated(growth_rate, 3))
                        new.add(*(nn.Dropout(dropout) for _ in range(bool(dropout))))
                        stage.add(_side_by_side(nn.Identity(), new))
                self.features.add(stage)
                width += count * growth_rate
                if number < len(block_config):
                    width //= 2
                    self.features.add(chain(*_preactivated(width, 1), nn.AvgPool2D(2, 2)))
            self.features.add(nn.BatchNorm(), nn.Activation("relu"), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)
