"""What holds for every operator, checked on the examples in the folder beside this file."""

import numpy as np
import pytest

from mxdc.arrays import FLOATS, Sparse, Spec, dtype_of, spec_of, to_dense, to_dtype
from mxdc.autodiff.expand import gradient_graph
from mxdc.autodiff.gradient import gradient_stypes
from mxdc.diagnostics import MxdcError
from mxdc.inference.infer import infer_call, infer_from_specs
from mxdc.inference.solver import Rules
from mxdc.inference.solving import SHAPES
from mxdc.ir.builder import extract
from mxdc.ir.facts import SPARSE_KERNEL
from mxdc.ir.shapes import UNKNOWN, is_known, merge_shapes
from mxdc.ops.base.backward import Backward
from mxdc.ops.base.registry import all_ops
from mxdc.planning.plan import ADD, NULL, WRITE
from mxdc.runtime.bind import bind, call_now, evaluate
from mxdc.runtime.context import RunContext
from support.examples import all_examples

EXAMPLES = all_examples()
RUNNABLE = [example for example in EXAMPLES if not example.op().refusal]

# These must have a second derivative. Any other operator has a right one, or says that it has none.
SMOOTH = """
    negative square sqrt rsqrt cbrt rcbrt reciprocal exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan
    sinh cosh tanh arcsinh arccosh arctanh degrees radians sigmoid log_sigmoid mish softsign erf erfinv relu abs clip
    gamma gammaln elemwise_add elemwise_sub elemwise_mul elemwise_div _power _hypot broadcast_add broadcast_sub
    broadcast_mul broadcast_div broadcast_power broadcast_hypot _mul_scalar _rdiv_scalar _power_scalar _rpower_scalar
    _npi_multiply _npi_true_divide _npi_power _npi_tanh _npi_arctan2 sum mean prod max norm Reshape transpose Concat
    SliceChannel slice take pick Embedding where dot batch_dot _npi_matmul _npi_einsum FullyConnected Convolution
    Activation softmax log_softmax
"""


def each(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.label[:100])


@pytest.fixture(autouse=True)
def _quiet_floats():
    with np.errstate(all="ignore"):
        yield


def assert_close(actual, expected, tolerance=2e-5):
    actual, expected = np.asarray(to_dense(actual), np.float64), np.asarray(to_dense(expected), np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=0, atol=tolerance * scale)


def is_float(value):
    return dtype_of(value) in FLOATS


def noise(value, seed):
    return np.random.default_rng(seed).uniform(-1, 1, value.shape).astype(value.dtype)


def hide_unread(op, values):
    """The inputs as a kernel gets them."""
    reads = op.reads([True] * len(op.outputs)) or [True] * len(values)
    return [value if read else spec_of(value) for value, read in zip(values, reads, strict=True)]


def test_every_operator_has_an_example():
    shown = {type(example.op()) for example in EXAMPLES}
    assert [op.name for op in all_ops() if op.is_built_in and op not in shown and not op.internal] == []


def test_examples_use_known_attributes_and_give_every_input():
    faulty = [e.label for e in EXAMPLES if e.op().unknown_keys() or len(e.op().inputs) != len(e.inputs)]
    assert faulty == []


@each(RUNNABLE)
def test_inference_agrees_with_the_kernel(example):
    op, values = example.op(), example.values()
    shapes, dtypes, _, mode = infer_call(op, tuple(map(spec_of, values)))
    before = [to_dense(value).copy() for value in values]
    results = evaluate(op, hide_unread(op, values), [True] * len(shapes), RunContext(), mode == SPARSE_KERNEL)
    assert len(results) == len(shapes)
    for result, shape, dtype in zip(results, shapes, dtypes, strict=True):
        result = np.asarray(to_dense(result))
        assert is_known(shape) or op.data_dependent
        assert shape is None or merge_shapes(shape, result.shape or shape[:1]) is not None
        assert result.ndim or shape in ((), (1,))
        if dtype == "float16" or not result.ndim:  # computed wider; numpy 1 also widens its scalars
            assert (result.dtype.kind == "f") == (dtype in FLOATS)
        else:
            assert result.dtype == dtype
    for value, original in zip(values, before, strict=True):
        np.testing.assert_array_equal(to_dense(value), original)


