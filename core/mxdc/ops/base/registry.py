"""Finding operators by name. Modules load one by one until the name turns up, the common ones first."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib import import_module

from mxdc.ir.graph import CLASSIC, Dialect, Graph
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.op import BUILT_IN, REGISTERED, Op
from mxdc.ops.base.placeholders import Unknown, Variable

_COMMON = (
    "nn.convolution", "nn.normalization", "nn.activation", "nn.pooling", "nn.dense", "math.binary", "tensor.reshape",
    "math.scalar", "tensor.join", "nn.softmax", "nn.loss", "math.unary", "math.reduce", "nn.dropout", "nn.leaky_relu",
    "nn.local_norms", "nn.embedding", "tensor.slicing", "math.matmul", "nn.recurrent",
)  # fmt: skip
_WITHOUT_NAMES = ("base", "common", "tuned")  # the folders that register no operator


@cache
def _module_names() -> list[str]:
    root = os.path.dirname(os.path.dirname(__file__))
    found = {
        f"{family.name}.{file.removesuffix('.py')}"
        for family in os.scandir(root)
        if family.is_dir() and family.name not in _WITHOUT_NAMES
        for file in os.listdir(family)
        if file.endswith(".py") and not file.startswith("_")
    }
    return [f"mxdc.ops.{name}" for name in (*_COMMON, *sorted(found.difference(_COMMON)))]


def _load_until(name: str, table: Mapping[str, type[Op]]) -> None:
    """Python's import locks make this safe in threads. A lock of our own could deadlock with them."""
    for module in _module_names():
        if name in table:
            break
        import_module(module)
    if name in BUILT_IN:
        import_module(BUILT_IN[name].__module__)  # waits, if another thread is still halfway through it


@cache
def load_entry_points() -> None:
    """Import what installed packages list under `mxdc.plugins`; importing registers their operators and backends."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group="mxdc.plugins"):
        entry_point.load()


def find(name: str) -> type[Op] | None:
    _load_until(name, REGISTERED)
    if name not in REGISTERED:
        load_entry_points()
    return REGISTERED.get(name)


def all_ops() -> list[type[Op]]:
    """Every operator once, by name."""
    for module in _module_names():
        import_module(module)
    load_entry_points()
    return sorted(set(REGISTERED.values()), key=lambda cls: cls.name)


def create(
    name: str, text: Mapping[str, str], arity: int | None, dialect: Dialect, subgraphs: tuple[Graph, ...] = ()
) -> Op:
    """The operator that a file describes. `Custom` is looked up as `Custom:OP_TYPE`. Raises `OpError`."""
    if name == "null":
        return Variable(text, 0, dialect)
    cls = find(f"Custom:{text.get('op_type', '')}" if name in ("Custom", "_npi_Custom") else name)
    return (cls or Unknown)(text, arity, dialect, name, subgraphs)


@lru_cache(maxsize=8192)
def _shared(name: str, text: tuple[tuple[str, str], ...], arity: int | None, dialect: Dialect) -> Op:
    if name == "null":
        return Variable(dict(text), 0, dialect)
    _load_until(name, BUILT_IN)
    if name not in BUILT_IN:
        raise LookupError(f"there is no operator `{name}`")
    return BUILT_IN[name](dict(text), arity, dialect, name)


def make(name: str, arity: int | None = None, dialect: Dialect = CLASSIC, /, **attributes: object) -> Op:
    """An operator from Python values: `make("add_n", 3)`, `make("sum", axis=1)`, `make("null")` for a variable.

    It is always the built-in one: a gradient or a rewrite that asks for a sum must not get a user's replacement.
    """
    return _shared(name, tuple((key, attribute_text(value)) for key, value in attributes.items()), arity, dialect)
