"""`mx.np`: numpy's signatures over MXNet's operators."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mxdc.frontend.arrays.arithmetic import as_tensor, is_scalar, numpy_binary
from mxdc.frontend.arrays.methods import split_v2
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tensor import BaseArray, Tensor, as_shape, plain
from mxdc.frontend.numpy_api.creation import Creation
from mxdc.frontend.numpy_api.fallback import by_numpy, refuse_ufunc_options
from mxdc.ops.base import registry

_UNARY = (
    "absolute arccos arccosh arcsin arcsinh arctan arctanh bitwise_not cbrt ceil cos cosh degrees exp expm1 fix floor "
    "isfinite isinf isnan isneginf isposinf log log10 log1p log2 logical_not negative radians reciprocal rint sign sin "
    "sinh sqrt square tan tanh trunc"
)
_BINARY = (
    "add subtract multiply true_divide floor_divide mod fmod power maximum minimum fmax fmin hypot arctan2 copysign "
    "ldexp logaddexp gcd lcm equal not_equal greater greater_equal less less_equal logical_and logical_or logical_xor "
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift matmul"
)
_SYNONYMS = {
    "abs": "absolute", "fabs": "absolute", "divide": "true_divide", "remainder": "mod", "pow": "power",
    "invert": "bitwise_not", "bitwise_invert": "bitwise_not", "deg2rad": "radians", "rad2deg": "degrees",
    "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan", "atanh": "arctanh",
    "atan2": "arctan2", "amax": "max", "amin": "min", "round": "around", "round_": "around", "concat": "concatenate",
    "permute_dims": "transpose", "alltrue": "all", "sometrue": "any",
    "row_stack": "vstack", "product": "prod", "empty": "zeros",
}  # fmt: skip
# Functions of one array that map directly to an operator, with their other parameters and defaults in order.
_DIRECT: dict[str, dict[str, Any]] = {
    **{name: {"axis": None, "dtype": None, "out": None, "keepdims": False} for name in ("sum", "prod", "mean")},
    **{
        name: {"axis": None, "out": None, "keepdims": False}
        for name in ("max", "min", "all", "any", "argmax", "argmin")
    },
    **{name: {"axis": None, "dtype": None, "out": None, "ddof": 0, "keepdims": False} for name in ("std", "var")},
    **{name: {"k": 0} for name in ("tril", "triu", "diag", "diagflat")},
    **{name: {"offset": 0, "axis1": 0, "axis2": 1, "out": None} for name in ("trace", "diagonal")},
    **{name: {"axis": None, "out": None} for name in ("squeeze", "flip")},
    "cumsum": {"axis": None, "dtype": None, "out": None},
    "around": {"decimals": 0, "out": None},
    "diff": {"n": 1, "axis": -1},
    "roll": {"shift": None, "axis": None},
    "moveaxis": {"source": None, "destination": None},
    "rollaxis": {"axis": None, "start": 0},
    "rot90": {"k": 1, "axes": (0, 1)},
    "broadcast_to": {"shape": None},
    "unique": {"return_index": False, "return_inverse": False, "return_counts": False, "axis": None},
    "tile": {"reps": None},
    "nan_to_num": {"copy": True, "nan": 0.0, "posinf": None, "neginf": None},
}
_FIRST_NAMES = ("a", "x", "m", "v", "A", "ar", "array")  # what these functions call their array
_JOINS = ("vstack", "hstack", "dstack", "column_stack")
_CONSTANTS = "bool_ float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 e inf nan pi"


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


def msort(a: Any) -> Any:
    return np.sort(a, axis=0)


def trapz(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Any:
    from scipy.integrate import trapezoid

    return trapezoid(y, x, dx, axis)


def _ascends(function: str, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """After the axis, 1.x takes `kind` and `order`, and 2.0 `descending` and `stable`. Our sort is always stable."""
    is_older = session.api == 1 or any(isinstance(arg, str) for arg in args)
    given = by_name(function, ("kind", "order") if is_older else ("descending", "stable"), args, keywords)
    if unknown := given.keys() - {"kind", "order", "descending", "stable"}:
        raise TypeError(f"{function}() got an unexpected keyword argument '{min(unknown)}'")
    if given.get("order") is not None:
        raise NotImplementedError("arrays have no fields to give as `order`")
    return not given.get("descending")


_DROPPED_BY_NUMPY: dict[str, Any] = {"in1d": in1d, "msort": msort, "trapz": trapz}


class Numpy(Creation):
    bool = np.bool_
    newaxis = None
    NaN = np.nan
    NAN = np.nan
    PINF = np.inf
    NINF = -np.inf
    PZERO = 0.0
    NZERO = -0.0
    shape = staticmethod(lambda a: a.shape if isinstance(a, BaseArray) else np.shape(a))
    ndim = staticmethod(lambda a: a.ndim if isinstance(a, BaseArray) else np.ndim(a))
    size = staticmethod(lambda a: a.size if isinstance(a, BaseArray) else np.size(a))

    def _names(self) -> list[str]:
        found_on_demand = [*f"{_UNARY} {_BINARY} {_CONSTANTS}".split(), *_SYNONYMS, *_DIRECT, *_JOINS]
        return sorted({*super()._names(), *found_on_demand})

    def _find(self, name: str) -> Any:
        if name in _SYNONYMS:
            return getattr(self, _SYNONYMS[name])
        if name in _DROPPED_BY_NUMPY:
            return partial(by_numpy, _DROPPED_BY_NUMPY[name])
        operator = None if name.startswith("_") else next(filter(registry.find, (f"_npi_{name}", f"_np_{name}")), None)
        if operator and name in _UNARY.split():
            return partial(self._unary, name, operator)
        if operator and name in _BINARY.split():
            return partial(self._binary, name)
        if operator and name in _DIRECT:
            return partial(self._direct, name, operator)
        if operator and name.startswith("atleast_"):
            return partial(self._apply, operator)
        if operator and name in ("hanning", "hamming", "blackman"):
            return lambda M, dtype=None, ctx=None, **more: self._make(operator, dtype, M=M, ctx=ctx, **more)
        if operator and name in _JOINS:
            return lambda arrays=(), out=None, tup=(): self._apply(operator, *arrays, *tup, out=out)
        return super()._find(name)

    def _unary(self, name: str, operator: str, /, x: Any, out: Any = None, **options: Any) -> Any:
        refuse_ufunc_options(name, options)
        return getattr(np, name)(x) if is_scalar(x) else self._apply(operator, x, out=out)

    def _binary(self, name: str, /, x1: Any, x2: Any, out: Any = None, **options: Any) -> Any:
        refuse_ufunc_options(name, options)
        return numpy_binary(name, x1, x2, out)

    def _direct(self, name: str, operator: str, /, *args: Any, **keywords: Any) -> Any:
        if "correction" in keywords:
            keywords["ddof"] = keywords.pop("correction")
        first = next((key for key in _FIRST_NAMES if key in keywords), "a")
        given = _DIRECT[name] | by_name(name, [first, *_DIRECT[name]], args, keywords)
        if first not in given:
            raise TypeError(f"{name}() lacks its array")
        return self._apply(operator, given.pop(first), **given)

    # ---- Shapes

    def reshape(self, a: Any, newshape: Any, order: str = "C", out: Any = None) -> Any:
        return self._apply("_np_reshape", a, newshape=as_shape(newshape), order=order, out=out)

    def ravel(self, x: Any, order: str = "C") -> Any:
        return self.reshape(x, -1, order)

    def transpose(self, a: Any, axes: Any = None) -> Any:
        return as_tensor(a).as_np_ndarray().transpose(axes)

    def swapaxes(self, a: Any, axis1: int, axis2: int) -> Any:
        return self._apply("SwapAxis", a, dim1=axis1, dim2=axis2)

    def expand_dims(self, a: Any, axis: int) -> Any:
        return self._apply("expand_dims", a, axis=axis)

    def flipud(self, m: Any) -> Any:
        return self.flip(m, 0)

    def fliplr(self, m: Any) -> Any:
        return self.flip(m, 1)

    def broadcast_arrays(self, *arrays: Any) -> list[Any]:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return [self.broadcast_to(array, shape) for array in arrays]

    def _along(self, a: Any, axis: int | None) -> tuple[Any, int]:
        return (self.ravel(a), 0) if axis is None else (as_tensor(a), axis)

    def concatenate(self, seq: Sequence[Any], axis: int | None = 0, out: Any = None) -> Any:
        parts = [self._along(part, axis)[0] for part in seq]
        dtypes = {part._dtype for part in parts if isinstance(part, BaseArray)}
        if len(dtypes) > 1:
            common = np.result_type(
                *(dtype for dtype in dtypes if "float" in dtype or not any("float" in d for d in dtypes))
            )
            parts = [part.astype(common, copy=False) for part in parts]
        return self._call("Concat", *parts, dim=axis or 0, out=out)

    def append(self, arr: Any, values: Any, axis: int | None = None) -> Any:
        return self.concatenate([arr, values], axis)

    def stack(self, arrays: Sequence[Any], axis: int = 0, out: Any = None) -> Any:
        return self._apply("stack", *arrays, axis=axis, out=out)

    def split(self, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
        parts = split_v2(ary.as_np_ndarray(), indices_or_sections, axis)
        return list(parts) if isinstance(parts, list) or parts._symbolic else [parts]

    def array_split(self, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
        if is_scalar(indices_or_sections):
            sizes = map(len, np.array_split(np.arange(ary.shape[axis]), indices_or_sections))
            indices_or_sections = np.cumsum(list(sizes))[:-1].tolist() or 1
        return self.split(ary, indices_or_sections, axis)

    def vsplit(self, ary: Any, indices_or_sections: Any) -> Any:
        return self.split(ary, indices_or_sections, 0)

    def hsplit(self, ary: Any, indices_or_sections: Any) -> Any:
        return self.split(ary, indices_or_sections, int(ary._symbolic or ary.ndim > 1))

    def dsplit(self, ary: Any, indices_or_sections: Any) -> Any:
        return self.split(ary, indices_or_sections, 2)

    def repeat(self, a: Any, repeats: Any, axis: int | None = None) -> Any:
        a, axis = self._along(a, axis)
        if is_scalar(repeats):
            return self._call("repeat", a, repeats=int(repeats), axis=axis)
        return self._call("_npi_repeats", a, repeats=as_shape(plain(repeats)), axis=axis)

    def pad(self, x: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0, **more: Any) -> Any:
        if not x._symbolic:
            pad_width = np.broadcast_to(pad_width, (x.ndim, 2)).tolist()
        return self._apply("_npi_pad", x, pad_width=pad_width, mode=mode, constant_values=constant_values, **more)

    def _edited(self, operator: str, inputs: list[Any], obj: Any, **attributes: Any) -> Any:
        if isinstance(obj, slice):
            return self._apply(operator, *inputs, start=obj.start, stop=obj.stop, step=obj.step or 1, **attributes)
        if is_scalar(obj):
            return self._apply(operator, *inputs, int_ind=obj, **attributes)
        return self._apply(operator, *inputs, obj, **attributes)

    def delete(self, arr: Any, obj: Any, axis: int | None = None) -> Any:
        return self._edited("_npi_delete", [arr], obj, axis=axis)

    def insert(self, arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
        operator = "_npi_insert_scalar" if is_scalar(obj) else "_npi_insert_tensor"
        if isinstance(obj, slice):
            operator = "_npi_insert_slice"
        if is_scalar(values):
            return self._edited(operator, [arr], obj, val=float(values), axis=axis)
        return self._edited(operator, [arr, values], obj, axis=axis)

    def shares_memory(self, a: Any, b: Any, max_work: Any = None) -> Any:
        return np.shares_memory(a._data(), b._data()) and a._cell is b._cell

    may_share_memory = shares_memory

    # ---- Choosing and ordering

    def take(self, a: Any, indices: Any, axis: int | None = None, mode: str = "raise", out: Any = None) -> Any:
        a, axis = self._along(a, axis)
        return self._apply("take", a, indices, axis=axis, mode=mode, out=out)

    def nonzero(self, a: Any) -> tuple[Any, ...]:
        return tuple(self._apply("_npx_nonzero", a).T)

    def flatnonzero(self, a: Any) -> Any:
        return self.ravel(self._apply("_npx_nonzero", self.ravel(a)))

    def where(self, condition: Any, x: Any = None, y: Any = None) -> Any:
        if x is None and y is None:
            return self.nonzero(condition)
        if is_scalar(x) and is_scalar(y):
            x = self.full_like(condition, x, session.default_dtype)
        if is_scalar(y):
            return self._apply("_npi_where_rscalar", condition, x, scalar=float(y))
        if is_scalar(x):
            return self._apply("_npi_where_lscalar", condition, y, scalar=float(x))
        return self._apply("_npi_where", condition, x, y)

    def clip(
        self, a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, min: Any = None, max: Any = None
    ) -> Any:
        low = next(bound for bound in (a_min, min, -np.inf) if bound is not None)
        high = next(bound for bound in (a_max, max, np.inf) if bound is not None)
        if isinstance(low, Tensor) or isinstance(high, Tensor):
            return numpy_binary("minimum", numpy_binary("maximum", a, low), high, out)
        return self._apply("clip", a, a_min=low, a_max=high, out=out)

    def sort(self, a: Any, axis: int | None = -1, *args: Any, **keywords: Any) -> Any:
        a, axis = self._along(a, axis)
        return self._call("sort", a, axis=axis, is_ascend=_ascends("sort", args, keywords))

    def argsort(self, a: Any, axis: int | None = -1, *args: Any, **keywords: Any) -> Any:
        a, axis = self._along(a, axis)
        return self._call("argsort", a, axis=axis, is_ascend=_ascends("argsort", args, keywords), dtype="int64")

    # ---- Products

    def _product(self, operator: str, a: Any, b: Any, out: Any = None) -> Any:
        if is_scalar(a) or is_scalar(b):
            return numpy_binary("multiply", a, b, out)
        return self._apply(operator, a, b, out=out)

    def dot(self, a: Any, b: Any, out: Any = None) -> Any:
        return self._product("_npi_dot", a, b, out)

    def kron(self, a: Any, b: Any) -> Any:
        return self._product("_npi_kron", a, b)

    def polyval(self, p: Any, x: Any) -> Any:
        p = as_tensor(p)
        return self._apply("_npi_polyval", p, self.full_like(self.sum(p), x) if is_scalar(x) else x)

    def einsum(self, subscripts: str, *operands: Any, optimize: Any = False, out: Any = None) -> Any:
        return self._apply(
            "_npi_einsum", *operands, subscripts=subscripts, optimize=int(optimize is not False), out=out
        )

    def tensordot(self, a: Any, b: Any, axes: Any = 2) -> Any:
        if is_scalar(axes):
            return self._apply("_npi_tensordot_int_axes", a, b, axes=axes)
        return self._apply("_npi_tensordot", a, b, a_axes_summed=as_shape(axes[0]), b_axes_summed=as_shape(axes[1]))

    def cross(self, a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
        axes = (axisa, axisb, axisc) if axis is None else (axis,) * 3
        return self._apply("_npi_cross", a, b, **dict(zip(("axisa", "axisb", "axisc"), axes, strict=True)))

    def inner(self, a: Any, b: Any) -> Any:
        return self.tensordot(a, b, (-1, -1))

    def outer(self, a: Any, b: Any) -> Any:
        return self.tensordot(self.ravel(a), self.ravel(b), 0)

    def vdot(self, a: Any, b: Any) -> Any:
        return self.tensordot(self.ravel(a), self.ravel(b), 1)

    # ---- Statistics

    def average(self, a: Any, axis: Any = None, weights: Any = None, returned: Any = False, out: Any = None) -> Any:
        if weights is None and not returned:
            return self.mean(a, axis, out=out)
        a = as_tensor(a)
        weights = self.ones_like(a) if weights is None else as_tensor(weights)
        if not a._symbolic and weights.shape != a.shape:
            weights = weights.reshape((-1,) + (1,) * (a.ndim - 1 - axis % a.ndim))
        total = self.sum(self.ones_like(a) * weights, axis)
        mean = numpy_binary("true_divide", self.sum(a * weights, axis), total, out)
        return (mean, total) if returned else mean

    def percentile(
        self,
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: Any = None,
        interpolation: str = "linear",
        keepdims: Any = False,
    ) -> Any:
        inputs, attributes = ([a], {"q_scalar": float(q)}) if is_scalar(q) else ([a, q], {})
        axes = None if axis is None else as_shape(axis)
        return self._apply(
            "_npi_percentile", *inputs, axis=axes, interpolation=interpolation, keepdims=keepdims, out=out, **attributes
        )

    def quantile(self, a: Any, q: Any, *args: Any, **keywords: Any) -> Any:
        return self.percentile(a, 100 * (q if is_scalar(q) else as_tensor(q)), *args, **keywords)

    def median(
        self, a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = None, keepdims: Any = False
    ) -> Any:
        return self.percentile(a, 50, axis, out, keepdims=keepdims)

    def bincount(self, x: Any, weights: Any = None, minlength: int = 0) -> Any:
        inputs = [x] if weights is None else [x, weights]
        return self._apply("_npi_bincount", *inputs, minlength=minlength, has_weights=weights is not None)

    def ediff1d(self, ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
        inputs = [ary]
        attributes = {}
        for name, end in (("to_begin", to_begin), ("to_end", to_end)):
            if is_scalar(end):
                attributes[f"{name}_scalar"] = end
            elif end is not None:
                inputs.append(end)
                attributes[f"{name}_arr_given"] = True
        return self._apply("_npi_ediff1d", *inputs, **attributes)

    def interp(self, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
        points, attributes = ([], {"x_scalar": x, "x_is_scalar": True}) if is_scalar(x) else ([x], {})
        inputs = [as_tensor(each).astype("float64", copy=False) for each in (xp, fp, *points)]
        return self._apply("_npi_interp", *inputs, left=left, right=right, period=period, **attributes)
