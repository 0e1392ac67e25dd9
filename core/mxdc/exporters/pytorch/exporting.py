"""The steps of an export to PyTorch, in order."""

from __future__ import annotations

import json
import os
from functools import partial
from math import prod

from mxdc.arrays import DENSE
from mxdc.compare.result import UNINFORMATIVE, Difference
from mxdc.compare.tolerances import check_tolerance
from mxdc.compare.trials import Trial
from mxdc.diagnostics import MxdcError, counted, note, quoted, warn
from mxdc.exporters.conversion import Refused
from mxdc.exporters.preparation import prepare, with_batch_freed
from mxdc.exporters.pytorch.convert import TorchConversion
from mxdc.exporters.pytorch.draft import Draft, Operand
from mxdc.exporters.pytorch.losses import without_losses
from mxdc.exporters.pytorch.optimizer import has_factors
from mxdc.exporters.pytorch.result import TorchExport
from mxdc.exporters.pytorch.source import NAMES_KEY, SourceFile
from mxdc.exporters.pytorch.structure.layout import flat_layout, structured_layout
from mxdc.exporters.pytorch.tidying import settle_weights
from mxdc.formats.guard import Output
from mxdc.formats.safetensors import write_safetensors
from mxdc.formats.stored import Stored
from mxdc.formats.writing import is_stream
from mxdc.ir.builder import extract
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import to_optional
from mxdc.model.state import ModelState
from mxdc.model.tensors import TensorInfo
from mxdc.passes.inline import inline_subgraphs
from mxdc.runs.frozen import frozen_in
from mxdc.runs.starting_values import random_value, value_domains

_STAMP_COMMENT = "# By these checksums, mxdc sees edits to this file or its weights, and keeps them."


def _with_all_weights(model: ModelState, seed: int) -> ModelState:
    """A graph that comes without weights is for training from the start, so it gets random ones."""
    bindings = model.bindings
    facts = model.facts
    places = roles_by_place(model.graph)
    domains = value_domains(model.graph, facts)
    drawn = {}
    for node in model.graph.variables:
        is_absent = bindings.weights_source is None and node.name not in bindings.inputs
        if is_absent and places[node.entry] in ("weight", "aux") and (spec := facts.spec(node.entry)):
            value = partial(random_value, node.name, spec, places[node.entry], domains.get(node.entry), seed)
            drawn[node.name] = Stored(spec, value, "random values")
    if not drawn:
        return model
    message = f"{counted(len(drawn), 'weight')} without a value will be random (seed {seed})"
    warn("no-weights", message, help="give the weights with --params")
    return model.with_bindings(bindings._replace(weights=drawn, weights_source="random values"))


def _remark_on_factors(draft: Draft) -> None:
    weights = {each.weight.name: each.weight for each in draft.members.weight_slices.values()}
    for name, weight in weights.items():
        if has_factors(weight):
            draft.remark("The learning rate or the weight decay has a factor: use `parameter_groups()`.", name)


def draft_of(model: ModelState, seed: int, allow_missing: bool) -> tuple[ModelState, ModelState, Draft, Refused]:
    """Return the model that the module stands for, the same with shapes in place of its inputs, and the draft."""
    if (opened := inline_subgraphs(model.graph)) is not model.graph:
        model = model.with_graph(extract(opened))
    model = with_batch_freed(model)
    predicting = without_losses(model.graph, model.facts)
    model = _with_all_weights(model.with_graph(predicting.graph), seed)
    prepared = prepare(model, model.graph.nodes, TorchConversion)
    conversion = TorchConversion(prepared)
    draft = conversion.draft(predicting.logits)
    if not allow_missing:
        conversion.report(model.graph, conversion.refused)
    draft.losses = predicting.losses
    draft.remarks = predicting.remarks | draft.remarks
    draft.frozen = frozen_in(model.graph).summary()
    settle_weights(draft)
    _remark_on_factors(draft)
    return model, prepared.shapes_only, draft, conversion.refused


def _info(operand: Operand) -> TensorInfo:
    return TensorInfo(to_optional(operand.shape), operand.dtype, DENSE)


def export_source(
    model: ModelState,
    path: str,
    verify: bool,
    seed: int,
    tolerance: float | None,
    force: bool,
    flat: bool,
    allow_missing: bool,
) -> TorchExport:
    weights_path = os.path.splitext(path)[0] + ".safetensors"
    if is_stream(path) or path == weights_path:
        raise MxdcError("usage", f"`{path}` must be a plain file that ends in .py, since the weights go beside it")
    check_tolerance(tolerance)
    model, shapes_only, draft, refused = draft_of(model, seed, allow_missing)
    layout = flat_layout(draft) if flat else structured_layout(draft)
    missing = {path: f"{name} {why}" for (name, why), paths in refused.items() for path in paths}
    if verify and not missing:
        from mxdc.exporters.pytorch.proof import TorchProof

        proof = TorchProof(model, shapes_only, draft, layout, seed, tolerance)
    arrays = {layout.key(key): value for key, value in draft.members.arrays().items()}
    source = SourceFile(draft, layout, os.path.basename(weights_path))
    text = source.text()
    metadata = {NAMES_KEY: json.dumps(source.names)} if source.stores_names else {}
    output = Output(path, weights_path, model.bindings.files, force, is_source=True)
    output.write(
        lambda stamp: f"{text}\n\n{_STAMP_COMMENT}\n# {stamp}\n".encode(),
        partial(write_safetensors, arrays=arrays, metadata=metadata),
    )
    for remark, nodes in draft.remarks.items():
        note("training-differs", f"{quoted(nodes, 2)}: {remark.removesuffix('.')}")
    if missing:
        message = f"`{path}` cannot run until you write {counted(len(draft.stubs), 'function')} named `missing_...`"
        warn("incomplete", message, help=f"then check it with `mxdc diff MODEL {path}:Model`")
    trials, gradients = proof.run(path) if verify and not missing else ([], [])
    if verify and missing:
        trials = [
            Trial({}, 0.0, Difference(UNINFORMATIVE, next(iter(missing)), "it was not ported, so nothing was run"))
        ]
    weight_slices = draft.members.weight_slices.values()
    return TorchExport(
        files=[path, weights_path],
        inputs={name: _info(operand) for name, operand in draft.inputs.items()},
        outputs=dict(zip(shapes_only.output_names, map(_info, draft.outputs), strict=True)),
        trainable=sum(prod(weight_slice.shape) for weight_slice in weight_slices if weight_slice.weight.is_trained),
        weight_bytes=sum(stored.spec.nbytes for stored in arrays.values()),
        remarks=draft.remarks,
        trials=trials,
        gradients=gradients,
        missing=missing,
    )
