"""Warnings for the lines of a block that mean one thing on arrays, and another once the block is hybridized."""

from __future__ import annotations

import sys
from typing import Any

from mxdc.frontend.engine.session import is_ours, origin, session
from mxdc.runs.frozen import Read

_SIZE_METHODS = ("size", "__len__", "__iter__")


def freezes(kind: str) -> None:
    """Note that the running line has read something, so that the graph holds only for what it was told."""
    if session.frozen is not None:
        session.frozen[Read(kind, origin())] = None


def reads_mode(answer: bool) -> bool:
    freezes("train" if answer else "predict")
    return answer


def _is_scripts_own() -> bool:
    """Whether the script, and not the stand-in, called the method that holds the hook."""
    return not is_ours(sys._getframe(3).f_code.co_filename)


def _warn(message: str, advice: str) -> None:
    session.warn_once("once-hybridized", message, origin(), advice)


def writes_into_symbol() -> None:
    _warn(
        "`out=` writes into an array and all its views, but does nothing to a symbol: the graph keeps the old value",
        "use the result of the call, and make the values that shared the memory from it",
    )


def augments_symbol(operation: str) -> None:
    sign = {"add": "+", "subtract": "-", "multiply": "*", "true_divide": "/"}.get(operation)
    if sign and _is_scripts_own():
        _warn(
            f"`{sign}=` on a symbol: MXNet refuses it, and here it makes a new value, so a view's base does not change",
            f"write `y = y {sign} x`",
        )


def indexes_symbol(outputs: int) -> None:
    if outputs == 1 and session.block is not None and _is_scripts_own():
        _warn(
            "an index picks rows of an array, but outputs of a symbol: in the graph this is the whole value",
            "use `F.slice_axis`",
        )


def reads_size(array: Any) -> None:
    """Gluon 1 never traces a `forward`, and a hybridized function is traced again for each shape."""
    recorder = session.recorder
    entry = recorder and recorder.find(array)
    if not recorder or not entry or not entry[0].varies:
        return
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name in _SIZE_METHODS and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    if is_ours(frame.f_code.co_filename) or frame.f_code.co_name == "infer_shape":  # That only makes weights.
        return
    freezes("size")
    if _is_scripts_own() and hasattr(session.block, "hybrid_forward") and not (recorder.deferred and session.api == 1):
        _warn(
            "a size is read from an array's shape: the graph keeps this call's number for inputs of every size",
            "if it can change, use `reshape` with -1, or `reshape_like`, `broadcast_like` or `slice_like`",
        )
