"""The operator of a backward node: it runs its forward operator's gradient body."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import compress

from mxdc.arrays import DENSE, FLOATS, Array, Spec, Unread, dtype_of, zeros
from mxdc.ir.shapes import Shape, is_known
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.op import BoundCall, Op
from mxdc.ops.base.scope import GradientStypes, Scope, ShapeScope, StorageScope


class Backward(Op):
    """The inputs are the incoming gradients, then the kept forward values. There is one output per forward input.

    `specs` describes the forward node's inputs and then its outputs. A value whose shape is known only at run time
    (`late`) is kept as well, since the body may ask for that shape.
    """

    name = "_backward"

    def __init__(
        self,
        forward: Op,
        specs: Sequence[Spec],
        late: Sequence[bool],
        arriving: Sequence[bool],
        gradient_stypes: GradientStypes,
    ) -> None:
        self.forward = forward
        self.specs = specs
        self.late = late
        self.arriving = arriving
        self.gradient_stypes = gradient_stypes
        forward_name = forward.name if forward.has_gradient else forward.spelling
        self.spelling = forward.backward_name or "_backward_" + forward_name.lstrip("_")
        self.text = forward.text
        self.dialect = forward.dialect
        self.widens = forward.widens
        self.makes_sparse = forward.makes_sparse
        self.slot_names = [*forward.inputs, *forward.outputs]
        self.kept = [slot for slot in range(len(specs)) if late[slot] or self._names(forward.keeps, slot)]
        self.inputs = [f"{name}_grad" for name, arrives in zip(forward.outputs, arriving, strict=False) if arrives]
        self.incoming = len(self.inputs)
        self.inputs += [self.slot_names[slot] for slot in self.kept]
        self.outputs = [f"{name}_grad" for name in forward.inputs]
        if forward.gradient_inplace and arriving[0]:
            self.inplace = [(0, 0)]
        self.view = forward.view and arriving[0]
        ends = compress(specs, [*forward.differentiable_inputs(), *arriving])
        self.has_float_gradients = all(spec.dtype in FLOATS for spec in ends)
        self.has_bound_form = self.has_float_gradients and type(forward).bind_gradient is not Op.bind_gradient
        self.refusal = forward.refusal or (None if forward.has_gradient else "has no gradient")

    @cached_property
    def unread_values(self) -> list[Unread]:
        return [Unread(*spec) for spec in self.specs]

    def _names(self, names: Sequence[str], slot: int) -> bool:
        return self.slot_names[slot] in names or ("inputs" in names and slot < len(self.forward.inputs))

    def reads(self, wanted: Sequence[bool]) -> Sequence[bool] | None:
        forward = self.forward
        if not forward.keeps_for:
            return None
        needed = [
            name
            for input_name, is_wanted in zip(forward.inputs, wanted, strict=True)
            if is_wanted
            for name in forward.keeps_for.get(input_name, forward.keeps)
        ]
        return [True] * self.incoming + [self.late[slot] or self._names(needed, slot) for slot in self.kept]

    def given(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Given:
        values: list[Array] = self.unread_values.copy()
        for slot, value in zip(self.kept, inputs[self.incoming :], strict=True):
            values[slot] = value
        split = len(self.forward.inputs)
        incoming = iter(inputs)
        dys = [
            next(incoming) if arrives else zeros(Spec(output.shape, output.dtype))
            for arrives, output in zip(self.arriving, values[split:], strict=False)
        ]
        return Given(dys, values[:split], values[split:], wanted, context, self.arriving)

    def infer_shape(self, s: ShapeScope) -> None:
        for index in range(len(self.outputs)):
            if self.late[index]:
                s.output(s.inputs[self.incoming + self.kept.index(index)], index)
            elif is_known(self.specs[index].shape):
                s.output(self.specs[index].shape, index)

    def infer_dtype(self, s: Scope[str]) -> None:
        for index in range(len(self.outputs)):
            s.output(self.specs[index].dtype, index)

    def infer_storage(self, s: Scope[str]) -> None:
        assert isinstance(s, StorageScope)
        s.gradient_stypes = self.gradient_stypes
        incoming = iter(s.inputs)
        dys = [next(incoming) or DENSE if arrives else None for arrives in self.arriving]
        self.forward.gradient_storage(s, dys, self.specs[: len(self.outputs)])

    def multiply_adds(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        """Count the work of one gradient: each of a product's two gradients costs as much as the product."""
        shapes = [spec.shape for spec in self.specs]
        split = len(self.outputs)
        return 0 if any(self.late) else self.forward.multiply_adds(shapes[:split], shapes[split:])

    def evaluate(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        g = self.given(inputs, wanted, context)
        if not self.has_float_gradients:  # numpy will not negate or subtract booleans
            g.dys = [dy.astype("int8") if dtype_of(dy) == "bool" else dy for dy in g.dys]
        return _filled(self.forward.gradient(g), g)

    def evaluate_sparse(self, inputs: Sequence[Array], wanted: Sequence[bool], context: Context) -> Array:
        g = self.given(inputs, wanted, context)
        return _filled(self.forward.sparse_gradient(g), g)

    def bind(self, inputs: Sequence[Array], out: Sequence[Array], context: Context) -> BoundCall | None:
        if not self.has_bound_form:
            return None
        return self.forward.bind_gradient(self.given(inputs, [buffer is not None for buffer in out], context), out)


def _filled(result: Array, g: Given) -> tuple[Array, ...]:
    """One value for each input, with zeros where the body gave none for a wanted one."""
    grads = list(result) if isinstance(result, tuple | list) else [result]
    grads += [None] * (len(g.inputs) - len(grads))
    return tuple(
        zeros(Spec(x.shape, dtype_of(x))) if grad is None and wanted else grad
        for grad, x, wanted in zip(grads, g.inputs, g.wanted, strict=True)
    )
