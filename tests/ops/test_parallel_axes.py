"""Along an axis that an operator calls parallel, a slice of the outputs follows from that slice of the inputs."""

import numpy as np

from mxdc.arrays import spec_of
from mxdc.inference.infer import infer_call
from mxdc.runtime.bind import evaluate
from mxdc.runtime.context import RunContext
from support.examples import all_examples


def results(op, values, shapes):
    with np.errstate(all="ignore"):
        found = evaluate(op, values, [True] * len(shapes), RunContext(), False)
    return [np.reshape(value, shape) for value, shape in zip(found, shapes, strict=True)]


def with_last_slice_only(values, axes, count):
    """Every slice becomes the last one, which changes a result that looks at other slices or at its own place."""

    def changed(value, axis):
        if axis is None or value.shape[axis] == 1:
            return value
        width = value.shape[axis] // count
        return np.take(value, np.tile(np.arange(-width, 0), count), axis)

    return list(map(changed, values, axes))


def test_slices_along_a_parallel_axis_are_independent():
    checked = 0
    wrong = []
    for example in all_examples():
        op, values = example.op(), example.values()
        if op.refusal or op.data_dependent or example.stypes or (op.random and example.training):
            continue
        shapes = infer_call(op, tuple(map(spec_of, values)))[0]
        for axes in op.parallel_axes([value.shape for value in values], shapes) or []:
            operands = zip([*(value.shape for value in values), *shapes], axes, strict=True)
            count = min((shape[axis] for shape, axis in operands if axis is not None and shape[axis] != 1), default=0)
            if count == 0 or op.random:
                continue
            checked += 1
            expected = with_last_slice_only(results(op, values, shapes), axes[len(values) :], count)
            actual = results(op, with_last_slice_only(values, axes, count), shapes)
            if not all(np.allclose(*pair, atol=1e-5, equal_nan=True) for pair in zip(actual, expected, strict=True)):
                wrong.append((example.label, axes))
    assert wrong == [] and checked > 500
