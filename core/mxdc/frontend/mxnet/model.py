"""Checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from mxdc.frontend.arrays import array_files, symbol
from mxdc.frontend.mxnet.layout import names_of, rest_of


class BatchEndParam(NamedTuple):
    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def with_roles(arg_params: Mapping[str, Any], aux_params: Mapping[str, Any]) -> dict[str, Any]:
    return {
        f"{role}:{name}": each
        for role, arrays in (("arg", arg_params), ("aux", aux_params))
        for name, each in arrays.items()
    }


def by_role(fname: str) -> tuple[dict[str, Any], dict[str, Any]]:
    loaded = array_files.load(fname) or {}
    args, states = (
        {key[4:]: each for key, each in loaded.items() if key.startswith(role)} for role in ("arg:", "aux:")
    )
    return args, states


def save_checkpoint(
    prefix: str,
    epoch: int,
    symbol: Any,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any],
    remove_amp_cast: bool = True,
) -> None:
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json")
    array_files.save(f"{prefix}-{epoch:04d}.params", with_roles(arg_params, aux_params))


def load_params(prefix: str, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
    return by_role(f"{prefix}-{epoch:04d}.params")


def load_checkpoint(prefix: str, epoch: int) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    return symbol.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


__getattr__ = rest_of(__name__)
__dir__ = names_of(__name__)
