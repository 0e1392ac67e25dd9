"""Helpers that MXNet's tests and tutorials use."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np

from mxdc.frontend.arrays.array_functions import array
from mxdc.frontend.engine.device import Context, current_context
from mxdc.frontend.engine.errors import lacks_the_rest
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import plain
from mxdc.frontend.mxnet.gluon.utils import download as _local_file
from mxdc.frontend.mxnet.io import NDArrayIter

default_context = default_device = current_context
_TOLERANCES = {"float16": (1e-2, 1e-1), "float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}  # relative, absolute


def set_default_context(ctx: Context) -> None:
    session.device = ctx


set_default_device = set_default_context


def default_dtype() -> Any:
    return np.float32


def list_gpus() -> range:
    return range(0)


def download(url: str, fname: str | None = None, dirname: str | None = None, *_: Any, **__: Any) -> str:
    name = fname or url.rpartition("/")[2]
    return _local_file(url, f"{dirname}/{name}" if dirname else name)


def get_mnist(path: str = "data") -> dict[str, Any]:
    from mxdc.frontend.mxnet.gluon.data.vision import read_mnist

    found: dict[str, Any] = {}
    for part in ("train", "test"):
        images, labels = read_mnist(path, part == "train")
        found |= {
            f"{part}_data": images.reshape(-1, 1, 28, 28) / np.float32(255),
            f"{part}_label": labels.astype(np.int8),
        }
    return found


def get_mnist_iterator(batch_size: int, input_shape: Sequence[int], path: str = "data") -> tuple[Any, ...]:
    found = get_mnist(path)
    return tuple(
        NDArrayIter(
            found[f"{part}_data"].reshape(-1, *input_shape), found[f"{part}_label"], batch_size, part == "train"
        )
        for part in ("train", "test")
    )


# ---- Comparing


def same(a: Any, b: Any) -> bool:
    return np.array_equal(plain(a), plain(b))


def _tolerances(a: Any, b: Any, rtol: float | None, atol: float | None) -> dict[str, Any]:
    loosest = max(_TOLERANCES.get(np.asarray(each).dtype.name, (0.0, 0.0)) for each in (a, b))
    return {"rtol": loosest[0] if rtol is None else rtol, "atol": loosest[1] if atol is None else atol}


def almost_equal(a: Any, b: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False) -> bool:
    a, b = plain(a), plain(b)
    return np.allclose(a, b, equal_nan=equal_nan, **_tolerances(a, b, rtol, atol))


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> None:
    a, b = np.broadcast_arrays(plain(a), plain(b)) if use_broadcast else (plain(a), plain(b))
    np.testing.assert_allclose(
        a, b, equal_nan=equal_nan, err_msg=" against ".join(names), **_tolerances(a, b, rtol, atol)
    )


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_exception(f: Any, exception_type: Any, *args: Any, **kwargs: Any) -> None:
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{exception_type} was not raised")


@contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set one variable, or a dict of them, for the block."""
    wanted = dict(args[0]) if len(args) == 1 else {args[0]: args[1]}
    with patch.dict(os.environ, {name: value for name, value in wanted.items() if value is not None}):
        for name in (name for name, value in wanted.items() if value is None):
            os.environ.pop(name, None)
        yield


# ---- Random inputs, from numpy's global generator


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return tuple(np.random.randint(not allow_zero_size, dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10) -> tuple[int, ...]:
    return rand_shape_nd(1, dim0) + rand_shape_nd(1, dim1)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10) -> tuple[int, ...]:
    return rand_shape_2d(dim0, dim1) + rand_shape_nd(1, dim2)


def random_arrays(*shapes: Any) -> Any:
    arrays = [np.asarray(np.random.randn(*shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def rand_ndarray(
    shape: Any, stype: str = "default", density: float | None = None, dtype: Any = None, ctx: Any = None
) -> Any:
    if stype == "default":
        return array(np.random.uniform(-1, 1, shape), ctx, dtype)
    pattern = shape if stype == "csr" else (shape[0],) + (1,) * (len(shape) - 1)
    stored = np.random.rand(*pattern) < (np.random.rand() if density is None else density)
    return array(np.random.rand(*shape) * stored, ctx, dtype).tostype(stype)


# ---- Checking symbols


def _named(names: Sequence[str], values: Any, dtype: Any) -> dict[str, Any]:
    pairs = values.items() if isinstance(values, Mapping) else zip(names, values or (), strict=False)
    return {name: array(value, dtype=dtype) for name, value in pairs}


def _bound(sym: Any, location: Any, aux_states: Any, dtype: Any, grad_req: Any = "write") -> Any:
    args = _named(sym.list_arguments(), location, dtype)
    grads = {name: value.zeros_like() for name, value in args.items()}
    return sym.bind(None, args, grads, grad_req, _named(sym.list_auxiliary_states(), aux_states, dtype))


def simple_forward(sym: Any, ctx: Any = None, is_train: bool = False, **inputs: Any) -> Any:
    outputs = [each.asnumpy() for each in _bound(sym, inputs, None, None).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Any,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> Any:
    outputs = _bound(sym, location, aux_states, dtype).forward()
    wanted = _named(sym.list_outputs(), expected, dtype)
    for name, output in zip(sym.list_outputs(), outputs, strict=True):
        assert_almost_equal(wanted[name], output, rtol, atol, (f"expected {name}", name), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Any,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> Any:
    executor = _bound(sym, location, aux_states, dtype, grad_req)
    executor.forward(is_train=True)
    executor.backward(list(_named(sym.list_outputs(), out_grads, dtype).values()))
    for name, wanted in _named(sym.list_arguments(), expected, dtype).items():
        if executor._reqs[name] != "null":
            assert_almost_equal(wanted, executor.grad_dict[name], rtol, atol, (f"expected {name}", name), equal_nan)
    return executor.grad_dict


def check_numeric_gradient(
    sym: Any,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Sequence[str] | None = None,
    use_forward_train: bool = True,
    ctx: Any = None,
    dtype: Any = np.float32,
) -> None:
    """Compare the gradients with central differences, both in double precision."""
    executor = _bound(sym, location, aux_states, np.float64)
    step = numeric_eps or 1e-5
    weights = [np.random.rand(*output.shape) + 0.1 for output in executor.forward(use_forward_train)]
    executor.backward([array(each, dtype=np.float64) for each in weights])

    def total(name: str, value: Any) -> float:
        outputs = executor.forward(use_forward_train, **{name: value})
        return float(sum((output.asnumpy() * each).sum() for output, each in zip(outputs, weights, strict=True)))

    for name in grad_nodes or sym.list_arguments():
        point = executor.arg_dict[name].asnumpy()
        numeric, moved = np.zeros_like(point), np.zeros_like(point)
        for index in np.ndindex(point.shape):
            moved[index] = step / 2
            numeric[index] = (total(name, point + moved) - total(name, point - moved)) / step
            moved[index] = 0
        executor.arg_dict[name][:] = point
        assert_almost_equal(numeric, executor.grad_dict[name], rtol or 1e-2, atol or 1e-4, (f"numeric {name}", name))


__getattr__ = lacks_the_rest(__name__)
