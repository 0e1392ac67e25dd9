"""Checking a symbol's values and gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.tensor import BaseArray, array_of, plain
from mxdc.frontend.mxnet.test_utils.comparing import assert_almost_equal, default_numeric_eps, get_tolerance, get_tols

__all__ = ["check_numeric_gradient", "check_symbolic_backward", "check_symbolic_forward", "simple_forward"]


def _by_name(names: Sequence[str], values: Any) -> dict[str, Any]:
    if isinstance(values, str):
        return dict.fromkeys(names, values)
    return dict(values) if isinstance(values, Mapping) else dict(zip(names, values or (), strict=False))


def _array(value: Any, dtype: Any) -> Any:
    """MXNet's own arrays stay as they are. The dtype "asnumpy" keeps that of each value."""
    if value is None or isinstance(value, BaseArray):
        return value
    return array_of(np.array(value, None if dtype == "asnumpy" else dtype))


def _arrays(names: Sequence[str], values: Any, dtype: Any) -> dict[str, Any]:
    return {name: _array(value, dtype) for name, value in _by_name(names, values).items()}


def _bound(sym: Any, location: Any, aux_states: Any, dtype: Any, grads: Any = None, reqs: Any = "null") -> Any:
    args = _arrays(sym.list_arguments(), location, dtype)
    return sym.bind(None, args, grads, reqs, _arrays(sym.list_auxiliary_states(), aux_states, dtype))


def _noise(shape: Any, dtype: Any, stype: str | None) -> Any:
    """Return a gradient array's initial contents, which tell writing, adding and skipping apart."""
    if stype in (None, "default"):
        return array_of(np.array(np.random.normal(0, 0.01, shape), dtype))
    return array_of(np.zeros(shape, dtype)).tostype(stype)


def _check_gradient(
    name: str, wanted: Any, found: Any, before: Any, req: str, rtol: Any, atol: Any, equal_nan: bool = False
) -> None:
    if req == "null":
        wanted = before
    elif req == "add":
        found = plain(found) - before
    assert_almost_equal(wanted, found, rtol, atol, (f"expected {name}", f"the gradient of {name}"), equal_nan)


def simple_forward(sym: Any, ctx: Any = None, is_train: bool = False, **inputs: Any) -> Any:
    outputs = [each.asnumpy() for each in _bound(sym, inputs, None, np.float32).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Any,
    location: Any,
    expected: Any,
    rtol: Any = None,
    atol: Any = None,
    aux_states: Any = None,
    ctx: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> Any:
    outputs = _bound(sym, location, aux_states, dtype).forward()
    names = sym.list_outputs()
    wanted = [expected[name] for name in names] if isinstance(expected, Mapping) else expected
    for name, value, output in zip(names, wanted, outputs, strict=False):
        assert_almost_equal(value, output, rtol, atol, (f"expected {name}", name), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Any,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: Any = None,
    atol: Any = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Any = None,
    grad_stypes: Mapping[str, str] | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> Any:
    wanted = _by_name(sym.list_arguments(), expected)
    reqs = _by_name(sym.list_arguments(), grad_req)
    grads = {
        name: _noise(value.shape, value.dtype if dtype == "asnumpy" else dtype, (grad_stypes or {}).get(name))
        for name, value in wanted.items()
    }
    before = {name: grad.asnumpy() for name, grad in grads.items()}
    executor = _bound(sym, location, aux_states, dtype, grads, reqs)
    executor.forward(is_train=True)
    if isinstance(out_grads, Mapping):
        out_grads = [out_grads[name] for name in sym.list_outputs()]
    executor.backward([_array(each, dtype) for each in out_grads or ()][: len(sym)])
    for name, value in wanted.items():
        _check_gradient(name, value, grads[name], before[name], reqs[name], rtol, atol, equal_nan=equal_nan)
    return grads


def _in_double(sym: Any, executor: Any) -> Any:
    """Return an executor on the same values in float64, or in their own dtypes if the symbol fixes those."""

    def copies(arrays: Mapping[str, Any], widen: bool) -> dict[str, Any]:
        return {
            name: array.astype("float64") if widen and "float" in array._dtype else array.copy()
            for name, array in arrays.items()
        }

    try:
        wide = sym.bind(None, copies(executor.arg_dict, True), aux_states=copies(executor.aux_dict, True))
        wide.forward()
    except MXNetError:
        return sym.bind(None, copies(executor.arg_dict, False), aux_states=copies(executor.aux_dict, False))
    return wide


def check_numeric_gradient(
    sym: Any,
    location: Any,
    aux_states: Any = None,
    numeric_eps: Any = None,
    rtol: Any = None,
    atol: Any = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Any = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
) -> None:
    """Compare the gradients of a random projection of the outputs with central differences."""
    args = _arrays(sym.list_arguments(), location, dtype)
    reqs = grad_nodes if isinstance(grad_nodes, Mapping) else dict.fromkeys(grad_nodes or args, "write")
    grads = {name: _noise(args[name].shape, dtype, (grad_stype_dict or {}).get(name)) for name in reqs}
    before = {name: grad.asnumpy() for name, grad in grads.items()}
    executor = _bound(sym, args, aux_states, dtype, grads, reqs)
    reference = _in_double(sym, executor)
    same_draws = session.same_draws()
    weights = [np.random.uniform(0.1, 1.1, y.shape).astype(y.dtype) for y in executor.forward(is_train=True)]
    executor.backward(list(map(array_of, weights)))

    def total(name: str, point: Any) -> float:
        reference.arg_dict[name]._store(point.copy())
        with same_draws():
            outputs = reference.forward(use_forward_train)
        return float(sum(np.sum(y._dense() * w, dtype=np.float64) for y, w in zip(outputs, weights, strict=True)))

    for name, req in reqs.items():
        point = reference.arg_dict[name].asnumpy()
        step = get_tolerance(point, numeric_eps, default_numeric_eps())
        numeric = np.zeros(point.shape)
        if req != "null" and point.dtype.kind == "f":
            for index in np.ndindex(point.shape):
                middle = point[index]
                point[index] = middle + step / 2
                above = total(name, point)
                point[index] = middle - step / 2
                numeric[index] = (above - total(name, point)) / step
                point[index] = middle
            reference.arg_dict[name]._store(point)
        relative, absolute = get_tols(grads[name], grads[name], rtol, atol)
        _check_gradient(name, numeric, grads[name], before[name], req, relative, absolute)
