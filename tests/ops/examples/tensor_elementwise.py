"""Elementwise operators of one array, of two, and of an array and a number."""

import numpy as np

from support.examples import Example, positive, uniform, whole

SHAPE = (3, 4)
ANY, POSITIVE, UNIT, LARGE = SHAPE, positive(SHAPE), uniform(SHAPE, -0.9, 0.9), uniform(SHAPE, 1.2, 3)
SMALL_WHOLE, INTEGERS = whole(SHAPE, 3, -1), whole(SHAPE, 9, -8, "int32")
DIVISORS = whole(SHAPE, 5, 1, "int32")
SPECIAL = np.array([[1.5, np.nan, np.inf], [-np.inf, 0.25, -2]], np.float32)
BETWEEN_STEPS = np.float32([-0.9, 0.3, 0.5, 0.9, 1.7, 3.1])

TWINS = {
    ANY: "negative abs square cbrt expm1 sin arctan sinh tanh arcsinh degrees radians sign rint fix ceil floor trunc "
    "exp cos cosh",
    POSITIVE: "sqrt log1p reciprocal log log2 log10",
    UNIT: "tan arcsin arctanh arccos",
    LARGE: "arccosh",
}
ALONE = {
    ANY: "relu _npx_relu sigmoid _npx_sigmoid log_sigmoid mish softsign erf round _contrib_round_ste _contrib_sign_ste "
    "hard_sigmoid BlockGrad _copy _copyto zeros_like ones_like",
    POSITIVE: "rsqrt rcbrt gamma gammaln digamma",
    UNIT: "erfinv",
    SMALL_WHOLE: "logical_not _npi_logical_not",
}
TESTS = ["equal", "not_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_xor"]
CLASSIC_TESTS, NUMPY_TESTS = [*TESTS, "lesser", "lesser_equal"], [*TESTS, "less", "less_equal"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift", "gcd", "lcm"]

SCALAR_FORMS = """
    _plus _minus _rminus _mul _div _rdiv _mod _rmod _power _rpower _maximum _minimum _hypot _scatter_plus
    _scatter_minus _npi_add _npi_multiply _npi_fmax _npi_fmin _npi_logaddexp
"""
NUMPY_BINARY = "add subtract multiply true_divide floor_divide mod fmod power fmax fmin hypot ldexp logaddexp"

EXAMPLES = [
    *(Example(prefix + name, [x]) for x, names in TWINS.items() for name in names.split() for prefix in ("", "_npi_")),
    *(Example(name, [x]) for x, names in ALONE.items() for name in names.split()),
    *(Example(f"_npi_{name}", [SPECIAL]) for name in ("isnan", "isinf", "isfinite", "isposinf", "isneginf")),
    Example("relu", [(4, 64)]),
    Example("relu", [INTEGERS]),
    Example("_npi_exp", [()]),
    Example("_npi_exp", [(0, 3)]),
    Example("_npi_sqrt", [DIVISORS]),
    Example("clip", [ANY], {"a_min": -0.5, "a_max": 0.7}),
    Example("clip", [INTEGERS], {"a_min": -2.5, "a_max": 3.5}),
    Example("hard_sigmoid", [ANY], {"alpha": 0.7, "beta": 0.3}),
    Example("smooth_l1", [ANY], {"scalar": 1.3}),
    Example("Cast", [ANY], {"dtype": "float64"}),
    Example("Cast", [uniform(SHAPE, -300, 300)], {"dtype": "uint8"}),
    Example("amp_cast", [ANY], {"dtype": "float64"}),
    Example("amp_cast", [INTEGERS], {"dtype": "float16"}),
    Example("amp_multicast", [ANY, np.array([0.25, 1.5])], {"num_outputs": 2}),
    Example("_npi_around", [ANY], {"decimals": 1}),
    Example("_npi_nan_to_num", [ANY]),
    Example("_npi_nan_to_num", [SPECIAL], {"nan": 0.5, "posinf": 9, "neginf": -9}),
    Example("_npi_bitwise_not", [INTEGERS]),
    Example("_npi_share_memory", [ANY, ANY]),
    Example("add_n", [ANY, ANY, ANY], {"num_args": 3}),
    Example("_identity_with_attr_like_rhs", [ANY, ANY]),
]

for name in ["elemwise_add", "elemwise_sub", "elemwise_mul", "elemwise_div", "_grad_add", "_scatter_elemwise_div"]:
    EXAMPLES.append(Example(name, [ANY, POSITIVE]))
for name in ("mod", "power", "maximum", "minimum", "hypot"):
    EXAMPLES.append(Example(f"_{name}", [POSITIVE, POSITIVE]))
for name in ("add", "sub", "mul", "div", "mod", "power", "maximum", "minimum", "hypot"):
    EXAMPLES.append(Example(f"broadcast_{name}", [positive((2, 1, 4)), positive((3, 1))]))
for name in NUMPY_BINARY.split():
    EXAMPLES.append(Example(f"_npi_{name}", [POSITIVE, positive((1, 4))]))
EXAMPLES += [
    *(Example(f"_{name}", [SMALL_WHOLE, SMALL_WHOLE]) for name in CLASSIC_TESTS),
    *(Example(f"broadcast_{name}", [SMALL_WHOLE, whole((3, 1), 2)]) for name in CLASSIC_TESTS),
    *(Example(f"_npi_{name}", [SMALL_WHOLE, whole((4,), 2)]) for name in NUMPY_TESTS),
    *(Example(f"_npi_{name}", [DIVISORS, DIVISORS]) for name in BITS),
    Example("_npi_arctan2", [ANY, (4,)]),
    Example("_npi_copysign", [ANY, (4,)]),
    Example("broadcast_mul", [ANY, ANY]),
    Example("broadcast_div", [INTEGERS, DIVISORS]),
    Example("broadcast_mod", [INTEGERS, whole(SHAPE, 3, -2, "int32")]),
    Example("_npi_add", [(), ANY]),
    Example("_npi_add", [(0, 3), (1, 3)]),
    Example("_npi_multiply", [ANY, whole((4,), 2, dtype="bool")]),
    Example("_npi_multiply", [INTEGERS, (4,)]),
    Example("_npi_true_divide", [INTEGERS, DIVISORS]),
    Example("_npi_power", [DIVISORS, whole(SHAPE, 3, -2, "int32")]),
]

NUMBER = {"scalar": 1.3, "is_int": False}
for name in SCALAR_FORMS.split():
    EXAMPLES.append(Example(f"{name}_scalar", [POSITIVE], NUMBER))
for name in ["subtract", "true_divide", "mod", "fmod", "power", "arctan2", "copysign", "ldexp"]:
    EXAMPLES += [Example(f"_npi_{side}{name}_scalar", [POSITIVE], NUMBER) for side in ("", "r")]
EXAMPLES += [
    *(Example(f"_npi_{side}floor_divide_scalar", [BETWEEN_STEPS], NUMBER) for side in ("", "r")),
    *(Example(f"_{name}_scalar", [SMALL_WHOLE], {"scalar": 1}) for name in CLASSIC_TESTS),
    *(Example(f"_npi_{name}_scalar", [SMALL_WHOLE], {"scalar": 1}) for name in NUMPY_TESTS),
    *(Example(f"_npi_{name}_scalar", [DIVISORS], {"scalar": 2}) for name in BITS),
    *(Example(f"_npi_rbitwise_{side}_shift_scalar", [DIVISORS], {"scalar": 37}) for side in ("left", "right")),
    *(Example("_power_scalar", [POSITIVE], {"scalar": power}) for power in (2, 0.5, -1, 0)),
    Example("_mul_scalar", [INTEGERS], {"scalar": 2.5}),
    Example("_npi_multiply_scalar", [INTEGERS], NUMBER),
    Example("_npi_true_divide_scalar", [INTEGERS], {"scalar": 4}),
    Example("_npi_greater_scalar", [INTEGERS], NUMBER),
    Example("where", [whole(SHAPE, 2), ANY, ANY]),
    Example("where", [whole((3,), 2), ANY, ANY]),
    Example("_npi_where", [whole((3, 1), 2, dtype="bool"), ANY, (4,)]),
    Example("_npi_where_lscalar", [whole((4,), 2, dtype="bool"), ANY], {"scalar": 2}),
    Example("_npi_where_rscalar", [whole(SHAPE, 2, dtype="bool"), (4,)], {"scalar": 2}),
    Example("_npi_where_scalar2", [whole(SHAPE, 2, dtype="bool")], {"x": 2, "y": -1}),
]
