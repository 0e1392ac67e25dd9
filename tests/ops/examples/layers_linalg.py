"""Linear algebra, samplers and densities."""

import numpy as np

from support.examples import Example, positive, uniform, whole

SQUARE = (np.random.RandomState(0).uniform(-1, 1, (2, 3, 3)) + np.diag([2, -3, 4])).astype(np.float32)
DEFINITE = SQUARE @ SQUARE.swapaxes(1, 2)
ROTATING = np.float32([[1, -2, 0.3], [1.5, 0.7, 0.1], [0.2, 0.4, 3]])  # it has complex eigenvalues
SHARE = uniform((2,), 0.2, 0.8)
PARAMETERS = {
    "uniform": [uniform((2,), -1, 0), positive((2,))],
    "normal": [(2,), positive((2,))],
    "gamma": [positive((2,))] * 2,
    "exponential": [positive((2,))],
    "poisson": [positive((2,))],
    "binomial": [whole((2,), 9, 1), SHARE],
    "negative_binomial": [whole((2,), 9, 1), SHARE],
    "generalized_negative_binomial": [positive((2,))] * 2,
}

EXAMPLES = [
    Example("_linalg_gemm", [(2, 3, 2), (2, 4, 3), (2, 2, 4)], {"transpose_a": True, "transpose_b": True, "beta": 2}),
    Example("_linalg_gemm2", [(3, 2, 2, 4), (4, 2, 2, 2)], {"axis": 0, "alpha": 0.5}),
    *(Example("_linalg_syrk", [(2, 2, 3)], {"transpose": flag, "alpha": 2}) for flag in (False, True)),
    *(
        Example(
            name, [SQUARE, (2, 2, 3) if right else (2, 3, 2)], {"rightside": right, "lower": lower, "transpose": turn}
        )
        for name in ("_linalg_trmm", "_linalg_trsm")
        for right, lower, turn in [(False, True, True), (True, False, False), (True, True, True)]
    ),
    Example("_linalg_sumlogdiag", [positive((3, 3))]),
    *(Example("_linalg_extractdiag", [(2, 3, 3)], {"offset": offset}) for offset in (0, -1)),
    Example("_linalg_makediag", [(2,)], {"offset": 2}),
    *(Example("_linalg_extracttrian", [(4, 4)], attrs) for attrs in [{"lower": False}, {"offset": -1}]),
    *(Example("_linalg_maketrian", [(2, 6)], attrs) for attrs in [{"lower": False}, {"offset": 1}]),
    Example("_linalg_potrf", [DEFINITE], symmetric=(0,)),
    Example("_npi_cholesky", [DEFINITE], {"lower": False}, symmetric=(0,)),
    Example("_linalg_potri", [np.linalg.cholesky(DEFINITE)]),
    Example("_linalg_gelqf", [(2, 2, 4)]),
    Example("_linalg_syevd", [DEFINITE], symmetric=(0,)),
    *(
        Example(name, [matrices])
        for name in ("_linalg_inverse", "_linalg_det", "_linalg_slogdet")
        for matrices in (SQUARE, SQUARE[0])
    ),
    Example("_npi_det", [SQUARE[0]]),
    *(Example("_npi_qr", [shape]) for shape in [(2, 4, 2), (2, 4)]),
    Example("_npi_svd", [(2, 2, 4)]),
    Example("_npi_eigh", [DEFINITE], {"UPLO": "U"}, symmetric=(0,)),
    Example("_npi_eigvalsh", [DEFINITE], symmetric=(0,)),
    *(Example(name, [matrices]) for name in ("_npi_eig", "_npi_eigvals") for matrices in (SQUARE, ROTATING)),
    *(Example("_npi_solve", [SQUARE, shape]) for shape in [(2, 3), (2, 3, 2)]),
    Example("_npi_tensorinv", [SQUARE[0].reshape(3, 1, 3)]),
    Example("_npi_tensorsolve", [SQUARE[0].reshape(3, 3, 1), (3,)], {"a_axes": (0,)}),
    Example("_npi_pinv_scalar_rcond", [(2, 4, 2)]),
    Example("_npi_pinv", [(2, 2, 3), np.float32([1e-6, 1e-5])]),
    *(Example("_npi_lstsq", shapes) for shapes in [[(4, 2), (4, 3)], [(2, 3), (2,)]]),
    Example("_npi_matrix_rank_none_tol", [(2, 3, 2)]),
    Example("_npi_matrix_rank", [SQUARE, np.float32([0.1, 2.5])]),
    *(Example(f"_random_{name}", [], {"shape": (2, 3)}, numpy=name == "binomial") for name in PARAMETERS),
    *(Example(f"_random_{name}_like", [(2, 3)]) for name in PARAMETERS if name != "binomial"),
    *(
        Example(f"_sample_{name}", values, {"shape": (3,)}, numpy=name == "binomial")
        for name, values in PARAMETERS.items()
    ),
    Example("_random_randint", [], {"low": -2, "high": 5, "shape": (4,)}),
    Example("_sample_multinomial", [uniform((3,), 0.1, 0.5)]),
    Example("_sample_multinomial", [whole((2,), 9, 1), uniform((2, 3), 0.1, 0.5)], {"shape": (4,)}, numpy=True),
    Example("_sample_categorical", [uniform((2, 3), 0.1, 0.5)], {"shape": (4,), "get_prob": True}, numpy=True),
    Example("_sample_unique_zipfian", [], {"range_max": 20, "shape": (2, 5)}),
    Example("_shuffle", [(5, 2)]),
    *(
        Example(name, [(3,), uniform((2, 1), 2, 3)], {"low": None, "high": None, "size": (2, 3)})
        for name in ("_npi_uniform", "_npi_uniform_n")
    ),
    *(
        Example(f"_npi_{name}", [(3,), positive((2, 1))], {"loc": None, "scale": None})
        for name in ("normal", "normal_n", "gumbel", "logistic", "laplace")
    ),
    Example("_npi_normal", [positive((2,))], {"loc": 1, "scale": None, "size": (-2, 3)}),
    *(Example(name, [positive((3,))], {"scale": None}) for name in ("_npi_exponential", "_npi_rayleigh")),
    *(
        Example(name, [positive((3,))], {"a": None, "size": (2, 3)})
        for name in ("_npi_weibull", "_npi_powerd", "_npi_pareto")
    ),
    Example("_npi_gamma", [positive((3,)), positive((3,))], {"shape": None, "scale": None}),
    Example("_npi_bernoulli", [(2, 3)], {"is_logit": True, "prob": None, "logit": None}),
    Example("_npi_choice", [positive((5,))], {"a": 5, "size": (3,), "weighted": True, "replace": False}),
    Example("_npi_multinomial", [], {"n": 6, "pvals": (0.2, 0.8), "size": (3,)}),
    *(
        Example(
            f"_random_pdf_{name}",
            [whole((2, 3), 5) if "nomial" in name or name == "poisson" else positive((2, 3)), *values],
            {"is_log": is_log},
        )
        for name, values in PARAMETERS.items()
        for is_log in (False, True)
        if name != "binomial"
    ),
    Example("_random_pdf_normal", [(2, 3), (2, 3), positive((2, 3))]),
    Example("_random_pdf_dirichlet", [uniform((2, 2, 3), 0.1, 0.5), positive((2, 3))]),
]
