"""A value's facts, as the library's results give them."""

from __future__ import annotations

from typing import NamedTuple

from mxdc.ir.facts import Facts
from mxdc.ir.shapes import to_optional


class TensorInfo(NamedTuple):
    """An unknown size is None, and so is a shape of unknown rank."""

    shape: tuple[int | None, ...] | None
    dtype: str
    stype: str


def tensor_info(facts: Facts, entry: int) -> TensorInfo:
    return TensorInfo(to_optional(facts.shapes[entry]), facts.dtypes[entry], facts.stypes[entry])
