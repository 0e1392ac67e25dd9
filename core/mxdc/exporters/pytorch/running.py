"""Runs torch modules. Only this file and `diff/user_module.py` import torch."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from mxdc.arrays import Array, to_dense
from mxdc.diagnostics import MxdcError
from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.source import SourceFile
from mxdc.exporters.pytorch.structure.layout import flat_layout


@contextmanager
def reporting_failure() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise MxdcError("torch-failed", f"the module fails in PyTorch: {error}") from None


def as_tensor(array: Array) -> Any:
    return torch.from_numpy(to_dense(array).copy())


def as_array(tensor: Any) -> Array:
    return tensor.detach().to_dense().numpy()


def flattened(result: Any) -> list[Any]:
    """Return the tensors in what a module returned, in order."""
    if isinstance(result, Mapping | tuple | list):
        return [
            each for part in (result.values() if isinstance(result, Mapping) else result) for each in flattened(part)
        ]
    return [result] if isinstance(result, torch.Tensor) else []


def set_mode(module: Any, training: bool) -> None:
    """Layers that draw random numbers stay off, since the two sides would draw different ones."""
    module.train(training)
    for layer in module.modules():
        if "Dropout" in type(layer).__name__ or isinstance(layer, torch.nn.RReLU):
            layer.eval()
        elif isinstance(layer, torch.nn.RNNBase | torch.nn.MultiheadAttention):
            layer.dropout = 0.0


def parameter_gradients(module: Any, outputs: Sequence[Any], head_grads: Sequence[Array]) -> dict[str, Array | None]:
    """Go backward, and return the gradient of each parameter that trains, by key."""
    for output, gradient in zip(outputs, head_grads, strict=True):
        if output.requires_grad and gradient.any():
            output.backward(as_tensor(gradient).reshape(output.shape), retain_graph=True)
    parameters = module.named_parameters(remove_duplicate=False)
    return {key: None if each.grad is None else as_array(each.grad) for key, each in parameters if each.requires_grad}


class TorchCandidate:
    """The written files, as `compare` takes them."""

    def __init__(self, draft: Draft, path: str) -> None:
        self.input_names: Sequence[str] = list(draft.inputs)
        self.comparable: Collection[int] = draft.entries
        self._draft = draft
        self._path = path
        self._file = self._executed(Path(path).read_text(encoding="utf-8"))

    def _executed(self, text: str) -> dict[str, Any]:
        """`text` is our own writing."""
        namespace: dict[str, Any] = {"__file__": str(Path(self._path).absolute()), "__name__": "exported"}
        exec(compile(text, self._path, "exec"), namespace)
        return namespace

    @cached_property
    def _module(self) -> Any:
        return self._file["load"]()

    def _recording(self, results: Sequence[Operand]) -> Any:
        """Return the flat form of the module, which can return any inner value."""
        module = self._executed(SourceFile(self._draft, flat_layout(self._draft, results), "unused").text())["Model"]()
        weights = {key: as_tensor(stored.load()) for key, stored in self._draft.members.arrays().items()}
        module.load_state_dict(weights, strict=False)  # A tied weight has only one of its keys.
        return module.eval()

    def _called(self, module: Any, feed: Mapping[str, Array]) -> list[Any]:
        return flattened(module(*(as_tensor(feed[name]) for name in self.input_names)))

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        draft = self._draft
        wanted = {entry: operand for entry, operand in draft.entries.items() if entry in entries}
        with reporting_failure(), torch.no_grad():
            values = dict(zip(draft.heads, self._called(self._module, feed), strict=True))
            if wanted:
                inner = self._called(self._recording(list(wanted.values())), feed)
                values = dict(zip(wanted, inner, strict=True)) | values
        return {entry: as_array(value) for entry, value in values.items()}

    def backward(
        self, feed: Mapping[str, Array], head_grads: Sequence[Array], training: bool
    ) -> tuple[list[Array], dict[str, Array | None]]:
        with reporting_failure():
            module = self._file["load"]().double()
            set_mode(module, training)
            outputs = self._called(module, feed)
            return list(map(as_array, outputs)), parameter_gradients(module, outputs, head_grads)

    def loss_gradients(self, logits: Mapping[int, Array], labels: Iterable[Array]) -> dict[int, Array]:
        """Return the gradient of the file's `loss()`, by output."""
        tensors = {index: as_tensor(value).requires_grad_() for index, value in logits.items()}
        outputs = [tensors.get(index) for index in range(len(self._draft.outputs))]
        with reporting_failure():
            self._file["loss"](outputs if outputs[1:] else outputs[0], *map(as_tensor, labels)).backward()
        return {index: as_array(tensor.grad) for index, tensor in tensors.items()}
