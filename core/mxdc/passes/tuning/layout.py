"""Which operators work on channels-last images as they do on channels-first ones."""

from __future__ import annotations

from mxdc.ir.shapes import Shape
from mxdc.ops.base.op import Op
from mxdc.ops.math.binary import Binary
from mxdc.ops.math.scalar import Scalar
from mxdc.ops.math.sums import AddN, Copy
from mxdc.ops.math.unary import BlockGrad, Elementwise
from mxdc.ops.nn.activation import Activation
from mxdc.ops.nn.dropout import Dropout
from mxdc.ops.nn.leaky_relu import LeakyReLU
from mxdc.ops.tensor.join import Concat

_NEW_AXIS = (0, 3, 1, 2)


def channels_last_shape(shape: Shape) -> Shape:
    return shape[0], *shape[2:], shape[1]


def channels_last_form(op: Op) -> Op | None:
    """Return the equivalent operator for channels-last 4-d inputs and output, if there is one.

    A random operator has none, since its numbers would land on other elements.
    """
    if isinstance(op, Concat) and op.dim is not None:
        return Concat({"dim": str(_NEW_AXIS[op.dim])}, len(op.inputs), op.dialect)
    same = (
        isinstance(op, Elementwise | Activation | Scalar | Binary | AddN | BlockGrad)
        or (isinstance(op, LeakyReLU) and op.act_type not in ("prelu", "rrelu"))
        or (isinstance(op, Dropout) and op.view)
        or type(op) is Copy
    )
    return op if same else None
