"""The two operators that compute nothing: a variable, and one that we do not know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc import limits
from mxdc.arrays import DTYPES, STYPES
from mxdc.ir.roles import Role
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.ops.base.attributes import parse_dtype, parse_int, parse_ints
from mxdc.ops.base.op import Op, numbered_outputs
from mxdc.ops.base.scope import OpError, Scope, ShapeScope


class Variable(Op):
    """An input, label, weight or state, with what its own attributes declare."""

    name = "null"
    is_variable = True
    inputs = []

    def prepare(self) -> None:
        self.declared_shape: Shape | None = None
        self.declared_dtype: str | None = None
        self.declared_stype: str | None = None
        for key, value in self.text.items():
            try:
                if key == "__shape__":
                    self.declared_shape = self._shape(value)
                elif key == "__dtype__" and value.strip() != "-1":
                    self.declared_dtype = parse_dtype(value)
                elif key == "__storage_type__" and value.strip() != "-1":
                    self.declared_stype = value if value in STYPES else dict(enumerate(STYPES))[parse_int(value)]
            except (ValueError, KeyError, OverflowError):
                expects = {"__shape__": "a shape", "__dtype__": "a dtype code"}.get(key, "0, 1 or 2")
                raise OpError(f"its attribute `{key}` is {value!r:.80}, but must be {expects}") from None

    def _shape(self, text: str) -> Shape | None:
        if text.strip() == "None":
            return None
        sizes = parse_ints(text)
        if len(sizes) > limits.RANK:
            raise OpError(f"its `__shape__` has {len(sizes)} dimensions; the limit is {limits.RANK}")
        if min(sizes, default=0) < -1:
            raise ValueError(text)
        if not sizes and not self.dialect.np_shape:
            return None
        return tuple(UNKNOWN if size == -1 or (size == 0 and not self.dialect.np_shape) else size for size in sizes)

    def declaring(self, shape: Shape | None = None, dtype: str | None = None, stype: str | None = None) -> Variable:
        """Return this variable with these facts written into its attributes."""
        text = dict(self.text)
        if shape is not None:
            unknown = -1 if self.dialect.np_shape else 0
            text["__shape__"] = str(tuple(unknown if size is UNKNOWN else size for size in shape))
        if dtype is not None:
            text["__dtype__"] = str(DTYPES.index(dtype))
        if stype is not None:
            text["__storage_type__"] = str(STYPES.index(stype))
        return Variable(text, 0, self.dialect)

    def unknown_keys(self) -> list[str]:
        return []


class Unknown(Op):
    """An unknown operator stays in the graph, so it can be listed, drawn and saved. Inference goes on around it."""

    name = "unknown"
    refusal = "is not an operator that mxdc knows"
    keeps = ["inputs"]

    def prepare(self) -> None:
        self.inputs = [f"arg{index}" for index in range(self.arity or 0)]
        op_type = self.text.get("op_type")
        self.label = f"{self.spelling}:{op_type}" if op_type and self.spelling.endswith("Custom") else self.spelling

    def with_text(self, changes: Mapping[str, str], arity: int | None = None) -> Op:
        twin = super().with_text(changes, arity)
        twin.outputs = self.outputs
        return twin

    def with_outputs(self, count: int) -> Unknown:
        """A file does not say how many outputs a node has; the reader counts those that are used."""
        twin = Unknown(self.text, self.arity, self.dialect, self.spelling, self.subgraphs)
        twin.outputs = numbered_outputs(count)
        return twin

    def unknown_keys(self) -> list[str]:
        return []

    def roles(self) -> Sequence[Role]:
        return ["input"] * len(self.inputs)

    def infer_shape(self, s: ShapeScope) -> None:
        pass

    def infer_dtype(self, s: Scope[str]) -> None:
        pass
