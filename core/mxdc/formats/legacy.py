"""The upgrades that MXNet applies to a node of an old file as it loads it."""

from __future__ import annotations

from mxdc.ir.graph import Dialect

_USER_KEYS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")


def upgraded(op_name: str, text: dict[str, str], dialect: Dialect) -> dict[str, str]:
    """`lr_mult` and its kin gain underscores; `weight_lr_mult`, meant for an input, is kept the same way."""
    text = {(f"__{key}__" if key.endswith(_USER_KEYS) else key): value for key, value in text.items()}
    if dialect.version < 905 and op_name in ("argmax", "argmin") and text.get("axis") == "-1":
        del text["axis"]  # it meant "all axes" then
    return text


def lacks_states(dialect: Dialect) -> bool:
    """Whether the file leaves auxiliary states out of a node's inputs."""
    return dialect.version < 900
