"""Upgrades for the nodes of old files: those that MXNet applies, and some for files that it no longer loads."""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.ir.graph import Dialect
from mxdc.ops.base.op import Op

_USER_KEYS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")
_MIRRORED = {"_MinusScalar": "_RMinusScalar", "_DivScalar": "_RDivScalar", "_PowerScalar": "_RPowerScalar"}


_ZERO, _ONE = '["zero", {}]', '["one", {}]'
# The initializer that an operator gives the variable in one of its slots, by `slot` or `operator.slot`.
_INITIALIZERS = {
    "moving_mean": _ZERO,
    "moving_var": _ONE,
    "moving_avg": _ZERO,
    "LeakyReLU.gamma": '["Constant", {"value": 0.25}]',
    "UpSampling.weight": '["bilinear", {}]',
}


def initializer_of(op: Op, slot: str) -> str | None:
    return _INITIALIZERS.get(slot) or _INITIALIZERS.get(f"{op.name}.{slot}")


def upgraded(op_name: str, text: dict[str, str], dialect: Dialect) -> tuple[str, dict[str, str]]:
    """Add underscores to `lr_mult` and the like, and to `weight_lr_mult`, whose effect is in `handed_down`."""
    text = {(f"__{key}__" if key.endswith(_USER_KEYS) else key): value for key, value in text.items()}
    if dialect.version < 905 and op_name in ("argmax", "argmin") and text.get("axis") == "-1":
        del text["axis"]  # it meant "all axes" then
    if op_name == "SoftmaxActivation" and "type" in text and "mode" not in text:
        text["mode"] = text.pop("type")
    if op_name.endswith("Scalar") and text.pop("scalar_on_left", "").lower() in ("true", "1"):
        op_name = _MIRRORED.get(op_name, op_name)
    return op_name, text


def handed_down(op: Op, text: Mapping[str, str]) -> dict[int, dict[str, str]]:
    """Return by input the attributes that a node with this `text` passes to a variable there."""
    given: dict[int, dict[str, str]] = {}
    if op.dialect.version >= 904 and not any(key.endswith(_USER_KEYS) for key in text):
        return given
    for index, slot in enumerate(op.inputs):
        attributes = {f"__{key}__": text[f"{slot}_{key}"] for key in _USER_KEYS if f"{slot}_{key}" in text}
        initializer = initializer_of(op, slot)
        if initializer and op.dialect.version < 904:
            attributes["__init__"] = initializer
        if attributes:
            given[index] = attributes
    return given


def lacks_states(dialect: Dialect) -> bool:
    """Whether the file leaves auxiliary states out of a node's inputs."""
    return dialect.version < 900
