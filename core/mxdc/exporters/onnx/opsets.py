"""How the opsets differ. Converters write opset 18, and this says what such a node is in another.

Listed are the nodes whose form or meaning changed, and those that older operators can stand in for. For any other,
ONNX's own schema says whether an opset takes it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from mxdc.diagnostics import MxdcError
from mxdc.exporters.onnx.values import Value
from mxdc.lazy import np

DEFAULT_OPSET = 18
OPSETS = range(11, 22)


class Form(NamedTuple):
    """A node without its outputs. An optional input that is left out is None."""

    op_type: str
    inputs: Sequence[Any]
    attributes: Mapping[str, Any]

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def without(self, key: str) -> Form:
        return self._replace(attributes={name: item for name, item in self.attributes.items() if name != key})


# A node that the opset's schema still has to accept, or a recipe that adds other nodes, or None if there is no way.
Translation: TypeAlias = "Form | Callable[[], list[Value]] | None"


def check_opset(opset: int) -> None:
    if opset not in OPSETS:
        raise MxdcError("usage", f"the opset is {opset}, but must be from {OPSETS[0]} to {OPSETS[-1]}")


def _as_attribute(key: str) -> Callable[[Form], Translation]:
    """The second input used to be an attribute."""

    def translate(node: Form) -> Translation:
        given = node.optional(1)
        if given is None:
            return node._replace(inputs=node.inputs[:1])
        if given.constant is None or not given.constant.size:
            return None
        return Form(node.op_type, node.inputs[:1], {**node.attributes, key: given.constant.tolist()})

    return translate


def _along_last_axis(node: Form) -> Translation:
    """Softmax used to treat all axes from `axis` on as one."""
    (x,) = node.inputs
    axis = node.attributes.get("axis", -1) % x.ndim
    if all(size == 1 for size in x.shape[axis + 1 :]):
        return node._replace(attributes={"axis": axis})
    return lambda: [x.swapaxes(axis, -1).apply(node.op_type, axis=-1).swapaxes(axis, -1)]


def _or_equal(node: Form) -> Translation:
    a, b = node.inputs
    return lambda: [a.apply(node.op_type.removesuffix("OrEqual"), b) | a.equals(b)]


def _integer_extreme(node: Form) -> Translation:
    if node.inputs[0].is_float:
        return node
    test = "Greater" if node.op_type == "Max" else "Less"
    return lambda: [reduce(lambda a, b: a.apply(test, b).where(a, b), node.inputs)]


def _clip(node: Form) -> Translation:
    """onnxruntime has the old Clip in float32 only."""
    x = node.inputs[0]
    if x.dtype in ("float16", "float32"):
        return node

    def clipped() -> list[Value]:
        low = node.optional(1)
        high = node.optional(2)
        raised = x if low is None else x.maximum(low)
        return [raised if high is None else raised.minimum(high)]

    return clipped


def _integer_relu(node: Form) -> Translation:
    (x,) = node.inputs
    return node if x.is_float else lambda: [x.maximum(0)]


def _resize(node: Form) -> Translation:
    """The region and the scales could not be left out, only be empty."""
    x = node.inputs[0]
    empty = x.builder.constant(np.zeros(0), "float32")
    return node._replace(inputs=[x, node.optional(1) or empty, node.optional(2) or empty, *node.inputs[3:]])


def _triangle(node: Form) -> Translation:
    x = node.inputs[0]

    def masked() -> list[Value]:
        rows, columns = (x.builder.arange(size) for size in x.dims[-2:])
        diagonals = columns - rows.expand_dims(1)
        first = node.optional(1) or 0
        outside = diagonals < first if node.attributes.get("upper", 1) else diagonals > first
        return [outside.where(x.builder.scalar(0, x.dtype), x)]

    return masked


def _layer_norm(node: Form) -> Translation:
    x, scale = node.inputs[:2]

    def spelled_out() -> list[Value]:
        axes = range(node.attributes.get("axis", -1) % x.ndim, x.ndim)
        mean = x.reduce("Mean", axes)
        centred = x - mean
        deviation = ((centred**2).reduce("Mean", axes) + node.attributes.get("epsilon", 1e-5)).sqrt()
        y = centred / deviation * scale
        shift = node.optional(2)
        return [y if shift is None else y + shift, mean, 1 / deviation]

    return spelled_out


def _roi_align(node: Form) -> Translation:
    key = "coordinate_transformation_mode"
    return node.without(key) if node.attributes.get(key) == "output_half_pixel" else None


def _by_tensor(node: Form) -> Translation:
    """There used to be one scale for a whole tensor."""
    return None if node.inputs[1].ndim else node.without("axis")


def _grid_sample(node: Form) -> Translation:
    return node._replace(
        attributes={**node.attributes, "mode": node.attributes.get("mode", "linear").removeprefix("bi")}
    )


def _before(opset: int) -> range:
    return range(OPSETS[0], opset)


_REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare"
_CHANGES: list[tuple[str, range, Callable[[Form], Translation]]] = [
    ("GreaterOrEqual LessOrEqual", _before(12), _or_equal),
    ("Max Min", _before(12), _integer_extreme),
    ("Clip", _before(12), _clip),
    ("Squeeze Unsqueeze ReduceSum", _before(13), _as_attribute("axes")),
    ("Split", _before(13), _as_attribute("split")),
    ("Softmax LogSoftmax Hardmax", _before(13), _along_last_axis),
    ("Resize", _before(13), _resize),
    ("QuantizeLinear DequantizeLinear", _before(13), _by_tensor),
    ("Relu", _before(14), _integer_relu),
    ("Trilu", _before(14), _triangle),
    ("RoiAlign", _before(16), _roi_align),
    ("LayerNormalization", _before(17), _layer_norm),
    (_REDUCTIONS, _before(18), _as_attribute("axes")),
    ("GridSample", range(20, OPSETS.stop), _grid_sample),
    ("DFT", range(20, OPSETS.stop), lambda node: None),  # its default axis changed
    ("GroupNormalization", range(21, OPSETS.stop), lambda node: None),  # its scales became one for each channel
]
_BY_TYPE = {op_type: (opsets, change) for names, opsets, change in _CHANGES for op_type in names.split()}


def translated(node: Form, opset: int) -> Translation:
    if node.op_type not in _BY_TYPE:
        return node
    opsets, change = _BY_TYPE[node.op_type]
    return change(node) if opset in opsets else node
