"""Running one operator through the public API."""

import numpy as np

import mxdc
from support.graphs import Sketch, output


def single_model(name, inputs, attrs, numpy=False, outputs=1):
    """`inputs` holds arrays, or shapes (tuples, or None) for variables without a value. They are named x0, x1..."""
    sketch = Sketch(20000, True) if numpy or name.startswith("_np") else Sketch()
    named = {f"x{index}": value for index, value in enumerate(inputs)}
    node = sketch.add(name, *map(sketch.var, named), name="op", **attrs)
    shapes = {key: value for key, value in named.items() if isinstance(value, tuple)}
    values = {
        key: np.float32(value) if isinstance(value, list) else value
        for key, value in named.items()
        if key not in shapes and value is not None
    }
    return sketch.model(*(output(node, index) for index in range(outputs))).given(values, shapes=shapes)


def forward(name, *inputs, train=False, seed=0, **attrs):
    (result,) = mxdc.run(single_model(name, inputs, attrs), train=train, seed=seed).values()
    return result


def gradient(name, *inputs, head=None, seed=0, **attrs):
    """Of the first input, in training mode."""
    plan = mxdc.plan(single_model(name, inputs, attrs), grad_req={"*": "null", "x0": "write"})
    return mxdc.backward(plan, head_grads=None if head is None else [np.float32(head)], seed=seed)["x0"]
