"""Parameters: arrays whose shape, values and gradient a block looks after."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from mxdc.arrays import DENSE, ROW_SPARSE, STYPES, Spec, to_stype, zeros
from mxdc.formats.values import without_role
from mxdc.frontend.arrays import array_files
from mxdc.frontend.arrays.array_functions import array
from mxdc.frontend.arrays.ndarray import NDArray
from mxdc.frontend.arrays.symbol import Symbol, var
from mxdc.frontend.engine.device import Context, as_devices
from mxdc.frontend.engine.errors import DeferredInitializationError
from mxdc.frontend.engine.session import building, session
from mxdc.frontend.engine.tape import leaf_of
from mxdc.frontend.engine.tensor import BaseArray, array_of, as_shape, dtype_name
from mxdc.frontend.mxnet import initializer
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.private import ParameterFields

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)


class Parameter(ParameterFields):
    def __init__(
        self,
        name: str = "weight",
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = "float32",
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = DENSE,
        grad_stype: str = DENSE,
    ) -> None:
        if stype not in STYPES or grad_stype not in STYPES:
            raise AssertionError(f"the storage types of Parameter '{name}' must be among {', '.join(STYPES)}")
        self.name = name
        self.lr_mult = lr_mult
        self.wd_mult = wd_mult
        self.init = init
        self._shape = None if shape is None else as_shape(shape)
        self._dtype = dtype_name(dtype or "float32")
        self._allow_deferred_init = allow_deferred_init
        self._differentiable = differentiable
        self._stype = stype
        self._grad_stype = grad_stype
        self._data: list[Any] | None = None  # a copy for each device
        self._deferred: tuple[Any, Any, list[Context]] | None = None  # the two initializers, and the devices
        self._var: Any = None
        self._grad_req = ""
        self.grad_req = grad_req

    def __repr__(self) -> str:
        name = f"{self.name} " if session.api == 1 else ""
        return f"{type(self).__name__} {name}(shape={self.shape}, dtype={self._dtype})"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_var": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._data is not None:
            self._adopt(self._data)

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, req: str) -> None:
        if req not in ("write", "add", "null"):
            raise AssertionError(f"grad_req must be one of 'write', 'add', or 'null', but got '{req}'")
        req = req if self._differentiable else "null"
        if req != self._grad_req:
            self._grad_req = req
            if self._data is not None:
                self._adopt(self._data)

    @property
    def dtype(self) -> Any:
        return np.dtype(self._dtype)

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def shape(self) -> tuple[int, ...] | None:
        unknown = -1 if session.np_shape else 0
        return self._shape and tuple(size if size > 0 else unknown for size in self._shape)

    @shape.setter
    def shape(self, new: Any) -> None:
        new = as_shape(new)
        old = self._shape
        if old is not None:
            if len(old) != len(new) or any(a > 0 and b > 0 and a != b for a, b in zip(old, new, strict=True)):
                raise AssertionError(
                    f"Expected shape {new} is incompatible with given shape {self.shape} of '{self.name}'."
                )
            new = tuple(map(max, old, new))
        self._shape = new
        self._declare()

    def _awaits_shape(self) -> bool:
        return self._shape is None or min(self._shape, default=1) <= 0

    # ---- Getting values

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        default_init: Any = None,
        force_reinit: bool = False,
        device: Any = None,
    ) -> None:
        if self._data is not None and not force_reinit:
            message = (
                f"Parameter '{self.name}' is already initialized, ignoring. Set force_reinit=True to re-initialize."
            )
            warnings.warn(message, stacklevel=2)
            return
        if self._awaits_shape() and not self._allow_deferred_init:
            raise ValueError(f"Cannot initialize Parameter '{self.name}' because it has invalid shape: {self.shape}.")
        default_init = default_init or initializer.Uniform()
        self._data = None
        self._deferred = (init or self.init or default_init, default_init, as_devices(ctx or device))
        if not self._awaits_shape():
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        with building:
            if self._deferred is not None:
                self._draw(*self._deferred)

    def _draw(self, init: Any, default_init: Any, devices: list[Context]) -> None:
        if self._shape is None or self._awaits_shape():
            raise AssertionError(
                f"Cannot initialize Parameter '{self.name}' because it has invalid shape: {self.shape}. "
                "Please specify in_units, in_channels, etc for `Block`s."
            )

        value = array_of(zeros(Spec(self._shape, self._dtype)), session.np_array)
        with session.using(recording=False, recorder=None, block=None):
            chosen = (
                {}
                if init is default_init and not isinstance(init, initializer.Initializer | str)
                else {"__init__": init}
            )
            initializer.create(default_init)(initializer.InitDesc(self.name, chosen), value)
        self._create(value, devices)

    def _create(self, value: BaseArray, devices: list[Context]) -> None:
        blank = to_stype(zeros(Spec((1, 1), self._dtype)), self._stype)
        arrays = [array_of(blank, session.np_array, device) for device in dict.fromkeys(devices)]
        for each in arrays:
            each._store(value._snapshot().get())
        self._adopt(arrays)
        self._deferred = None

    def _adopt(self, arrays: list[Any]) -> None:
        for each in arrays:
            each._parameter = self
            each._link = None
            if self._grad_req != "null":
                each.attach_grad(self._grad_req, self._grad_stype)
        self._data = arrays

    def _load_init(self, data: Any, ctx: Any, cast_dtype: bool = False, dtype_source: str = "current") -> None:
        try:
            self.shape = data.shape
        except AssertionError:
            problem = f"shape incompatible expected {self.shape} vs saved {data.shape}"
            raise AssertionError(f"Failed loading Parameter '{self.name}' from saved params: {problem}") from None
        if data._dtype != self._dtype and not cast_dtype:
            raise AssertionError(
                f"Failed loading Parameter '{self.name}' from saved params: dtype incompatible expected {self._dtype} "
                f"vs saved {data._dtype}. Set cast_dtype=True to cast the dtype of saved params."
            )
        if data._dtype != self._dtype and dtype_source == "saved":
            self.cast(data._dtype)
        if self._data is not None:
            self.set_data(data)
        else:
            self._create(data, self._deferred[2] if self._deferred and ctx is None else as_devices(ctx))

    def set_data(self, data: Any) -> None:
        data = data if isinstance(data, BaseArray) else array(data, dtype=self._dtype)
        self.shape = data.shape
        if self._data is not None:
            for each in self._data:
                each._store(data._snapshot().get())
        elif self._deferred is not None:
            self._create(data, self._deferred[2])
        else:
            raise AssertionError(f"Parameter '{self.name}' has not been initialized")

    # ---- Using values

    def _arrays(self) -> list[Any]:
        if self._data is not None:
            return self._data
        if self._deferred is not None:
            raise DeferredInitializationError(
                f"Parameter '{self.name}' has not been initialized yet because initialization was deferred. Actual "
                "initialization happens during the first forward pass.",
                help="pass one batch through the network first, or give in_units or in_channels",
            )
        raise RuntimeError(f"Parameter '{self.name}' has not been initialized. Call `initialize()` on its block first.")

    def _array(self, device: Context | None = None) -> Any:
        """Return the copy on `device`, or else the first one, since devices are only labels."""
        arrays = self._arrays()
        return arrays[0] if len(arrays) == 1 else self._check_and_get(arrays, device)

    def _value(self, device: Context | None) -> Any:
        """What a layer computes with. A subclass decides that in `data`, as GluonNLP's weight dropout does."""
        return self.data(device) if self._stype == DENSE else self._array(device)

    def data(self, ctx: Context | None = None, device: Context | None = None) -> Any:
        if self._stype != DENSE:
            raise RuntimeError(
                f"Cannot return a copy of Parameter '{self.name}' via data() because its storage type is "
                f"{self._stype}. Please use row_sparse_data() instead."
            )
        return self._array(ctx or device)

    def list_data(self) -> list[Any]:
        return [Parameter.data(self, each._device) for each in self._arrays()]

    def row_sparse_data(self, row_id: Any) -> Any:
        """The rows asked for. Their gradient goes to the whole parameter."""
        if self._stype != ROW_SPARSE:
            raise RuntimeError(
                f"Parameter '{self.name}' has the storage type {self._stype}. Please use data() instead."
            )
        whole = self._array(row_id._device)
        with session.untracked():
            part = whole.retain(array_of(np.unique(row_id._dense()).astype(np.int64)))
        part._link = whole._link
        part._parameter = self
        return part

    def list_row_sparse_data(self, row_id: Any) -> list[Any]:
        return [self.row_sparse_data(row_id.as_in_context(device)) for device in self.list_ctx()]

    def grad(self, ctx: Context | None = None, device: Context | None = None) -> Any:
        leaf = leaf_of(self._array(ctx or device))
        if leaf is None:
            raise RuntimeError(f"Cannot get gradient array for Parameter '{self.name}' because grad_req='null'")
        return leaf.grad

    def list_grad(self) -> list[Any]:
        return [self.grad(each._device) for each in self._arrays()]

    def list_ctx(self) -> list[Context]:
        return list(self._deferred[2]) if self._deferred else [each._device for each in self._arrays()]

    def zero_grad(self) -> None:
        if self._data is not None and self._grad_req != "null":
            for grad in self.list_grad():
                grad._store(zeros(grad._spec))

    def reset_ctx(self, ctx: Any = None, device: Any = None) -> None:
        ctx = ctx or device
        if self._deferred is not None:
            self._deferred = (*self._deferred[:2], as_devices(ctx))
        elif self._data is not None:
            self._create(self._array(), as_devices(ctx))
        else:
            raise ValueError(f"Cannot reset context for Parameter '{self.name}' because it has not been initialized.")

    list_device = list_ctx
    reset_device = reset_ctx

    def cast(self, dtype: Any) -> None:
        self._dtype = dtype_name(dtype)
        self._declare()
        if self._data is not None:
            self._create(self._array(), self.list_ctx())

    def var(self) -> Any:
        if self._var is None or self._var._entry[0].source is not self:  # a subclass may have copied another's
            self._var = self._variable(session.path + self.name)
            self._var._entry[0].source = self
        return self._var.as_np_ndarray() if session.np_array else self._var

    def _variable(self, name: str) -> Any:
        holds_array = isinstance(self.init, initializer.Constant) and not np.isscalar(self.init._kwargs["value"])
        is_named = isinstance(self.init, str) or initializer.is_registered(self.init)
        init = self.init if is_named and not holds_array else None
        return var(name, None, self.shape, self.lr_mult, self.wd_mult, self._dtype, init, self._stype)

    def _declare(self) -> None:
        """Tell the symbols that hold this parameter its new shape or dtype."""
        if self._var is not None:
            self._var._entry[0].op = self._variable(self.name)._entry[0].op


