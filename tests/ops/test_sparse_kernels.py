"""Sparse kernels give the dense kernels' values, in MXNet's storage types, without making anything dense."""

import tracemalloc

import numpy as np
import pytest

from mxdc.arrays import CSR, DENSE, ROW_SPARSE, Csr, RowSparse, spec_of, stype_of, to_dense, to_stype
from mxdc.inference.infer import infer_call
from mxdc.ir.facts import FALLBACK, SPARSE_KERNEL
from mxdc.runtime.context import RunContext
from support.examples import Example, whole

STYPES = {"d": DENSE, "r": ROW_SPARSE, "c": CSR}
M = (7, 5)
TABLE = {"input_dim": 7, "output_dim": 5}

# The operator, its inputs, its attributes, and "inputs>output" as storage types. "!" is a fallback.
CASES = [
    *(("dot", [M, (5, 3)], {}, types) for types in ("cd>d", "cr>d", "dc>c", "rd>!", "cc>!")),
    *(("dot", [M, (7, 3)], {"transpose_a": True}, types) for types in ("cd>r", "cr>r", "dc>!")),
    ("dot", [M, (7, 3)], {"transpose_a": True, "forward_stype": "default"}, "cd>d"),
    ("dot", [M, (5, 3)], {"forward_stype": "default"}, "dc>d"),
    ("dot", [M, (3, 5)], {"transpose_b": True, "forward_stype": "default"}, "dc>d"),
    ("dot", [M, (5,)], {}, "cd>d"),
    *(("elemwise_add", [M, M], {}, types) for types in ("cc>c", "rr>r", "cd>d", "dr>d", "cr>!")),
    *(("elemwise_sub", [M, M], {}, types) for types in ("cc>c", "rr>r", "rd>d", "dc>d")),
    *(("elemwise_mul", [M, M], {}, types) for types in ("cc>c", "rr>r", "cd>c", "dc>c", "dr>r", "cr>!")),
    ("_maximum", [M, M], {}, "cc>c"),
    *(("add_n", [M] * 3, {}, types) for types in ("rrr>r", "dcd>d", "ccc>!")),
    ("_grad_add", [M, M], {}, "cc>c"),
    ("broadcast_sub", [(1, 5), M], {}, "dc>d"),
    ("broadcast_mul", [M, (7, 1)], {}, "cd>c"),
    ("broadcast_mul", [M, (7, 1)], {}, "rd>!"),
    *((name, [M], {}, types) for name in ("relu", "square", "tanh", "negative", "_copy") for types in ("c>c", "r>r")),
    *((name, [M], {}, "c>!") for name in ("exp", "sigmoid", "transpose")),
    ("_mul_scalar", [M], {"scalar": 3}, "r>r"),
    ("_plus_scalar", [M], {"scalar": 3}, "c>d"),
    ("_plus_scalar", [M], {"scalar": 0}, "c>c"),
    ("_greater_scalar", [M], {"scalar": 0.5}, "c>c"),
    ("_lesser_scalar", [M], {"scalar": 0.5}, "c>!"),
    ("clip", [M], {"a_min": -0.5, "a_max": 1}, "r>r"),
    ("clip", [M], {"a_min": 0.5, "a_max": 1}, "r>!"),
    *((name, [M], {"axis": axis}, "c>d") for name in ("sum", "mean") for axis in (0, 1)),
    ("sum", [M], {"axis": 1, "keepdims": True}, "c>!"),
    ("norm", [M], {}, "r>d"),
    ("_square_sum", [M], {"axis": 1, "keepdims": True}, "r>r"),
    *(("_square_sum", [M], {"axis": axis}, "r>d") for axis in (0, 1)),
    ("Concat", [M, (2, 5)], {"dim": 0}, "cc>c"),
    ("Concat", [M, M], {"dim": 1}, "cc>!"),
    ("slice", [M], {"begin": (1, -4), "end": (6, 4)}, "c>c"),
    ("take", [M, whole((9,), 9, -2)], {"mode": "wrap"}, "cd>c"),
    ("where", [M, M, M], {}, "cdd>d"),
    ("Embedding", [whole((2, 6), 7), M], {**TABLE, "sparse_grad": True}, "dr>d"),
    *(("cast_storage", [M], {"stype": STYPES[types[-1]]}, types) for types in ("d>c", "d>r", "c>d", "r>r")),
]


