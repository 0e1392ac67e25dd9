"""A placeholder array: numpy code that runs on it records ordinary nodes instead of computing.

Anything that nodes cannot express raises `Untraceable`, so a trace is either correct or absent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NoReturn

from mxdc.arrays import FLOATS, Array, Spec, dtype_of
from mxdc.autodiff.tracing.emitter import Emitted, Emitter, Untraceable
from mxdc.ir.shapes import Shape
from mxdc.lazy import np
from mxdc.ops.base.op import Op
from mxdc.ops.common.axes import at_least, broadcast, promoted

# By numpy's name: the operators for two arrays, for a scalar on the right, and for a scalar on the left.
_ARITHMETIC = {
    "add": ("broadcast_add", "_plus_scalar", "_plus_scalar"),
    "subtract": ("broadcast_sub", "_minus_scalar", "_rminus_scalar"),
    "multiply": ("broadcast_mul", "_mul_scalar", "_mul_scalar"),
    "divide": ("broadcast_div", "_div_scalar", "_rdiv_scalar"),
    "remainder": ("broadcast_mod", "_mod_scalar", "_rmod_scalar"),
    "power": ("broadcast_power", "_power_scalar", "_rpower_scalar"),
    **{name: (f"broadcast_{name}", *[f"_{name}_scalar"] * 2) for name in ("maximum", "minimum", "hypot")},
}
_TESTS = {
    name: (f"broadcast_{classic}", f"_{classic}_scalar", f"_{mirrored}_scalar")
    for name, classic, mirrored in [
        ("greater", "greater", "lesser"), ("greater_equal", "greater_equal", "lesser_equal"),
        ("less", "lesser", "greater"), ("less_equal", "lesser_equal", "greater_equal"),
        *((name, name, name) for name in ("equal", "not_equal", "logical_and", "logical_or", "logical_xor")),
    ]
}  # fmt: skip
_ON_TRUTH_VALUES = {
    "add": "logical_or", "multiply": "logical_and",
    "bitwise_or": "logical_or", "bitwise_and": "logical_and", "bitwise_xor": "logical_xor",
}  # fmt: skip
_EXACT = {"negative": "negative", "absolute": "abs", "square": "square", "sign": "sign", "reciprocal": "reciprocal"}
_FROM_SCIPY = {"expit": "sigmoid", "psi": "digamma"}
_REAL = {
    "exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "floor", "ceil", "trunc", "degrees", "radians",
    "sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh",
    "erf", "erfinv", "gamma", "gammaln",
}  # fmt: skip


def _operator(name: str, reflected: bool = False) -> Callable[[Traced, Any], Any]:
    return lambda self, other: _ufunc(self.tape, name, (other, self) if reflected else (self, other))


def _in_place(name: str) -> Callable[[Traced, Any], Any]:
    def update(self: Traced, other: Any) -> Traced:
        if self.shared:
            raise Untraceable("changes an array that shares its memory with another")
        self._stored = _ufunc(self.tape, name, (self, other)).stored(self.shape, dtype_of(self))
        return self

    return update


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(np, name)(self, *args, **kwargs)


class Traced:
    """A traced array. Its entry may have another shape, and hold booleans as numbers, until a node needs them."""

    def __init__(
        self, tape: Emitter, stored: Emitted, shape: Shape | None = None, dtype: str | None = None, shared: bool = False
    ) -> None:
        self.tape = tape
        self._stored = stored
        self.shape = stored.shape if shape is None else tuple(map(int, shape))
        self.dtype = np.dtype(dtype or stored.dtype)
        self.shared = shared  # numpy's array would be a view or have one, so changing it would change another
        self.unusable: str | None = None  # why no derivative would flow through it

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def number_dtype(self) -> str:
        """The dtype for classic operators, which have no booleans."""
        return self.tape.float_dtype if self._stored.dtype == "bool" else self._stored.dtype

    def stored(self, shape: Shape | None = None, dtype: str | None = None) -> Emitted:
        """Return the entry, by default in the form that classic operators take: numeric, with at least one axis."""
        if self.unusable:
            raise Untraceable(self.unusable)
        shape = (self.shape or (1,)) if shape is None else shape
        return self.tape.converted(self._stored, shape, dtype or self.number_dtype)

    def apply(self, name: str, shape: Shape | None = None, /, **attributes: object) -> Traced:
        """Apply a classic operator that keeps the dtype."""
        return Traced(self.tape, self.tape.apply(name, self.stored(), **attributes), shape, dtype_of(self))

    def record(self, op: Op, inputs: Sequence[Array]) -> Array:
        """Apply `op` as one node, and return what its `compute` would."""
        lifted = [lift(self.tape, np.zeros(x.shape, x.dtype) if isinstance(x, Spec) else x) for x in inputs]
        results = outputs_of(self.tape, op, self.tape.add(op, [x.stored(x.shape, dtype_of(x)) for x in lifted]))
        if op.view or op.rearranges:
            results = [lifted[0].viewed(result) for result in results]
        return results[0] if len(results) == 1 else tuple(results)

    def viewed(self, view: Traced) -> Traced:
        self.shared = view.shared = True
        return view

    def reshape(self, *shape: Any) -> Traced:
        resolved = np.broadcast_to(False, self.shape).reshape(*shape).shape
        view = Traced(self.tape, self._stored, resolved, dtype_of(self))
        view.unusable = self.unusable
        return self.viewed(view)

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        name = np.dtype(dtype).name
        if name == dtype_of(self) and not copy:
            return self
        if name == "bool":
            return self != 0  # type: ignore[no-any-return]
        return Traced(self.tape, self.stored(self._stored.shape, name), self.shape)

    def copy(self) -> Traced:
        return self.astype(self.dtype)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes or None)

    @property
    def T(self) -> Any:
        return self.transpose()

    sum, mean, prod, max, min = map(_method, ("sum", "mean", "prod", "max", "min"))
    swapaxes, squeeze, ravel, repeat, take = map(_method, ("swapaxes", "squeeze", "ravel", "repeat", "take"))
    clip, cumsum, dot, diagonal, var = map(_method, ("clip", "cumsum", "dot", "diagonal", "var"))

    __add__ = _operator("add")
    __radd__ = _operator("add", True)
    __iadd__ = _in_place("add")
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", True)
    __isub__ = _in_place("subtract")
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", True)
    __imul__ = _in_place("multiply")
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", True)
    __itruediv__ = _in_place("divide")
    __mod__ = _operator("remainder")
    __rmod__ = _operator("remainder", True)
    __imod__ = _in_place("remainder")
    __pow__ = _operator("power")
    __rpow__ = _operator("power", True)
    __ipow__ = _in_place("power")
    __and__ = _operator("bitwise_and")
    __rand__ = _operator("bitwise_and", True)
    __iand__ = _in_place("bitwise_and")
    __or__ = _operator("bitwise_or")
    __ror__ = _operator("bitwise_or", True)
    __ior__ = _in_place("bitwise_or")
    __floordiv__ = _operator("floor_divide")
    __ifloordiv__ = _in_place("floor_divide")
    __matmul__ = _operator("matmul")
    __rmatmul__ = _operator("matmul", True)
    __imatmul__ = _in_place("matmul")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")

    def __neg__(self) -> Any:
        return np.negative(self)

    def __abs__(self) -> Any:
        return np.absolute(self)

    def __invert__(self) -> Any:
        return np.invert(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: object) -> Any:
        from mxdc.autodiff.tracing.functions import subscript

        return self.viewed(subscript(self, key))

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise Untraceable("assigns into an array")

    def _read(self, *_: object, **__: object) -> NoReturn:
        raise Untraceable("reads values in a way that operators cannot express")

    __array__ = __bool__ = __float__ = __int__ = __index__ = _read

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, dtype: Any = None, **options: Any) -> Any:
        if method != "__call__" or options:
            raise Untraceable(f"writes into an array, or uses a method of numpy's `{ufunc.__name__}`")
        if dtype is not None:
            inputs = tuple(value.astype(dtype) if hasattr(value, "astype") else value for value in inputs)
        return _ufunc(self.tape, ufunc.__name__, inputs)

    def __array_function__(self, function: Any, types: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from mxdc.autodiff.tracing.functions import FUNCTIONS

        if function.__name__ not in FUNCTIONS or function.__module__ != "numpy":
            raise Untraceable(f"uses `{function.__module__}.{function.__name__}`, which has no operator")
        return FUNCTIONS[function.__name__](self.tape, *args, **kwargs)


def outputs_of(tape: Emitter, op: Op, outputs: Sequence[Emitted]) -> list[Traced]:
    """Wrap a node's outputs. Those through which backward would not give the true derivative are unusable."""
    values = [Traced(tape, stored) for stored in outputs]
    for index, value in enumerate(values):
        if op.gradient_kind == "loss":
            value.unusable = "reads an output whose own gradient is that of a loss"
        elif index >= op.visible_outputs and not op.random and dtype_of(value) in FLOATS:
            value.unusable = f"reads the hidden output `{op.outputs[index]}`, through which no gradient flows"
    return values