class Constant(Parameter):
    """`Constant(name, value)` in 1.x and `Constant(value)` in 2.0."""

    def __init__(self, name: Any = None, value: Any = None) -> None:
        if not isinstance(name, str):
            value = value if name is None else name
            name = "const"
        self.value = value if isinstance(value, BaseArray) else array(value)
        init = initializer.Constant(self.value)
        super().__init__(name, "null", self.value.shape, self.value._dtype, init=init, differentiable=False)


class ParameterDict(dict[str, Parameter]):
    def __init__(self, prefix: str = "", shared: Mapping[str, Parameter] | None = None) -> None:
        super().__init__()
        self.prefix = prefix
        self._shared = shared

    @property
    def _params(self) -> ParameterDict:
        return self

    def __repr__(self) -> str:
        if session.api == 2:
            return super().__repr__()
        lines = "".join(f"  {parameter!r}\n" for parameter in self.values())
        return f"{self.prefix + ' ' if self.prefix else ''}(\n{lines})"

    def _existing(self, name: str) -> Parameter | None:
        if name not in self and self._shared is not None and name in self._shared:
            self[name] = self._shared[name]
        return super().get(name)

    def get(self, name: str, default: Any = None, **settings: Any) -> Any:
        """The parameter `prefix + name`, which is made if it does not exist."""
        name = self.prefix + name
        parameter = self._existing(name)
        if parameter is None:
            return default if session.api == 2 and not settings else self.setdefault(name, Parameter(name, **settings))
        if settings.get("shape") is not None:
            parameter.shape = settings["shape"]
        if settings.get("dtype") is not None and dtype_name(settings["dtype"]) != parameter._dtype:
            raise AssertionError(f"Cannot retrieve Parameter '{name}' as {settings['dtype']}: it is {parameter._dtype}")
        return parameter

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        name = self.prefix + name
        if self._existing(name) is None:
            if value is None:
                raise KeyError(
                    f"No constant named '{name}'. Please specify value if you want to create a new constant."
                )
            self[name] = Constant(name, value)
        return self[name]

    def update(self, other: Mapping[str, Parameter]) -> None:  # type: ignore[override]
        for name, parameter in other.items():
            if self.setdefault(name, parameter) is not parameter:
                if session.api == 1:
                    raise AssertionError(f"Cannot update: there are different Parameters with the same name '{name}'")
                self[name] = parameter

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False, device: Any = None
    ) -> None:
        for parameter in dict.fromkeys(self.values()):
            parameter.initialize(None, ctx or device, init, force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Any = None, device: Any = None) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx, device)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(device for parameter in self.values() for device in parameter.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: str, strip_prefix: str = "") -> None:
        if stray := [name for name in self if not name.startswith(strip_prefix)]:
            raise ValueError(f"Parameter's name '{stray[0]}' does not start with the prefix '{strip_prefix}'")
        array_files.save(filename, {name[len(strip_prefix) :]: parameter._array() for name, parameter in self.items()})

    def load(
        self,
        filename: str,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        loaded = array_files.load(filename)
        self.load_dict(loaded, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, Any],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: str | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        loaded = {restore_prefix + without_role(key): value for key, value in (param_dict or {}).items()}
        where = f"file '{filename}'" if filename else "param_dict"
        found = {id(self[name]) for name in loaded if name in self}
        for name in self:
            if id(self[name]) not in found and not allow_missing:
                raise AssertionError(f"Parameter '{name}' is missing in {where}. Set allow_missing=True to ignore it.")
        for name in loaded:
            if name not in self and not ignore_extra:
                error = AssertionError if restore_prefix else ValueError
                raise error(
                    f"Parameter '{name}' loaded from {where} is not present. Set ignore_extra=True to ignore it."
                )
        for name in filter(self.__contains__, loaded):
            self[name]._load_init(loaded[name], ctx, cast_dtype, dtype_source)


__getattr__ = rest_of(__name__)
