"""Checking that two ways to compute the same thing agree: dtypes, optimizers, and blocks with and without a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxdc.diagnostics import warn
from mxdc.frontend.engine.session import session
from mxdc.frontend.engine.structure import as_list
from mxdc.frontend.engine.tensor import array_of
from mxdc.frontend.mxnet import autograd
from mxdc.frontend.mxnet.operators import nd
from mxdc.frontend.mxnet.test_utils.comparing import assert_almost_equal, compare_ndarray_tuple, get_tols
from mxdc.frontend.mxnet.test_utils.inputs import rand_ndarray

__all__ = ["check_consistency", "check_gluon_hybridize_consistency", "compare_optimizer"]


def _results(executor: Any, trains: bool, head_grads: Sequence[Any]) -> dict[str, Any]:
    outputs = executor.forward(trains)
    found = {name: output.copy() for name, output in executor.output_dict.items()}
    if trains:
        executor.backward([grad.astype(y.dtype) for grad, y in zip(head_grads, outputs, strict=True)])
        found |= {name: grad for name, grad in executor.grad_dict.items() if grad is not None}
    return found


def check_consistency(
    sym: Any,
    ctx_list: Sequence[dict[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: dict[str, Any] | None = None,
    aux_params: dict[str, Any] | None = None,
    rtol: Any = None,
    atol: Any = None,
    raise_on_err: bool = True,
    ground_truth: dict[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> dict[str, Any]:
    """Each of `ctx_list` holds the keywords of a `simple_bind`. All must agree with the most precise one."""
    symbols = sym if isinstance(sym, list | tuple) else [sym] * len(ctx_list)
    executors = [each.simple_bind(grad_req=grad_req, **setup) for each, setup in zip(symbols, ctx_list, strict=True)]
    values = {**dict.fromkeys(executors[0].aux_dict, 0), **(aux_params or {}), **(arg_params or {})}
    for name, array in sorted(executors[0].arg_dict.items()):
        noise = np.random.uniform(-0.92, 0.92, array.shape) if use_uniform else np.random.normal(size=array.shape)
        values.setdefault(name, (scale * noise).astype(rand_type))
    for executor in executors:
        for name, array in (executor.arg_dict | executor.aux_dict).items():
            array[:] = values[name]
    executors.sort(key=lambda executor: -np.dtype(executor.forward()[0].dtype).itemsize)
    head_grads = [output.copy() for output in executors[-1].outputs]
    modes = [False] if grad_req == "null" else [False, True]
    for trains in modes:
        results = [_results(executor, trains, head_grads) for executor in executors]
        truth = ground_truth or results[0]
        for executor, found in zip(executors, results, strict=True):
            for name, value in found.items():
                relative, absolute = get_tols(value, executor.outputs[0], rtol, atol)
                try:
                    assert_almost_equal(value, truth[name], relative, absolute, (name, "the reference"), equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    warn("inconsistent", str(error))
    return truth


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """One step of each. `opt1` gets dense arrays one by one, and `opt2` the given storage, all at once."""

    def drawn(sizes: Any, stype: str, density: float | None) -> Any:
        if stype == "default":
            return nd.random.uniform(shape=sizes, dtype=dtype)
        return rand_ndarray(sizes, stype, density, dtype)

    shapes = shape if isinstance(shape, list) else [shape]
    weights = [drawn(sizes, w_stype, 1) for sizes in shapes]
    grads = [drawn(sizes, g_stype, None) for sizes in shapes]
    states = [opt2.create_state_multi_precision(index, weight) for index, weight in enumerate(weights)]
    references = []
    for index, (weight, grad) in enumerate(zip(weights, grads, strict=True)):
        dense = weight.tostype("default")
        state = opt1.create_state_multi_precision(index, dense)
        opt1.update_multi_precision(index, dense, grad.tostype("default"), state)
        references.append((dense, state))
    if isinstance(shape, list):
        opt2.update_multi_precision(list(range(len(shapes))), weights, grads, states)
    else:
        opt2.update_multi_precision(0, weights[0], grads[0], states[0])
    for (dense, dense_state), weight, state in zip(references, weights, states, strict=True):
        assert_almost_equal(dense, weight, rtol, atol)
        if compare_states:
            compare_ndarray_tuple(dense_state, state, rtol, atol)


def check_gluon_hybridize_consistency(
    net_builder: Callable[..., Any],
    data_l: Sequence[Any],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """A block must give the same output and input gradients before and after `hybridize`."""

    def results(net: Any) -> list[Any]:
        inputs = [array_of(each.asnumpy(), each._numpy) for each in data_l]
        found = as_list(net(*inputs))
        if test_grad:
            for each in inputs:
                each.attach_grad()
            with autograd.record():
                output = net(*inputs)
            output.backward(output)
            found += [output, *(each.grad for each in inputs)]
        return found

    with session.using(np_shape=True, np_array=True):
        net = net_builder()
        net.initialize()
        plainly = results(net)
        net.hybridize()
        for wanted, found in zip(plainly, results(net), strict=True):
            assert_almost_equal(found, wanted, rtol, atol)
    if numpy_func is not None:
        assert_almost_equal(plainly[0], numpy_func(*(each.asnumpy() for each in data_l)), rtol, atol)
