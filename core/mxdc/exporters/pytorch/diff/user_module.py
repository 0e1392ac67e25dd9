"""Makes a user's torch module, and runs it in float64 while watching each of its calls."""

from __future__ import annotations

import os
import re
import runpy
import sys
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from copy import deepcopy
from typing import Any, NamedTuple

import torch

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError
from mxdc.exporters.pytorch.diff.fingerprints import Fingerprint
from mxdc.exporters.pytorch.diff.pairing import Pairing
from mxdc.exporters.pytorch.running import as_array, as_tensor, flattened, parameter_gradients, set_mode
from mxdc.formats.files import no_such_file
from mxdc.ir.shapes import Shape
from mxdc.plugin_errors import users_code

_QUERIES = re.compile(
    r"__len__|size|dim|numel|data_ptr|stride|is_\w+|new_\w+|\w+_like|to|type_as"
)  # They read no value.
_VIEWS = ("T", "mT", "data")


@contextmanager
def _in_float64() -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(default)


def load_module(path: str, name: str) -> tuple[Any, Sequence[str] | None]:
    """Execute the file. Return the module that `name` is or makes, and the file's `INPUTS` if it has them."""
    if not os.path.isfile(path):
        raise no_such_file(path)
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))  # As for a script, its neighbours can be imported.
    try:
        with users_code(f"`{path}`", path), _in_float64(), redirect_stdout(sys.stderr):
            file = runpy.run_path(path, run_name="mxdc_port")
            if name not in file:
                raise MxdcError("unknown-name", f"`{path}` defines no `{name}`")
            module = file[name] if isinstance(file[name], torch.nn.Module) else file[name]()
    finally:
        sys.path.pop(0)
    if not isinstance(module, torch.nn.Module):
        raise MxdcError("usage", f"`{name}` gives {type(module).__name__}, which is no `nn.Module`")
    return module, file.get("INPUTS")


class TracedCall(NamedTuple):
    """One tensor that a function of torch returned."""

    module: str  # the path of the innermost module that was running
    function: str
    sources: list[int]  # the calls whose results it read
    result: Fingerprint | None


class _Deterministic(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Keeps a module in float64 and without dropout, also where it says `x.float()` or calls `F.dropout`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if "dropout" in name and args:
            return args[0]
        if function in (torch.Tensor.float, torch.Tensor.half):
            return args[0].double()
        narrow = (torch.float32, torch.float16)
        args = [torch.float64 if isinstance(each, torch.dtype) and each in narrow else each for each in args]
        kwargs = {
            key: torch.float64 if key == "dtype" and each in narrow else each for key, each in (kwargs or {}).items()
        }
        return function(*args, **kwargs)


class _Watching(_Deterministic):
    """Gives each weight its value just before its first use, and records every result."""

    def __init__(self, module: Any, pairing: Pairing, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.calls: list[TracedCall] = []
        self.running = [""]
        self._pairing = pairing
        tensors = [*module.named_parameters(), *module.named_buffers()]
        self._waiting = {id(tensor): key for key, tensor in tensors if tensor.is_floating_point()}
        self._makers: dict[int, tuple[Any, int]] = {}  # by identity: the tensor, which keeps it unique, and its call
        self._record("input", [], inputs)

    def _record(self, function: str, sources: list[int], results: Iterable[Any]) -> None:
        for tensor in results:
            self._makers[id(tensor)] = tensor, len(self.calls)
            self.calls.append(TracedCall(self.running[-1], function, sources, Fingerprint.of(as_array(tensor))))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name == "__get__" and function.__self__.__name__ not in _VIEWS:
            return function(*args)
        tensors = flattened([args, kwargs or {}])
        sources = [self._makers[id(each)][1] for each in tensors if id(each) in self._makers]
        for tensor in tensors if not _QUERIES.fullmatch(name) else ():
            if key := self._waiting.pop(id(tensor), None):
                data = self.calls[sources[0]].result if sources else None
                shape = tuple(tensor.shape)
                if pair := self._pairing.pair(key, shape, isinstance(tensor, torch.nn.Parameter), data):
                    tensor.copy_(as_tensor(pair.value(shape)))
        result = super().__torch_function__(function, types, args, kwargs)
        self._record(name, sources, (each for each in flattened(result) if id(each) not in self._waiting))
        return result


class UserModule:
    """The module as `compare` takes it. `integers` are the inputs that it gets as int64."""

    comparable: Collection[int] = ()

    def __init__(self, module: Any, input_names: Sequence[str], integers: Container[str], pairing: Pairing) -> None:
        self.input_names = input_names
        self.pairing = pairing
        self.heads: Sequence[int] = ()  # the entries that its outputs stand for
        self.calls: list[TracedCall] = []
        self._module = deepcopy(module).cpu().double().eval()
        self._integers = integers

    def _inputs(self, feed: Mapping[str, Array]) -> list[Any]:
        return [
            as_tensor(feed[name]).long() if name in self._integers else as_tensor(feed[name])
            for name in self.input_names
        ]

    def describe(self, path: str) -> str:
        kind = type(self._module.get_submodule(path)).__name__
        return f"`{path}` ({kind})" if path else f"`{kind}.forward`"

    def watch(self, feed: Mapping[str, Array]) -> list[Array]:
        """Run it for the first time, which pairs the weights. If the module raises, `calls` has what came before."""
        inputs = self._inputs(feed)
        watching = _Watching(self._module, self.pairing, inputs)
        self.calls = watching.calls
        with ExitStack() as stack:
            for path, layer in self._module.named_modules():
                stack.enter_context(
                    layer.register_forward_pre_hook(lambda *_, path=path: watching.running.append(path))
                )
                stack.enter_context(layer.register_forward_hook(lambda *_: watching.running.__delitem__(-1)))
            with _in_float64(), torch.no_grad(), watching:
                outputs = flattened(self._module(*inputs))
        return list(map(as_array, outputs))

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        inputs = self._inputs(feed)
        with _in_float64(), torch.no_grad(), _Deterministic():
            outputs = flattened(self._module(*inputs))
        return dict(zip(self.heads, map(as_array, outputs), strict=True))

    def backward(
        self, feed: Mapping[str, Array], head_grads: Sequence[Array], training: bool
    ) -> tuple[list[Array], dict[str, Array | None]]:
        module = deepcopy(self._module)  # Training moves the running statistics.
        set_mode(module, training)
        inputs = self._inputs(feed)
        with _in_float64(), _Deterministic():
            outputs = flattened(module(*inputs))
        gradients = parameter_gradients(module, outputs, head_grads)
        for key, pair in self.pairing.pairs.items():
            if (gradient := gradients.get(key)) is not None:
                gradients[key] = (gradient.T if pair.is_transposed else gradient).reshape(pair.slot.shape)
        return list(map(as_array, outputs)), gradients

    def unpaired(self) -> dict[str, Shape]:
        """Return the parameters and running statistics that got no value, by key."""
        statistics = [(key, each) for key, each in self._module.named_buffers() if ".running_" in f".{key}"]
        tensors = [*self._module.named_parameters(), *statistics]
        return {key: tuple(each.shape) for key, each in tensors if key not in self.pairing.pairs}

    def trained_keys(self) -> set[str]:
        return {key for key, each in self._module.named_parameters() if each.requires_grad}

    def state(self) -> dict[str, Array]:
        """Return the `state_dict`, in float64."""
        return {key: as_array(tensor) for key, tensor in self._module.state_dict().items()}
