"""`save`: a model as a plain checkpoint, which MXNet loads and can train."""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.compare.checkpoint_edits import with_edits
from mxdc.compare.tolerances import is_quantized
from mxdc.diagnostics import note
from mxdc.ir.builder import extract
from mxdc.ir.roles import roles_by_place
from mxdc.model.missing import missing_weights
from mxdc.model.model import Model, as_model
from mxdc.model.renaming import renamed, with_unique_names
from mxdc.passes.inline import inline_subgraphs


def as_checkpoint(model: Model, rename: Mapping[str, str] | None = None) -> Model:
    """Return the model as `mxdc save` writes it: with subgraphs opened, unique names, and old names made new.

    What `Model.given` said becomes an edit: a shape with an unknown size frees that batch size, a float dtype converts
    the whole model, and the storage type `default` makes a variable dense. The result is compared with the original.
    """
    state = model.inner
    opened = inline_subgraphs(state.graph, predicting=True)
    if opened is not state.graph:
        note("opened", "fused layers and partitioned subgraphs are opened, since MXNet cannot train them")
        state = state.with_graph(extract(opened))
    if is_quantized(state.graph):
        advice = "`mxdc optimize --backend dequantize` makes a float checkpoint"
        note("int8", "MXNet can run these int8 layers, but not train them", help=advice)
    roles = roles_by_place(state.graph)
    stored = [node for node in state.graph.variables if roles[node.entry] in ("weight", "aux")]
    lacking = [node for node in stored if node.name not in state.bindings.weights]
    if lacking and state.bindings.weights_source is not None:
        raise missing_weights(state, lacking)
    return as_model(renamed(with_edits(with_unique_names(state)), rename or {}))