def _narrowed(array: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        first = array[(*[slice(None)] * axis, slice(0, 1))]
        if array.size and (array.strides[axis] == 0 or (array == first).all()):
            array = first
    return array


def lift(tape: Emitter, value: Array, dtype: str | None = None) -> Traced:
    """Return a traced value unchanged, or turn a constant into nodes, by default of its own dtype."""
    if isinstance(value, Traced):
        return value
    array = np.asarray(value)
    dtype = dtype or dtype_of(array)
    narrow = _narrowed(array)
    number_dtype = tape.float_dtype if dtype == "bool" else dtype
    if narrow.size == 1:
        return Traced(tape, tape.filled(array.shape or (1,), float(narrow.item()), number_dtype), array.shape, dtype)
    return stretched(Traced(tape, tape.vector(narrow.reshape(-1), number_dtype), narrow.shape, dtype), array.shape)


def stretched(value: Traced, shape: Shape) -> Traced:
    if broadcast(value.shape, shape) != shape:
        raise ValueError(f"{value.shape} does not broadcast to {shape}")
    if value.size == prod(shape):
        return value.reshape(shape)
    if 0 in shape:
        return lift(value.tape, np.zeros(shape, value.dtype))
    return value.viewed(value.reshape(at_least(value.shape, len(shape))).apply("broadcast_to", shape=shape))


def common_dtype(tape: Emitter, values: Sequence[Array]) -> str:
    """Constants never widen a float, as Python's numbers do not."""
    dtype = "bool"
    for value in values:
        if isinstance(value, Traced):
            dtype = promoted(dtype, dtype_of(value))
    for value in values:
        if not isinstance(value, Traced) and dtype not in FLOATS:
            own = dtype_of(np.asarray(value))
            dtype = tape.float_dtype if own in FLOATS else promoted(dtype, own)
    return dtype


def _binary(tape: Emitter, name: str, a: Array, b: Array) -> Traced:
    dtype = common_dtype(tape, (a, b))
    if dtype == "bool":
        name = _ON_TRUTH_VALUES.get(name, name)
    if name not in _ARITHMETIC and name not in _TESTS:
        raise Untraceable(f"uses `numpy.{name}`, which has no operator")
    if dtype == "bool" or (name in ("divide", "hypot") and dtype not in FLOATS):
        dtype = tape.float_dtype
    of_arrays, *of_number = _ARITHMETIC.get(name) or _TESTS[name]
    shape = broadcast(np.shape(a), np.shape(b))
    result_dtype = "bool" if name in _TESTS else dtype
    a, b = (x if isinstance(x, Traced) else _narrowed(np.asarray(x)) for x in (a, b))
    for array, other, operator in zip((a, b), (b, a), of_number, strict=True):
        if not isinstance(other, Traced) and other.size == 1:
            stored = tape.apply(operator, array.stored(None, dtype), scalar=float(other.item()))
            result = Traced(tape, stored, array.shape, result_dtype)
            break
    else:
        operands = [lift(tape, x, dtype).stored(at_least(x.shape, len(shape) or 1), dtype) for x in (a, b)]
        result = Traced(tape, tape.apply(of_arrays, *operands), broadcast(a.shape, b.shape), result_dtype)
    return result if result.shape == shape else stretched(result, shape).copy()


def _matmul(tape: Emitter, a: Array, b: Array) -> Traced:
    dtype = common_dtype(tape, (a, b))
    a, b = lift(tape, a, dtype), lift(tape, b, dtype)
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if b.ndim <= 2:
        matrices = (prod(a.shape[:-1]), a.shape[-1]), (b.shape[0], prod(b.shape[1:]))
        return Traced(tape, tape.apply("dot", a.stored(matrices[0], dtype), b.stored(matrices[1], dtype)), shape)
    stacks = [stretched(x, (*batch, *at_least(x.shape, 2)[-2:])) for x in (a, b)]
    return Traced(
        tape, tape.apply("batch_dot", *(x.stored((prod(batch), *x.shape[-2:]), dtype) for x in stacks)), shape
    )


def _unary(tape: Emitter, name: str, x: Traced) -> Any:
    if name == "logical_not" or (name == "invert" and dtype_of(x) == "bool"):
        return x == 0
    if name in ("isnan", "isfinite", "isinf"):
        if name == "isnan":
            return x != x
        return abs(x) < np.inf if name == "isfinite" else abs(x) == np.inf
    if name in _FROM_SCIPY:
        name = _FROM_SCIPY[name]
    elif name not in _EXACT and name not in _REAL:
        raise Untraceable(f"uses the function `{name}`, which has no operator")
    if name not in _EXACT and dtype_of(x) not in FLOATS:
        x = x.astype(tape.float_dtype)
    return x.apply(_EXACT.get(name, name), x.shape)


def _ufunc(tape: Emitter, name: str, inputs: Sequence[Array]) -> Any:
    if len(inputs) == 1:
        return _unary(tape, name, inputs[0])
    a, b = inputs
    if name == "matmul":
        return _matmul(tape, a, b)
    if name == "floor_divide":
        return np.floor(lift(tape, a).astype("float64") / b).astype(common_dtype(tape, inputs))
    if name == "logaddexp":
        return np.maximum(a, b) + np.log1p(np.exp(-abs(a - b)))
    return _binary(tape, name, a, b)
