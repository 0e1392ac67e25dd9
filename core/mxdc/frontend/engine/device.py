"""Devices. They are labels: everything is computed on the CPU."""

from __future__ import annotations

from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.engine.session import session


class _Current:
    def __get__(self, *_: object) -> Context:
        return current_context()


class Context:
    default_ctx = _Current()
    devtype2str = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type = {name: code for code, name in devtype2str.items()}

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        self.device_typeid = self.devstr2type[device_type]
        self.device_type: str = device_type
        self.device_id: int = device_id

        if device_type == "gpu":
            session.note_once("gpu", "`mx.gpu()` is only a label here: everything is computed on the CPU")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and (self.device_type, self.device_id) == (other.device_type, other.device_id)

    def __hash__(self) -> int:
        return hash((self.device_type, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def empty_cache(self) -> None:
        """Do nothing, since no device has a memory pool."""

    def __enter__(self) -> Context:
        session.outer_devices.append(session.device)
        session.device = self
        return self

    def __exit__(self, *_: object) -> None:
        session.device = session.outer_devices.pop()


_CPU = Context("cpu")


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return 0


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    raise MXNetError("there is no GPU: `mx.gpu()` is only a label here")


def current_context() -> Context:
    return session.device or _CPU


def as_devices(devices: Context | list[Context] | tuple[Context, ...] | None) -> list[Context]:
    return list(devices) if isinstance(devices, list | tuple) else [devices or current_context()]


Device = Context  # their names in 2.0
current_device = current_context
