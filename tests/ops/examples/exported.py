"""Forms that MXNet's front ends write, and operators that only they use."""

import numpy as np

from support.examples import Example, whole

KNOTS = np.float32([-1, -0.3, 0.4, 1.1])

EXAMPLES = [
    Example("Custom", [(2, 3)], {"op_type": "resize_fallback", "new_shape": (2, 4)}, numpy=True),
    Example("Custom", [whole((3,), 6, dtype="int64")], {"op_type": "unravel_index_fallback", "shape": (2, 3)}),
    Example("Custom", [(2, 3)], {"op_type": "empty_like_fallback", "dtype": "int32", "order": "C"}, numpy=True),
    Example("Custom", [(2,), np.float32([[2, 1], [1, 2]])], {"op_type": "mvn_fallback", "size": (3,)}, numpy=True),
    Example("fill_element_0index", [(2, 3), (2,), whole((2,), 3)]),
    Example("_onehot_encode", [whole((2,), 3), (2, 3)]),
    Example("_npi_interp", [KNOTS, (4,), (3, 4)]),
    Example("_npi_interp", [KNOTS, (4,), (3, 4)], {"left": 1, "right": 2}),
    Example("_npi_interp", [KNOTS, (4,), (3, 4)], {"period": 1.6}),
    Example("_npi_interp", [KNOTS, (4,)], {"x_is_scalar": True, "x_scalar": 0.1}),
    *(Example(f"_npi_{name}", [(3, 4)], {"axis": 1, "initial": 0.5}) for name in ("sum", "prod", "max", "min")),
    Example("_npi_pad", [(4,)], {"pad_width": "[[1],[2]]"}),
    Example("_npi_insert_scalar", [(3, 2), np.float64([[1, 2]])], {"int_ind": 1, "axis": 0}),
    Example("broadcast_maximum", [(3, 2), (1, 2)], {"axis": 1}),
    *(Example(f"_npi_{name}", [np.int32([[2, 1], [1, 3]])]) for name in ("qr", "eigh", "eigvalsh", "eig", "eigvals")),
    Example("_npi_solve", [np.int32([[2, 1], [1, 3]]), np.int32([1, 2])]),
    # Large enough for the blocked kernels.
    Example("LRN", [(2, 37, 45, 45)], {"nsize": 5, "alpha": 1}),
    Example("SoftmaxOutput", [(40, 500), whole((40,), 3, -1)], {"use_ignore": True, "normalization": "valid"}),
    Example("SoftmaxOutput", [(2, 3, 4), whole((2, 4), 5, -1)], {"multi_output": True, "grad_scale": 2}),
]
