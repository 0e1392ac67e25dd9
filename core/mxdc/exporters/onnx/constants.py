"""Nodes whose inputs are all constants are computed here, and never reach the file."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from mxdc.arrays import Array
from mxdc.exporters.onnx.opsets import Form
from mxdc.ir.shapes import Shape, is_known
from mxdc.lazy import np

SMALL = 1 << 12  # a constant may grow to this many values; beyond that, only to the size of what it replaces

# ONNX's name and numpy's, where the two mean the same in every dtype.
_UFUNCS = {
    "Abs": "abs", "Add": "add", "And": "logical_and", "Ceil": "ceil", "Equal": "equal", "Exp": "exp", "Floor": "floor",
    "Greater": "greater", "GreaterOrEqual": "greater_equal", "Less": "less", "LessOrEqual": "less_equal", "Log": "log",
    "Max": "maximum", "Min": "minimum", "Mul": "multiply", "Neg": "negative",
    "Not": "logical_not", "Or": "logical_or", "Sqrt": "sqrt", "Sub": "subtract", "Where": "where",
}  # fmt: skip


def _function(node: Form, shape: Shape) -> Callable[..., Array] | None:
    if node.op_type in ("Max", "Min") and len(node.inputs) != 2:
        return None
    if node.op_type in _UFUNCS:
        function: Callable[..., Array] = getattr(np, _UFUNCS[node.op_type])
        return function
    if node.op_type in ("Reshape", "Squeeze", "Unsqueeze", "Flatten"):
        return lambda x, *_: x.reshape(shape)
    if node.op_type == "Expand":
        return lambda x, _: np.broadcast_to(x, shape).copy()
    if node.op_type == "Div" and node.inputs[0].is_float:
        return lambda a, b: a / b
    return None


def computed(node: Form, shape: Shape) -> Array | None:
    """Return the node's output, which has `shape`, if it is a constant that is worth storing."""
    if not is_known(shape) or not node.inputs or any(x is None or x.constant is None for x in node.inputs):
        return None
    function = _function(node, shape)
    if function is None or prod(shape) > max(SMALL, sum(x.constant.size for x in node.inputs)):
        return None
    with np.errstate(all="ignore"):
        return function(*(x.constant for x in node.inputs))
