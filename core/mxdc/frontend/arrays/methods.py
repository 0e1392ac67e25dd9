"""Operators as methods, which arrays and symbols share."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

from mxdc.frontend.arrays.arithmetic import Arithmetic
from mxdc.frontend.arrays.namespaces import operator_function
from mxdc.frontend.engine.advice import lacking
from mxdc.frontend.engine.invoke import call, invoke
from mxdc.frontend.engine.tensor import as_shape

_CLASSIC = (
    "reshape_like zeros_like ones_like broadcast_axes broadcast_to broadcast_like repeat pad swapaxes split slice "
    "slice_axis slice_like take one_hot pick sort topk argsort argmax argmax_channel argmin clip abs sign flatten "
    "shape_array size_array expand_dims tile transpose flip depth_to_space space_to_depth diag sum nansum prod nanprod "
    "mean max min norm round rint fix floor ceil trunc sin cos tan arcsin arccos arctan degrees radians sinh cosh tanh "
    "arcsinh arccosh arctanh exp expm1 log log10 log2 log1p sqrt rsqrt cbrt rcbrt square reciprocal relu sigmoid "
    "softmax log_softmax softmin squeeze log_sigmoid mish"
)
_NUMPY = (
    "all any argmax argmin argsort clip cumsum diag diagonal dot max mean min nonzero prod ravel repeat round sort "
    "squeeze std sum swapaxes take tile trace var"
)
CLASSIC_METHODS = frozenset(_CLASSIC.split())
NUMPY_METHODS = frozenset(_NUMPY.split())
_function = cache(operator_function)


def shape_argument(args: tuple[Any, ...]) -> tuple[int, ...]:
    """Methods take a shape as a tuple or as separate numbers."""
    return as_shape(args[0] if len(args) == 1 else args)


def split_v2(ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    if hasattr(indices_or_sections, "__iter__"):
        cuts = {"indices": (0, *map(int, indices_or_sections)), "sections": 0}
    else:
        cuts = {"indices": (), "sections": int(indices_or_sections)}
    return call("_split_v2", ary, axis=axis, squeeze_axis=squeeze_axis, **cuts)


class ClassicMethods(Arithmetic):
    def __getattr__(self, name: str) -> Any:
        if name not in CLASSIC_METHODS or self._numpy:
            raise lacking(type(self).__name__, name, () if name.startswith("_") else (*CLASSIC_METHODS, *dir(self)))
        function = _function(name)
        return lambda *args, **keywords: function(self, *args, **keywords)

    def reshape(self, *args: Any, **keywords: Any) -> Any:
        shape = shape_argument(args or (keywords.pop("shape"),))
        return _function("reshape")(self, shape=shape, **keywords)

    def split_v2(self, *args: Any, **keywords: Any) -> Any:
        return split_v2(self, *args, **keywords)


class NumpyMethods(ClassicMethods):
    _numpy = True
    _functions: ClassVar[Any]  # `mx.np`, which registers itself

    def __getattr__(self, name: str) -> Any:
        if name not in NUMPY_METHODS:
            raise lacking("np.ndarray", name, () if name.startswith("_") else (*NUMPY_METHODS, *dir(self)))

        function: Callable[..., Any] = getattr(self._functions, name)
        return lambda *args, **keywords: function(self, *args, **keywords)

    def reshape(self, *args: Any, order: str = "C", **keywords: Any) -> Any:
        if order != "C":
            raise NotImplementedError("only C order is supported")
        shape = shape_argument(args or tuple(keywords.values()))
        return call("_npx_reshape" if min(shape, default=0) < -1 else "_np_reshape", self, newshape=shape)

    def transpose(self, *axes: Any) -> Any:
        order = None if not axes or axes[0] is None else shape_argument(axes)
        return call("_npi_transpose", self, axes=order and tuple(axis % len(order) for axis in order))

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def flatten(self, order: str = "C") -> Any:
        return self.reshape(-1, order=order)

    def __invert__(self) -> Any:
        return invoke("_npi_bitwise_not", [self])
