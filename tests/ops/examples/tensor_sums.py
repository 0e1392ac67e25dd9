"""Reductions, statistics and products."""

import numpy as np

from support.examples import Example, uniform, whole

X, M = (2, 3, 4), (3, 4)
WITH_ZEROS = np.array([[2, 0, 3], [0, 0.5, 0], [1.5, 2, -1]], np.float32)
AXES = [{}, {"axis": (0, -1)}, {"axis": 1, "keepdims": True}]
SUBSCRIPTS = {
    "ij,jk->ik": [M, (4, 2)],
    "bhqd,bhkd->bhqk": [(2, 2, 3, 4), (2, 2, 2, 4)],
    "...ij,...j": [X, (1, 4)],
    "ij,jk,kl->li": [M, (4, 2), (2, 3)],
    "ij,k->j": [M, (2,)],
    "ii": [(3, 3)],
    "iji,j->ij": [(2, 3, 2), (3,)],
}

EXAMPLES = [
    *(
        Example(name, [X], axes)
        for name in ["sum", "mean", "prod", "max", "min", "nansum", "nanprod", "norm"]
        for axes in AXES
    ),
    *(
        Example(f"_npi_{name}", [X], axes)
        for name in ["sum", "mean", "prod", "max", "min", "var", "std"]
        for axes in AXES
    ),
    *(Example(name, [X], {"axis": 1}) for name in ("argmax", "argmin", "_npi_argmax", "_npi_argmin")),
    *(Example(name, [X]) for name in ("argmax", "_npi_argmin", "_npi_cumsum", "all_finite")),
    Example("argmax_channel", [M]),
    Example("sum", [X], {"axis": 1, "exclude": True}),
    Example("sum", [whole(X, 9, dtype="int32")], {"axis": 1}),
    Example("mean", [whole(X, 9, -9, "int32")], {"axis": 1}),
    Example("prod", [WITH_ZEROS], {"axis": 1}),
    Example("norm", [X], {"ord": 1, "axis": 2}),
    Example("_square_sum", [M], {"axis": 1, "keepdims": True}, stypes=("row_sparse",)),
    Example("_npi_sum", [X], {"axis": ()}),
    Example("_npi_sum", [(0, 3)], {"axis": 0}),
    Example("_npi_sum", [whole(M, 2, dtype="bool")], {"axis": 0}),
    Example("_npi_sum", [M], {"axis": 0, "dtype": "float64"}),
    Example("_npi_var", [X], {"axis": 2, "ddof": 1}),
    *(Example(name, [whole(M, 2)], {"axis": 0}) for name in ("_npi_all", "_npi_any")),
    Example("moments", [X], {"axes": (0, 2)}),
    Example("_npi_norm", [X], {"flag": -2}),
    *(Example("_npi_norm", [X], {"axis": (1,), "ord": power}) for power in (0, 1, 2, 3, -1)),
    *(Example("_npi_norm", [X], {"axis": (1, 2), "ord": power}) for power in (1, -1, 2, -2)),
    *(Example("_npi_norm", [M], {"flag": flag}) for flag in (1, 2)),
    Example("_npi_average", [M], {"axis": 1, "weighted": False}),
    Example("_npi_average", [M, uniform(M, 1, 2)], {"axis": 1, "returned": True}),
    Example("_npi_average", [M, uniform((3,), 1, 2)], {"axis": 0, "returned": True}),
    Example("_npi_percentile", [X], {"axis": (0, 2), "q_scalar": 30}),
    Example("_npi_percentile", [M, np.array([10, 80], np.float32)], {"axis": 1, "interpolation": "midpoint"}),
    Example("_npi_cumsum", [X], {"axis": -2}),
    Example("_npi_diff", [X], {"n": 2}),
    Example("_npi_ediff1d", [M, (2,)], {"to_begin_arr_given": True, "to_end_scalar": 3}),
    Example("_histogram", [X], {"bin_cnt": 3, "range": (-1, 1)}),
    Example("_histogram", [X, np.array([-1, 0, 2], np.float32)]),
    Example("_npi_bincount", [whole((7,), 4, dtype="int64")], {"minlength": 6}),
    Example("_npi_bincount", [whole((7,), 4, dtype="int64"), (7,)], {"has_weights": True}),
    Example("multi_all_finite", [M, X], {"num_arrays": 2}),
    Example("multi_sum_sq", [M, X], {"num_arrays": 2}),
    Example("_contrib_allclose", [M, M], {"atol": 5}),
    Example("_npx_constraint_check", [np.ones(3, bool)]),
    Example("_npi_polyval", [(4,), M]),
    Example("_npi_interp", [np.array([-1.0, 0, 1]), np.array([2.0, 5, 3]), np.array([-2, -0.25, 0.5])], {"left": 7}),
    # Products
    Example("dot", [(4,), (4,)]),
    Example("dot", [X, (4, 2, 3)]),
    Example("dot", [M, (3, 2)], {"transpose_a": True}),
    Example("dot", [M, (2, 4)], {"transpose_b": True}),
    Example("dot", [X, (5, 2)], {"transpose_a": True, "transpose_b": True}),
    Example("batch_dot", [X, (2, 4, 5)]),
    Example("batch_dot", [X, (2, 3, 5)], {"transpose_a": True}),
    Example("batch_dot", [(2, *X), (2, 2, 5, 4)], {"transpose_b": True}),
    Example("batch_dot", [X, (2, 5, 3)], {"transpose_a": True, "transpose_b": True}),
    *(
        Example("_npi_matmul", shapes)
        for shapes in [[(4,), (4,)], [X, (4, 2)], [X, (4,)], [(3,), X], [(2, 1, 3, 4), (3, 4, 2)], [(3, 0), (0, 2)]]
    ),
    *(Example("_npi_dot", shapes) for shapes in [[X, (4, 2)], [(2, 3), X], [(4,), (4,)], [(), M]]),
    Example("_npi_tensordot", [X, (4, 2, 5)], {"a_axes_summed": (0, 2), "b_axes_summed": (1, 0)}),
    *(Example("_npi_tensordot_int_axes", [X, M], {"axes": count}) for count in (0, 2)),
    *(Example("_npi_einsum", x, {"subscripts": text, "num_args": len(x)}) for text, x in SUBSCRIPTS.items()),
    Example("_npi_kron", [X, (2, 2)]),
    Example("khatri_rao", [(2, 4), M, (2, 4)], {"num_args": 3}),
    Example("_npi_cross", [(3, 4), (2, 4, 2)], {"axisa": 0, "axisc": 1}),
    Example("_npi_cross", [(4, 2), (2,)]),
]
