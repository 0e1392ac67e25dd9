"""The module while it is being written: statements over placeholders, which get their names last."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mxdc.exporters.pytorch.members import Members, Weight
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, Shape

LOGITS = "logits"  # the role of what a last softmax reads, which is what a loss wants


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


def cast(code: str, dtype: str) -> str:
    method = {"float32": "float", "float16": "half", "float64": "double", "int64": "long", "bool": "bool"}.get(dtype)
    return f"({code}).{method}()" if method else f"({code}).to(torch.{dtype})"


class Draft:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix  # with which nearly all names begin
        self.members = Members(prefix)
        self.statements: list[ast.stmt] = []
        self.hints: dict[str, str] = {}  # by placeholder, the name in the graph
        self.roles: dict[str, str] = {}  # by placeholder, what a value is to its reader: weight, mask...
        self.inputs: dict[str, Operand] = {}
        self.weights: dict[str, Weight] = {}  # by placeholder
        self.outputs: list[Operand] = []
        self.heads: Sequence[int] = ()  # the entries that they stand for
        self.entries: dict[int, Operand] = {}  # of the outermost graph
        self.remarks: dict[str, list[str]] = {}  # by difference from MXNet, the nodes that it concerns

    def placeholder(self, hint: str) -> str:
        code = f"_{len(self.hints)}"
        self.hints[code] = hint
        return code

    def add(self, statement: str) -> None:
        self.statements += ast.parse(statement).body

    def assign(self, hint: str, expression: str) -> str:
        code = self.placeholder(hint)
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
        """`for ...`, `if ...`, or `else` after an `if`."""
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
