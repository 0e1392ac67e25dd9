"""Comparing arrays, with tolerances that follow their dtypes, and samples with their distributions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mxdc.frontend.engine.nodes import in_order
from mxdc.frontend.engine.tensor import plain

__all__ = [
    "almost_equal", "assert_allclose", "assert_almost_equal", "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err", "assert_exception", "chi_square_check", "compare_ndarray_tuple", "default_atols",
    "default_numeric_eps", "default_rtols", "effective_dtype", "gen_buckets_probs_with_ppf", "get_tolerance",
    "get_tols", "same", "same_array", "same_symbol_structure", "verify_generator",
]  # fmt: skip


def _by_dtype(half: float, single: float, double: float) -> dict[Any, float]:
    exact = dict.fromkeys(map(np.dtype, "?bBhHiIlL"), 0.0)
    return exact | {np.dtype(np.float16): half, np.dtype(np.float32): single, np.dtype(np.float64): double}


def default_rtols() -> dict[Any, float]:
    return _by_dtype(1e-2, 1e-4, 1e-5)


def default_atols() -> dict[Any, float]:
    return _by_dtype(1e-1, 1e-3, 1e-20)


def default_numeric_eps() -> dict[Any, float]:
    return _by_dtype(2**-6, 2**-9, 2**-14)


def effective_dtype(dat: Any) -> Any:
    return np.dtype(dat.dtype) if hasattr(dat, "dtype") else np.asarray(plain(dat)).dtype


def get_tolerance(dat: Any, tol: Any, default_tol: Mapping[Any, float]) -> Any:
    """`tol` is a number, a dict by dtype, or None."""
    if tol is None or isinstance(tol, Mapping):
        return {**default_tol, **(tol or {})}[effective_dtype(dat)]
    return tol


def get_tols(x: Any, y: Any, rtol: Any, atol: Any) -> tuple[Any, Any]:
    relative = max(get_tolerance(each, rtol, default_rtols()) for each in (x, y))
    absolute = max(get_tolerance(each, atol, default_atols()) for each in (x, y))
    return relative, absolute


def same(a: Any, b: Any) -> bool:
    return np.array_equal(plain(a), plain(b))


def same_array(array1: Any, array2: Any) -> bool:
    """Whether the two are the same memory."""
    return array1._cell is array2._cell and same(array1, array2)


def same_symbol_structure(sym1: Any, sym2: Any) -> bool:
    first, second = ([type(node.op) for node in in_order(each._heads)] for each in (sym1, sym2))
    return first == second


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False, use_broadcast: bool = True
) -> bool:
    if not use_broadcast and a.shape != b.shape:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")
    return np.allclose(plain(a), plain(b), *get_tols(a, b, rtol, atol), equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Any = (10, 10),
) -> None:
    if not almost_equal(a, b, rtol, atol, equal_nan, use_broadcast):
        relative, absolute = get_tols(a, b, rtol, atol)
        found, wanted = np.broadcast_arrays(plain(a), plain(b))
        np.testing.assert_allclose(
            found, wanted, relative, absolute, equal_nan, " against ".join(names)
        )  # describes it
        raise AssertionError(f"{names[0]} and {names[1]} differ")


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: Sequence[str] = ("a", "b")
) -> None:
    a, b = np.broadcast_arrays(plain(a), plain(b))
    kept = ~(np.isnan(a) | np.isnan(b))
    assert_almost_equal(a[kept], b[kept], rtol, atol, names)


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: Any = (10, 10),
) -> None:
    """The share `etol` of the values may differ."""
    close = np.isclose(plain(a), plain(b), *get_tols(a, b, rtol, atol), equal_nan)
    if np.mean(~close) > (etol or 0):
        assert_almost_equal(a, b, rtol, atol, names, equal_nan)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Any = None, atol: Any = None) -> None:
    if t1 is None or t2 is None:
        return
    if not isinstance(t1, tuple):
        assert_almost_equal(t1, t2, rtol, atol)
        return
    for first, second in zip(t1, t2, strict=False):
        compare_ndarray_tuple(first, second, rtol, atol)


def assert_exception(f: Any, exception_type: Any, *args: Any, **kwargs: Any) -> None:
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{exception_type} was not raised")


# ---- Random generators


def gen_buckets_probs_with_ppf(ppf: Callable[[float], float], nbuckets: int) -> tuple[list[Any], list[float]]:
    """Intervals of equal probability, from a distribution's quantile function."""
    edges = [ppf(index / nbuckets) for index in range(nbuckets + 1)]
    return list(pairwise(edges)), [1 / nbuckets] * nbuckets


def chi_square_check(
    generator: Callable[[int], Any], buckets: Sequence[Any], probs: Sequence[float], nsamples: int = 1000000
) -> tuple[float, Any, Any]:
    """The p-value, the counts and the expected counts. A bucket is an interval or a single value."""
    from scipy.stats import chi2

    samples = np.asarray(plain(generator(nsamples)))

    def count(bucket: Any) -> int:
        inside = (samples >= bucket[0]) & (samples < bucket[1]) if np.ndim(bucket) else samples == bucket
        return int(inside.sum())

    counts = np.array(list(map(count, buckets)))
    expected = nsamples * np.array(probs)
    return float(chi2.sf(((counts - expected) ** 2 / expected).sum(), len(buckets) - 1)), counts, expected


def verify_generator(
    generator: Callable[[int], Any],
    buckets: Sequence[Any],
    probs: Sequence[float],
    nsamples: int = 1000000,
    nrepeat: int = 5,
    success_rate: float = 0.2,
    alpha: float = 0.05,
) -> list[float]:
    p_values = [chi_square_check(generator, buckets, probs, nsamples)[0] for _ in range(nrepeat)]
    if sum(p > alpha for p in p_values) < nrepeat * success_rate:
        raise AssertionError(f"the samples do not fit the distribution: the p-values are {p_values}")
    return p_values
