"""`infer`: the shape, dtype and storage type of everything in a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mxdc.gc_pause import without_gc
from mxdc.ir.shapes import is_known
from mxdc.model.model import Model, as_model
from mxdc.model.names import find_entries
from mxdc.model.state import ModelState
from mxdc.model.tensors import TensorInfo, tensor_info
from mxdc.render.inference import inference_lines
from mxdc.render.json_views import completed, inference_json
from mxdc.render.nodes import Selection
from mxdc.render.table import Screen

if TYPE_CHECKING:
    from mxdc.model.missing import NeededInput


class Inference:
    """`inference["fc1"]` describes a variable, a node's first output, or an output by its own name."""

    def __init__(self, model: ModelState) -> None:
        self._facts = model.facts
        self.inner = model  # for mxdc's own packages

    def __getitem__(self, name: str) -> TensorInfo:
        return tensor_info(self._facts, find_entries(self.inner.graph, name)[0])

    @property
    def outputs(self) -> dict[str, TensorInfo]:
        heads = zip(self.inner.output_names, self.inner.graph.heads, strict=True)
        return {name: tensor_info(self._facts, head) for name, head in heads}

    def needed_inputs(self) -> list[NeededInput]:
        """Return the inputs that still need a shape. One that was given as `?` is open on purpose."""
        model = self.inner
        if all(is_known(self._facts.shapes[node.entry]) for node in model.graph.variables):
            return []
        from mxdc.model.missing import needed_inputs

        return [each for each in needed_inputs(model, self._facts) if each.name not in model.bindings.shapes]

    def __str__(self) -> str:
        return "\n".join(inference_lines(Screen(), as_model(self.inner), Selection()))

    @without_gc
    def to_json(self) -> dict[str, Any]:
        """What `mxdc infer --json` prints."""
        return completed(inference_json(as_model(self.inner)))


@without_gc
def infer(model: Model) -> Inference:
    """Work out all that follows from the graph, the weights and what was `given`. What does not follow stays None."""
    return Inference(model.inner)
