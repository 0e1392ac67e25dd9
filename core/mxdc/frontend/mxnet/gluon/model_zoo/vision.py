"""The vision networks by name, with weights from local files only."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from mxdc.diagnostics import did_you_mean
from mxdc.frontend.engine.advice import lacking
from mxdc.frontend.mxnet.gluon.model_zoo import model_store, networks, resnet
from mxdc.frontend.mxnet.layout import rest_of

_MODELS: dict[str, Callable[..., Any]] = {
    "alexnet": networks.AlexNet,
    **{
        f"resnet{depth}_v{version}": partial(resnet.build, version, depth)
        for depth in resnet.DEPTHS
        for version in (1, 2)
    },
    **{
        f"vgg{depth}": partial(networks.VGG, layers, networks.VGG_WIDTHS)
        for depth, layers in networks.VGG_LAYERS.items()
    },
    **{
        f"vgg{depth}_bn": partial(networks.VGG, layers, networks.VGG_WIDTHS, batch_norm=True)
        for depth, layers in networks.VGG_LAYERS.items()
    },
    **{f"mobilenet{width}": partial(networks.MobileNet, width) for width in (0.25, 0.5, 0.75, 1.0)},
    **{f"mobilenetv2_{width}": partial(networks.MobileNetV2, width) for width in (0.25, 0.5, 0.75, 1.0)},
    **{f"squeezenet{version}": partial(networks.SqueezeNet, version) for version in ("1.0", "1.1")},
    **{f"densenet{depth}": partial(networks.DenseNet, *sizes) for depth, sizes in networks.DENSENET_SIZES.items()},
}
_BY_FUNCTION = {name.replace("v2_", "_v2_").replace(".", "_"): name for name in _MODELS}


def get_model(
    name: str, pretrained: bool = False, ctx: Any = None, root: str | None = None, device: Any = None, **settings: Any
) -> Any:
    name = name.lower()
    if name not in _MODELS:
        hint = did_you_mean(name, _MODELS) or f"it has {', '.join(_MODELS)}"
        raise ValueError(f"Model {name} is not in mxdc's stand-in for MXNet; {hint}")
    weights = model_store.get_model_file(name, root) if pretrained else None
    net = _MODELS[name](**settings)
    if weights:
        net.load_parameters(weights, ctx or device)
    return net


def get_resnet(version: int, num_layers: int, *where: Any, **settings: Any) -> Any:
    return get_model(f"resnet{num_layers}_v{version}", *where, **settings)


def get_vgg(num_layers: int, *where: Any, batch_norm: bool = False, **settings: Any) -> Any:
    return get_model(f"vgg{num_layers}_bn" if batch_norm else f"vgg{num_layers}", *where, **settings)


def get_mobilenet(multiplier: float, *where: Any, **settings: Any) -> Any:
    return get_model(f"mobilenet{float(multiplier)}", *where, **settings)


def get_mobilenet_v2(multiplier: float, *where: Any, **settings: Any) -> Any:
    return get_model(f"mobilenetv2_{float(multiplier)}", *where, **settings)


def __getattr__(name: str) -> Any:
    if name in _BY_FUNCTION:
        return partial(get_model, _BY_FUNCTION[name])
    if name[:1].isupper() and (found := vars(networks).get(name) or vars(resnet).get(name)):
        return found
    if name.isalpha() or name == "__path__":
        return rest_of(__name__)(name)
    raise lacking("mxnet.gluon.model_zoo.vision", name, _BY_FUNCTION)