@each(EXAMPLES)
def test_partial_shapes_lead_to_nothing_false(example):
    op, inputs = example.op(), [value.shape for value in example.values()]
    rules = Rules(SHAPES)

    def solve(facts):
        facts = list(facts)
        for position, fact in rules.derive(op, facts):
            facts[position] = fact
        return facts

    truth = solve([*inputs, *[None] * len(op.outputs)])
    unbatched = [(UNKNOWN, *shape[1:]) if shape else shape for shape in inputs]
    trials = [[*unbatched, *[None] * len(op.outputs)], [*unbatched, *truth[len(inputs) :]]]
    for index, shape in enumerate(inputs):
        for partial in (unbatched[index], (UNKNOWN,) * len(shape)):
            trials.append([*inputs[:index], partial, *inputs[index + 1 :], *[None] * len(op.outputs)])
    for trial in trials:
        for found, true in zip(solve(trial), truth, strict=True):
            assert found is None or true is None or merge_shapes(found, true) is not None, trial


def check_reqs(op, values):
    """Bound calls, tuned or not, give the plain kernel's values when they write, add, or work in place."""
    shapes, dtypes, _, _ = infer_call(op, tuple(map(spec_of, values)))
    wanted = [True] * len(shapes)
    if isinstance(op, Backward):
        wanted = [
            flows and dtype in FLOATS for flows, dtype in zip(op.forward.differentiable_inputs(), dtypes, strict=True)
        ]
    if not any(wanted):
        return
    plain = evaluate(op, values, wanted, RunContext())

    def check(req, source=None, target=None):
        inputs = [x if isinstance(x, Spec) else np.zeros_like(x, order="C") for x in values]
        buffers = [np.ones(s, dtype) if asked else None for s, dtype, asked in zip(shapes, dtypes, wanted, strict=True)]
        if source is not None:
            if buffers[target] is None or spec_of(inputs[source])[:2] != spec_of(buffers[target])[:2]:
                return
            buffers[target] = inputs[source]
        call = bind(op, inputs, buffers, [req if asked else NULL for asked in wanted], RunContext())
        for buffer, value in zip(inputs, values, strict=True):  # only now, since binding must not read values
            if not isinstance(value, Spec):
                buffer[...] = value
        call()
        for buffer, result in zip(buffers, plain, strict=False):
            if buffer is not None:
                expected = np.asarray(result).astype(buffer.dtype)
                assert_close(buffer, expected + np.ones_like(expected) if req == ADD else expected, _precision(buffer))

    check(WRITE)
    check(ADD)
    for pair in op.inplace:
        check(WRITE, *pair)


def _precision(value):
    return 2e-3 if dtype_of(value) == "float16" else 2e-5


@each([example for example in RUNNABLE if not example.stypes and not example.op().data_dependent])
def test_add_in_place_and_tuned_kernels_agree_with_write(example):
    op, values = example.op(), example.values()
    check_reqs(op, hide_unread(op, values))
    if op.has_gradient and op.gradient_kind in ("body", "loss"):
        slots = [*values, *map(to_dense, call_now(op, values, RunContext()))]
        arriving = [op.gradient_kind == "body" and is_float(y) for y in slots[len(values) :][: op.visible_outputs]]
        if any(arriving) or op.gradient_kind == "loss":
            backward = Backward(op, list(map(spec_of, slots)), [False] * len(slots), arriving, gradient_stypes)
            dys = [noise(y, 0) for y, arrives in zip(slots[len(values) :], arriving, strict=False) if arrives]
            check_reqs(backward, dys + [slots[slot] for slot in backward.kept])


