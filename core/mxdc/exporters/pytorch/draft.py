"""The module while it is being written: statements over placeholders, which get their names last."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mxdc.arrays import FLOATS
from mxdc.exporters.pytorch.losses import Loss
from mxdc.exporters.pytorch.members import Members, Weight
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, Shape

DEVICE = "DEVICE"  # It stands for the device of the module's weights.
FIXED_SIZE = "A size that MXNet infers is fixed at the value that it had in the export."


@dataclass(frozen=True)
class Operand:
    """A tensor of `forward`. In an f-string it is its placeholder.

    Code takes sizes from `dims`, so that it runs at any. `shape` is for ranks and for what weights fix anyway.
    """

    code: str
    shape: Shape
    dtype: str
    weight: Weight | None = None
    joined: tuple[Weight, ...] = ()  # the weights whose values it holds, one after the other
    is_learned: bool = False  # a gradient can flow from it to a weight

    def __str__(self) -> str:
        return self.code

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dims(self) -> tuple[Any, ...]:
        if self.weight is not None:
            return tuple(map(str, self.shape))
        return tuple(f"{self}.shape[{axis}]" for axis in range(self.ndim))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def size(self, axis: int) -> int:
        if self.shape[axis] is UNKNOWN:
            raise Refusal(f"needs a fixed size along axis {axis} of its input")
        return self.shape[axis]

    def to(self, dtype: str) -> str:
        return self.code if dtype == self.dtype else cast(self.code, dtype)


def dtype_code(dtype: str) -> str:
    """A float's dtype is symbolic, so that the module can follow `.to(dtype)`."""
    return dtype.upper() if dtype in FLOATS else f"torch.{dtype}"


def cast(code: str, dtype: str) -> str:
    method = {"int64": "long", "int32": "int"}.get(dtype)
    if dtype == "bool":  # TorchScript has no `bool()` method.
        return f"(({code}) != 0)"
    return f"({code}).{method}()" if method else f"({code}).to({dtype_code(dtype)})"


class Draft:
    def __init__(self, prefix: str, script_names: bool) -> None:
        self.prefix = prefix  # with which nearly all names begin
        self.members = Members(prefix, script_names)
        self.statements: list[ast.stmt] = []
        self.hints: dict[str, str] = {}  # by placeholder, the name in the graph
        self.roles: dict[str, str] = {}  # by placeholder, what a value is to its reader: weight, mask...
        self.inputs: dict[str, Operand] = {}
        self.weights: dict[str, Weight] = {}  # by placeholder
        self.outputs: list[Operand] = []
        self.heads: Sequence[int] = ()  # the entries that they stand for
        self.entries: dict[int, Operand] = {}  # of the outermost graph
        self.remarks: dict[str, list[str]] = {}  # by difference from MXNet, the nodes that it concerns
        self.named: set[str] = set()  # the placeholders that never share a variable with another
        self.logits: dict[int, Operand] = {}  # by output, what its softmax, sigmoid or loss head reads
        self.frozen: list[str] = []  # where the traced graph may not be the script
        self.losses: list[Loss] = []
        self.stubs: list[list[str]] = []  # the functions that stand for the nodes that could not be written

    def placeholder(self, hint: str, is_tensor: bool = True) -> str:
        code = f"_{len(self.hints)}"
        self.hints[code] = hint
        if not is_tensor:  # In TorchScript, a variable keeps its type.
            self.named.add(code)
        return code

    def add(self, statement: str) -> None:
        self.statements += ast.parse(statement).body

    def assign(self, hint: str, expression: str, is_tensor: bool = True) -> str:
        code = self.placeholder(hint, is_tensor)
        self.add(f"{code} = {expression}")
        return code

    @contextmanager
    def _into(self, body: list[ast.stmt]) -> Iterator[None]:
        outer = self.statements
        self.statements = body
        try:
            yield
        finally:
            self.statements = outer

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """The header is `for ...`, `if ...`, or `else` after an `if`."""
        if header != "else":
            self.add(f"{header}: pass")
        statement = self.statements[-1]
        assert isinstance(statement, ast.For | ast.If)
        body = statement.orelse if header == "else" else statement.body
        body.clear()
        with self._into(body):
            yield

    def remark(self, text: str, node_name: str) -> None:
        self.remarks.setdefault(text, []).append(node_name)
