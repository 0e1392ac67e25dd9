"""`optimize`: a chain of backends, with the outputs compared after each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mxdc.compare.stages import Optimization, apply_chain
from mxdc.diagnostics import MxdcError
from mxdc.model.model import Model
from mxdc.ops.base.attributes import attribute_text
from mxdc.passes.backends.registry import all_backends, find_backend


def backends() -> dict[str, str]:
    """The registered backends, each with a line about it."""
    return {name: backend.summary for name, backend in all_backends().items()}


def _option_text(key: str, value: object) -> str:
    if key == "op_names" and isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return attribute_text(value)


def optimize(
    model: Model, backends: Sequence[str], options: Mapping[str, object] | None = None, *, seed: int = 0
) -> Optimization:
    """Apply the backends in order. Each gets all the options, as text."""
    chain = [find_backend(name) for name in backends]
    text = {key: _option_text(key, value) for key, value in (options or {}).items()}
    for key in text:
        if all(backend.options is not None and key not in backend.options for backend in chain):
            raise MxdcError("usage", f"none of these backends has the option `{key}`")
    return apply_chain(model.inner, [backend.name for backend in chain], text, seed)