class Function:
    """The sum of a graph's float heads times fixed noise, as a function of its variables' values."""

    def __init__(self, graph, values):
        self.graph, self.context = extract(graph), RunContext()
        names = [node.name for node in graph.variables]
        self.order = [names.index(node.name) for node in self.graph.arguments]
        self.outputs = self.run(values)
        self.dys = [noise(y, index) if is_float(y) else None for index, y in enumerate(self.outputs)]
        self.is_double = all(dy is None or dy.dtype == np.float64 for dy in self.dys)

    def run(self, values):
        return [np.array(to_dense(y)) for y in self.context.run(self.graph, [values[index] for index in self.order])]

    def gradients(self, values, positions):
        wanted = [index in positions for index in self.order]
        found = self.context.gradients(self.graph, [values[index] for index in self.order], self.dys, wanted)
        by_position = dict(zip(self.order, found, strict=True))
        return [to_dense(by_position.get(index, np.zeros(values[index].shape))) for index in positions]

    def check_against_differences(self, values, positions, example):
        step, tolerance = (1e-6, example.tolerance) if self.is_double else (1e-3, max(example.tolerance, 5e-3))
        for position, gradient in zip(positions, self.gradients(values, positions), strict=True):
            value = values[position]
            stored = value.data if isinstance(value, Sparse) else value
            direction = noise(stored, 100 + position)
            if position in example.symmetric:
                direction = direction + direction.swapaxes(-1, -2)
            ends = []
            for sign in (1, -1):
                moved = np.asarray(stored + sign * step * direction)
                moved = value.with_data(moved) if isinstance(value, Sparse) else moved
                ends.append(self.run([*values[:position], moved, *values[position + 1 :]]))
            changes = [
                np.where(high == low, 0, high.astype(np.float64) - low) * dy
                for high, low, dy in zip(*ends, self.dys, strict=True)
                if dy is not None
            ]
            terms = gradient * to_dense(value.with_data(direction) if isinstance(value, Sparse) else direction)
            error = abs(terms.sum() - sum(change.sum() for change in changes) / (2 * step))
            assert error <= tolerance * max(np.abs(terms).sum(), 0.1), f"input {position}"


def in_double(example):
    """The inputs in float64, and the positions of those whose gradient should be the derivative."""
    op, values = example.op(), example.values()
    if op.gradient_kind != "zero":  # flatness shows in any precision, and some such operators take only float32
        values = [to_dtype(value, "float64") if dtype_of(value) == "float32" else value for value in values]

    def is_smooth_at(value):  # steps lie at whole numbers
        return op.gradient_kind != "zero" or (to_dense(value) != np.floor(to_dense(value))).all()

    return values, [
        index
        for index, (value, flows) in enumerate(zip(values, op.differentiable_inputs(), strict=True))
        if flows and is_float(value) and index not in example.fixed and is_smooth_at(value)
    ]


def _is_differentiable(example):
    op = example.op()
    return op.has_gradient and not op.by_definition and op.gradient_kind != "loss" and in_double(example)[1]


DIFFERENTIABLE = list(filter(_is_differentiable, RUNNABLE))


@each(DIFFERENTIABLE)
def test_gradient_matches_central_differences(example):
    values, positions = in_double(example)
    function = Function(example.graph(), values)
    function.check_against_differences(values, positions, example)
    if len(positions) > 1:  # alone, a gradient gets fewer of the forward values
        for position, together in zip(positions, function.gradients(values, positions), strict=True):
            assert_close(function.gradients(values, [position])[0], together, 1e-10 if function.is_double else 1e-5)


@each([example for example in DIFFERENTIABLE if example.op().gradient_kind != "zero" and not example.op().random])
def test_second_derivative_is_right_or_refused(example):
    graph, (values, positions) = example.graph(), in_double(example)
    facts = infer_from_specs(graph, dict(enumerate(map(spec_of, values))))
    try:
        traced = gradient_graph(graph, facts, positions)
    except MxdcError as error:
        assert "no second derivative" in str(error)
        assert example.op().name not in SMOOTH.split(), repr(error.__cause__)
        return
    assert not any(isinstance(op, Backward) for op in traced.ops)
    first = Function(graph, values)
    arguments = values + [
        np.zeros_like(y) if dy is None else dy for y, dy in zip(first.outputs, first.dys, strict=True)
    ]
    second = Function(traced, arguments)
    for position, found, expected in zip(positions, second.outputs, first.gradients(values, positions), strict=True):
        assert spec_of(found)[:2] == spec_of(values[position])[:2]
        assert_close(found, expected, 1e-9 if first.is_double else 1e-5)
    if first.is_double:
        head_grads = [len(values) + index for index, dy in enumerate(first.dys) if dy is not None]
        second.check_against_differences(arguments, positions + head_grads, example)
