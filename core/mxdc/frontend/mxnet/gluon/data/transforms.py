"""Blocks that prepare images, which come as (height, width, channel)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.mxnet import image
from mxdc.frontend.mxnet.gluon import Block, HybridBlock
from mxdc.frontend.mxnet.gluon.nn import HybridSequential, Sequential
from mxdc.frontend.mxnet.layout import rest_of


class _Function(Block):
    def __init__(self, function: Any) -> None:
        super().__init__(prefix="")
        self._function = function

    def forward(self, *args: Any) -> Any:
        return self._function(*args)


def _as_block(transform: Any) -> Block:
    return transform if isinstance(transform, Block) else _Function(transform)


class Compose(Sequential):
    """As in MXNet, neighbouring hybrid blocks become one child, which counts for the length and for later names."""

    _is_minor = True

    def __init__(self, transforms: Sequence[Any]) -> None:
        super().__init__()
        for is_hybrid, group in groupby(map(_as_block, transforms), lambda each: isinstance(each, HybridBlock)):
            steps = list(group)
            if is_hybrid and len(steps) > 1:
                joined = HybridSequential()
                joined._is_minor = True
                joined.add(*steps)
                steps = [joined]
            self.add(*steps)


class HybridCompose(Sequential):
    _is_minor = True

    def __init__(self, transforms: Sequence[Any]) -> None:
        super().__init__()
        self.add(*map(_as_block, transforms))


class RandomApply(Block):
    _is_minor = True

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms = transforms
        self.p = p

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if session.rng.random() < self.p else x


class _ByOperator(HybridBlock):
    """One image operator, with the constructor's arguments as its attributes."""

    _is_minor = True
    _operator: str
    _settings: dict[str, Any] = {}

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__()
        given = by_name(type(self).__name__, self._settings, args, keywords)
        self._attributes = self._translate(**self._settings | given)

    def _translate(self, **settings: Any) -> dict[str, Any]:
        return settings

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F, self._operator)(x, **self._attributes)


class Cast(_ByOperator):
    _operator = "cast"
    _settings = {"dtype": "float32"}


class ToTensor(_ByOperator):
    _operator = "_image_to_tensor"


class Normalize(_ByOperator):
    _operator = "_image_normalize"
    _settings = {"mean": 0.0, "std": 1.0}


class Resize(_ByOperator):
    _operator = "_image_resize"
    _settings = {"size": None, "keep_ratio": False, "interpolation": 1}

    def _translate(self, **settings: Any) -> dict[str, Any]:
        return {"interp": settings.pop("interpolation"), **settings}


class CropResize(HybridBlock):
    _is_minor = True

    def __init__(self, x: int, y: int, width: int, height: int, size: Any = None, interpolation: Any = None) -> None:
        super().__init__()
        self._box = (x, y, width, height)
        self._size = size
        self._interpolation = interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        part = F.image.crop(x, *self._box)
        return F.image.resize(part, size=self._size, interp=self._interpolation) if self._size else part


class RandomFlipLeftRight(_ByOperator):
    _operator = "_image_random_flip_left_right"
    _settings = {"p": 0.5}


class RandomFlipTopBottom(_ByOperator):
    _operator = "_image_random_flip_top_bottom"
    _settings = {"p": 0.5}


class RandomColorJitter(_ByOperator):
    _operator = "_image_random_color_jitter"
    _settings = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}


class RandomLighting(_ByOperator):
    _operator = "_image_random_lighting"
    _settings = {"alpha": 0.05}

    def _translate(self, **settings: Any) -> dict[str, Any]:
        return {"alpha_std": settings["alpha"]}


class _RandomFactor(_ByOperator):
    _settings = {"amount": 0}

    def _translate(self, **settings: Any) -> dict[str, Any]:
        amount = max(settings.values())  # each class has its own name for it
        return {"min_factor": max(0, 1 - amount), "max_factor": 1 + amount}


class RandomBrightness(_RandomFactor):
    _operator = "_image_random_brightness"


class RandomContrast(_RandomFactor):
    _operator = "_image_random_contrast"


class RandomSaturation(_RandomFactor):
    _operator = "_image_random_saturation"


class RandomHue(_RandomFactor):
    _operator = "_image_random_hue"


class CenterCrop(Block):
    _is_minor = True

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._size = (size, size) if isinstance(size, int) else size
        self._interpolation = interpolation

    def forward(self, x: Any) -> Any:
        return image.center_crop(x, self._size, self._interpolation)[0]


class RandomResizedCrop(CenterCrop):
    def __init__(
        self, size: Any, scale: Any = (0.08, 1.0), ratio: Any = (3 / 4, 4 / 3), interpolation: int = 1
    ) -> None:
        super().__init__(size, interpolation)
        self._scale = scale
        self._ratio = ratio

    def forward(self, x: Any) -> Any:
        return image.random_size_crop(x, self._size, self._scale, self._ratio, self._interpolation)[0]


__getattr__ = rest_of(__name__)
