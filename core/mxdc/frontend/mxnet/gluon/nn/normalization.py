"""Layers that normalise, with a learnt scale `gamma` and shift `beta`."""

from __future__ import annotations

from typing import Any

from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import dtype_name
from mxdc.frontend.mxnet.gluon.nn.basic import Layer

__all__ = ["BatchNorm", "BatchNormReLU", "GroupNorm", "InstanceNorm", "LayerNorm", "SyncBatchNorm"]


class _Normalization(Layer):
    _kwargs: dict[str, Any]

    def _affine(
        self, size: int, scale: bool, center: bool, gamma_init: Any, beta_init: Any, fixed: bool = False
    ) -> None:
        """A `fixed` gamma or beta that is switched off cannot be given a gradient later."""
        for name, learnt, init in (("gamma", scale, gamma_init), ("beta", center, beta_init)):
            req = "write" if learnt else "null"
            setattr(self, name, self._parameter(name, (size,), init, grad_req=req, differentiable=learnt or not fixed))

    def _summary(self) -> str:
        settings = self._kwargs | {"in_channels": (self._reg_params["gamma"].shape or (0,))[0] or None}
        return ", ".join(f"{key}={value!r}" for key, value in settings.items())


class BatchNorm(_Normalization):
    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **names: Any,
    ) -> None:
        super().__init__(**names)
        self._kwargs = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self._affine(in_channels, scale, center, gamma_initializer, beta_initializer, fixed=True)
        self.running_mean = self._parameter(
            "running_mean", (in_channels,), running_mean_initializer, differentiable=False
        )
        self.running_var = self._parameter(
            "running_var", (in_channels,), running_variance_initializer, differentiable=False
        )

    def cast(self, dtype: Any) -> None:
        super().cast("float32" if dtype_name(dtype) == "float16" else dtype)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any) -> Any:
        return F.relu(super().hybrid_forward(F, x, gamma, beta, running_mean, running_var))


class SyncBatchNorm(BatchNorm):
    """There is only one device, so nothing is synchronised."""

    def __init__(self, in_channels: int = 0, num_devices: int | None = None, *args: Any, **settings: Any) -> None:
        settings["in_channels"] = in_channels
        super().__init__(1, *args, **settings)


class LayerNorm(_Normalization):
    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(x, gamma, beta, axis=self._kwargs["axis"], eps=self._kwargs["eps"])


class InstanceNorm(LayerNorm):
    def __init__(
        self, axis: int = 1, epsilon: float = 1e-5, center: bool = True, scale: bool = False, *args: Any, **rest: Any
    ):
        super().__init__(axis, epsilon, center, scale, *args, **rest)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        axis = self._kwargs["axis"]
        y = F.InstanceNorm(x if axis == 1 else F.swapaxes(x, 1, axis), gamma, beta, name="fwd", eps=self._kwargs["eps"])
        return y if axis == 1 else F.swapaxes(y, 1, axis)


class GroupNorm(_Normalization):
    """Gamma and beta are by group in 1.x, and by channel in 2.0."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        *args: Any,
        **names: Any,
    ) -> None:
        names = by_name("GroupNorm", ("prefix", "params") if session.api == 1 else ("in_channels",), args, names)
        in_channels = names.pop("in_channels", 0)
        super().__init__(**names)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._affine(
            num_groups if session.api == 1 else in_channels, scale, center, gamma_initializer, beta_initializer
        )

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(x, gamma, beta, num_groups=self._kwargs["num_groups"], eps=self._kwargs["eps"])