@pytest.mark.parametrize("density", [0.4, 0.0])
@pytest.mark.parametrize(("name", "inputs", "attrs", "types"), CASES, ids=lambda x: x if isinstance(x, str) else "")
def test_storage_types_and_values(name, inputs, attrs, types, density):
    example, rng = Example(name, inputs, attrs), np.random.default_rng(0)
    stypes, graph = [STYPES[letter] for letter in types[:-2]], example.graph()
    dense = [
        x if stype == DENSE else x * (rng.random(x.shape if stype == CSR else (len(x), 1)) < density)
        for x, stype in zip(example.values(), stypes, strict=True)
    ]
    sparse = list(map(to_stype, dense, stypes))
    _, _, (stype,), mode = infer_call(example.op(), tuple(map(spec_of, sparse)))
    assert (stype, mode) == ((DENSE, FALLBACK) if types[-1] == "!" else (STYPES[types[-1]], SPARSE_KERNEL))

    context = RunContext()
    (result,), (expected,) = context.run(graph, sparse), context.run(graph, dense)
    assert stype_of(result) == stype
    np.testing.assert_allclose(to_dense(result), to_dense(expected), atol=1e-5)

    wanted = example.op().differentiable_inputs()
    dy = (rng.normal(size=result.shape) * (rng.random(result.shape) < 0.5)).astype(np.float32)
    for head in {DENSE, stype}:
        found = context.gradients(graph, sparse, [to_stype(dy, head)], wanted)
        for gradient, reference in zip(found, context.gradients(graph, dense, [dy], wanted), strict=True):
            if reference is not None:
                np.testing.assert_allclose(to_dense(gradient), to_dense(reference), atol=1e-5)


def test_retain_keeps_the_listed_rows_and_their_gradient():
    data = RowSparse(np.array([[1, 2], [3, 4], [5, 6]], np.float32), [0, 1, 3], (5, 2))
    inputs = [data, np.array([0, 3, 4], np.float32)]
    graph = Example("_sparse_retain", inputs).graph()
    (kept,) = RunContext().run(graph, inputs)
    assert (kept.indices.tolist(), kept.data.tolist()) == ([0, 3], [[1, 2], [5, 6]])
    gradient, _ = RunContext().gradients(graph, inputs, [np.ones((5, 2), np.float32)], [True, False])
    assert (gradient.stype, gradient.indices.tolist()) == (ROW_SPARSE, [0, 3, 4])


ROWS = 10**9  # a dense table of these would take 32 GB
IDS = np.array([5, ROWS - 1, 5, 70_000])
HUGE = RowSparse(np.ones((2, 8), np.float32), [5, ROWS - 1], (ROWS, 8))
FEATURES = Csr(np.ones(4, np.float32), IDS, [0, 2, 3, 3, 4], (4, ROWS))


@pytest.mark.parametrize(
    ("name", "first", "attrs"),
    [("Embedding", IDS, {"input_dim": ROWS, "output_dim": 8, "sparse_grad": True}), ("dot", FEATURES, {})],
)
def test_memory_follows_the_stored_values(name, first, attrs):
    graph, dy = Example(name, [first, HUGE], attrs).graph(), np.ones((4, 8), np.float32)

    def gradient():
        return RunContext().gradients(graph, [first, HUGE], [dy], [False, True])[1]

    gradient()  # so that imports are not counted
    tracemalloc.start()
    found = gradient()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert (found.indices.tolist(), found.data[:, 0].tolist()) == ([5, 70_000, ROWS - 1], [2, 1, 1])
