"""Upgrades for the nodes of old files: those that MXNet applies, and some for files that it no longer loads."""

from __future__ import annotations

from mxdc.ir.graph import Dialect

_USER_KEYS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")
_MIRRORED = {"_MinusScalar": "_RMinusScalar", "_DivScalar": "_RDivScalar", "_PowerScalar": "_RPowerScalar"}


def upgraded(op_name: str, text: dict[str, str], dialect: Dialect) -> tuple[str, dict[str, str]]:
    """`lr_mult` and its kin gain underscores; `weight_lr_mult`, meant for an input, is kept the same way."""
    text = {(f"__{key}__" if key.endswith(_USER_KEYS) else key): value for key, value in text.items()}
    if dialect.version < 905 and op_name in ("argmax", "argmin") and text.get("axis") == "-1":
        del text["axis"]  # it meant "all axes" then
    if op_name == "SoftmaxActivation" and "type" in text and "mode" not in text:
        text["mode"] = text.pop("type")
    if op_name.endswith("Scalar") and text.pop("scalar_on_left", "").lower() in ("true", "1"):
        op_name = _MIRRORED.get(op_name, op_name)
    return op_name, text


def lacks_states(dialect: Dialect) -> bool:
    """Whether the file leaves auxiliary states out of a node's inputs."""
    return dialect.version < 900
