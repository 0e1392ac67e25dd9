"""A stand-in for the `mxnet` package, on mxdc's operators and executor. docs/libraries.md says what it covers."""

from __future__ import annotations

import multiprocessing.pool  # noqa: F401 - Sockeye names it without importing it, since MXNet does that
from importlib import import_module
from typing import Any

from mxdc.frontend.arrays.bound_symbol import Executor as _Executor
from mxdc.frontend.arrays.namespaces import Namespace as _Namespace
from mxdc.frontend.engine import advice as _advice
from mxdc.frontend.engine import device as _device
from mxdc.frontend.engine import session as _session
from mxdc.frontend.engine.device import Context, Device, cpu, cpu_pinned, current_context, current_device, gpu, num_gpus
from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.invoke import user_attributes as _user_attributes
from mxdc.frontend.mxnet.operators import nd, sym
from mxdc.frontend.mxnet.util import (
    is_np_array,
    is_np_shape,
    np_array,
    np_shape,
    set_np_shape,
    use_np,
    use_np_array,
    use_np_shape,
)
from mxdc.frontend.tracing.hybridize import hybridize

__all__ = [
    "AttrScope", "Context", "Device", "MXNetError", "cpu", "cpu_pinned", "current_context", "current_device", "gpu",
    "hybridize", "is_np_array", "is_np_shape", "nd", "ndarray", "np_array", "np_shape", "num_gpus", "set_np_shape",
    "sym", "symbol", "use_np", "use_np_array", "use_np_shape",
]  # fmt: skip


class AttrScope:
    """Attributes for all symbols that are made within it."""

    def __init__(self, **attributes: str) -> None:
        if not all(isinstance(value, str) for value in attributes.values()):
            raise ValueError("Attributes need to be string")
        self._attributes = _user_attributes(attributes)

    def get(self, attr: dict[str, str] | None) -> dict[str, str]:
        return self._attributes | (attr or {})

    def __enter__(self) -> AttrScope:
        self._outer = _session.session.attributes
        _session.session.attributes = self._outer | self._attributes
        return self

    def __exit__(self, *_: object) -> None:
        _session.session.attributes = self._outer


ndarray = nd
symbol = sym
context = device = _Namespace("mxnet.context", **{name: globals()[name] for name in __all__ if hasattr(_device, name)})
vars(context).update(gpu_memory_info=_device.gpu_memory_info)

name = _Namespace("mxnet.name", NameManager=_session.NameManager, Prefix=_session.Prefix)
attribute = _Namespace("mxnet.attribute", AttrScope=AttrScope)
executor = _Namespace("mxnet.executor", Executor=_Executor)
random = rnd = nd.random

_MODULES = (
    "_deferred_compute autograd base callback contrib executor_manager gluon image initializer io kvstore lr_scheduler "
    "metric model module monitor operator optimizer profiler recordio registry rnn runtime test_utils util "
    "visualization"
)
_SHORT = {
    "init": "initializer",
    "mod": "module",
    "mon": "monitor",
    "kv": "kvstore",
    "viz": "visualization",
    "img": "image",
    "error": "base",
}


def __getattr__(wanted: str) -> Any:
    if wanted in ("np", "npx", "numpy", "numpy_extension"):
        _session.session.uses_numpy()
        return getattr(nd, wanted)
    if wanted == "__version__":
        return "1.9.1" if _session.session.api == 1 else "2.0.0"
    if _SHORT.get(wanted, wanted) in _MODULES.split():
        return import_module(f"{__name__}.{_SHORT.get(wanted, wanted)}")
    raise _advice.lacking("mxnet", wanted, [*globals(), *_MODULES.split(), *_SHORT])
