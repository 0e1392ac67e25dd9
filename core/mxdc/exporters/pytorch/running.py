"""Running a written module. This is the only place that imports torch."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from mxdc.arrays import Array, to_dense
from mxdc.diagnostics import MxdcError
from mxdc.exporters.pytorch.draft import Draft
from mxdc.exporters.pytorch.source import SourceFile

_WIDER = {"float16": "float64", "float32": "float64", "half": "double", "float": "double"}


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        raise MxdcError("torch-failed", f"the module fails in PyTorch: {error}") from None


def _loaded(text: str, path: str, in_float64: bool) -> Any:
    """`text` is our own writing. In float64, its casts to narrower floats are widened too."""
    tree = ast.parse(text)
    if in_float64:
        members = {node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr in _WIDER}
        for node in members:
            if ast.unparse(node.value) != "self":
                node.attr = _WIDER[node.attr]
    namespace: dict[str, Any] = {"__file__": str(Path(path).absolute()), "__name__": "exported"}
    exec(compile(tree, path, "exec"), namespace)
    module = namespace["load"]()
    return module.double() if in_float64 else module


def _called(module: Any, arrays: Sequence[Array]) -> list[Any]:
    result = module(*(torch.from_numpy(to_dense(array).copy()) for array in arrays))
    return list(result) if isinstance(result, tuple) else [result]


def _as_array(tensor: Any) -> Array:
    return tensor.detach().numpy()


class TorchCandidate:
    """The written files, as `compare` takes them."""

    def __init__(self, draft: Draft, path: str, weights_path: str) -> None:
        self.input_names: Sequence[str] = list(draft.inputs)
        self.comparable: Collection[int] = draft.entries
        self._draft = draft
        self._path = path
        self._weights_name = Path(weights_path).name
        self._text = Path(path).read_text(encoding="utf-8")

    def _predicted(self, text: str, feed: Mapping[str, Array]) -> list[Array]:
        with _reporting_failure(), torch.no_grad():
            module = _loaded(text, self._path, in_float64=False)
            return list(map(_as_array, _called(module, [feed[name] for name in self.input_names])))

    def run(self, feed: Mapping[str, Array], entries: Collection[int] = ()) -> dict[int, Array]:
        draft = self._draft
        if not entries:
            return dict(zip(draft.heads, self._predicted(self._text, feed), strict=True))
        wanted = {entry: operand for entry, operand in draft.entries.items() if entry in entries}
        wanted |= dict(zip(draft.heads, draft.outputs, strict=True))
        text = SourceFile(draft, self._weights_name, list(wanted.values())).text()
        return dict(zip(wanted, self._predicted(text, feed), strict=True))

    def backward(
        self, feed: Mapping[str, Array], head_grads: Sequence[Array], training: bool
    ) -> tuple[list[Array], dict[str, Array | None]]:
        """In float64 and with nothing random: the outputs, and by key the gradient of each parameter that trains."""
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with _reporting_failure():
                module = _loaded(self._text, self._path, in_float64=True)
                _set_mode(module, training)
                outputs = _called(module, [feed[name] for name in self.input_names])
                for output, gradient in zip(outputs, head_grads, strict=True):
                    if output.requires_grad:
                        output.backward(torch.from_numpy(gradient).reshape(output.shape), retain_graph=True)
        finally:
            torch.set_default_dtype(default)
        parameters = module.named_parameters(remove_duplicate=False)
        gradients = {key: each.grad for key, each in parameters if each.requires_grad}
        arrays = {key: None if each is None else _as_array(each) for key, each in gradients.items()}
        return list(map(_as_array, outputs)), arrays


def _set_mode(module: Any, training: bool) -> None:
    module.train(training)
    for layer in module.modules():
        if isinstance(layer, torch.nn.Dropout | torch.nn.RReLU):
            layer.eval()
        elif isinstance(layer, torch.nn.RNNBase):
            layer.dropout = 0.0
