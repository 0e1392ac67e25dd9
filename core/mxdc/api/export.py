"""`export`: a model as an ONNX file, and the proof that it is the same model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mxdc.api.infer import SCHEMA, TensorInfo
from mxdc.arrays import DENSE, to_dense, to_dtype
from mxdc.compare.evidence import UNINFORMATIVE, decides
from mxdc.compare.layerwise import (
    Difference,
    difference_past_ties,
    differing_layers,
    distance,
    doubts,
    evidence_of,
    onnx_layers,
    onnx_names,
    require_onnx,
    tolerance_for,
)
from mxdc.compare.survey import layer_values, survey_layers
from mxdc.diagnostics import MxdcError, counted, note, quoted, warn
from mxdc.formats.files import PathLike
from mxdc.formats.writing import write_files
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Node
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import UNKNOWN, Shape, is_known, to_optional
from mxdc.lazy import np
from mxdc.model.missing import missing_weights, needed_inputs
from mxdc.model.model import Model
from mxdc.model.planning import forward_plan
from mxdc.model.running import trial_inputs
from mxdc.model.state import ModelState
from mxdc.onnx.sizes import DynamicSizes
from mxdc.onnx.values import Dim, Value
from mxdc.runtime.refusals import refuse_beyond_memory, run_bytes

if TYPE_CHECKING:
    from mxdc.onnx.writing import Document

_DRAWS = 3


class Trial(NamedTuple):
    """One run of onnxruntime against our executor."""

    shapes: dict[str, tuple[int, ...]]  # of the inputs
    difference: float  # the largest relative L2 distance of an output, or of a value that stands in for one
    first: Difference | None  # the first layer that differs, if an output does, or an output that proves nothing

    def to_json(self) -> dict[str, Any]:
        first = self.first and self.first._asdict()
        return {"shapes": self.shapes, "difference": min(self.difference, 1e300), "first": first}


class Export(NamedTuple):
    """What was written. `trials` is empty unless it was verified."""

    files: list[str]
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    opset: int
    operators: dict[str, int]  # ONNX's, with their counts
    weight_bytes: int
    trials: list[Trial]

    @property
    def verified(self) -> bool | None:
        return all(trial.first is None for trial in self.trials) if self.trials else None

    def to_json(self) -> dict[str, Any]:
        def listed(tensors: Mapping[str, TensorInfo]) -> list[dict[str, Any]]:
            return [{"name": name, "shape": each.shape, "dtype": each.dtype} for name, each in tensors.items()]

        changed = {"inputs": listed(self.inputs), "outputs": listed(self.outputs), "verified": self.verified}
        return {"schema": SCHEMA} | self._asdict() | changed | {"trials": [trial.to_json() for trial in self.trials]}


def _without_values(model: ModelState) -> ModelState:
    """With the shapes and dtypes of the given values in their place, so that --shape can leave a size dynamic."""
    from mxdc.onnx.convert import needed_nodes

    said = model.said
    if not said.inputs:
        return model
    needed = {node.name for node in needed_nodes(model.graph)}  # a label must not fix the batch size
    given = [node for node in model.graph.variables if node.name in said.inputs]
    shapes = {name: (stored.spec.shape, stored.source) for name, stored in said.inputs.items() if name in needed}
    bare = said._replace(
        inputs={},
        weights={name: stored for name, stored in said.weights.items() if name not in said.inputs},
        shapes={**shapes, **said.shapes},
        dtypes={**said.dtypes, **{node.name: model.facts.dtypes[node.entry] for node in given}},
        stypes={**said.stypes, **{node.name: model.facts.stypes[node.entry] for node in given}},
    )
    return model.with_said(bare)


def _check_inputs(model: ModelState, bare: ModelState, facts: Facts, inputs: Sequence[Node]) -> None:
    absent = [node for node in inputs if node.name not in model.said.inputs]
    places = roles_by_place(model.graph)
    roles = model.roles
    lacking = [node for node in absent if places[node.entry] in ("weight", "aux")]
    if lacking and model.said.weights_source is not None:
        raise missing_weights(model, lacking)
    if unranked := [node.name for node in inputs if facts.shapes[node.entry] is None]:
        needed = needed_inputs(bare, facts)
        options = " ".join(each.option for each in needed) or f"--shape {unranked[0]}=SIZES"
        raise MxdcError(
            "missing-shape",
            f"exporting needs a shape for {quoted([each.name for each in needed] or unranked)}",
            labels=[(each.name, each.must_be) for each in needed],
            help=f"add {options}; a size given as ? stays dynamic",
        )
    if unsaid := [
        node.name for node in absent if node.name not in bare.said.shapes and not is_known(facts.shapes[node.entry])
    ]:
        note("dynamic", f"the unknown sizes of {quoted(unsaid)} stay dynamic", help="--shape NAME=SIZES fixes them")
    if weights := sum(roles[node.entry] in ("weight", "aux") for node in absent):
        message = f"{counted(weights, 'weight')} without a value will be among the inputs of the ONNX file"
        warn("no-weights", message, help="give the weights with --params")


def _document(model: ModelState, bare: ModelState, facts: Facts) -> tuple[Document, DynamicSizes]:
    from mxdc.onnx.builder import Body, Builder
    from mxdc.onnx.convert import Conversion, needed_nodes, refuse_unconvertible
    from mxdc.onnx.writing import Document

    graph = bare.graph
    builder = Builder()
    variables = [node for node in needed_nodes(graph) if node.is_variable]
    inputs = [node for node in variables if node.name not in bare.said.weights]
    if any(facts.shapes[node.entry] is None for node in inputs):
        refuse_unconvertible(graph)  # an unknown operator is the likelier cause
    _check_inputs(model, bare, facts, inputs)
    if sparse := [node.name for node in variables if facts.stypes[node.entry] != DENSE]:
        note("dense", f"ONNX gets {quoted(sparse)} in dense form")

    values: dict[int, Value] = {}
    by_name: dict[str, Value] = {}  # variables of one name are one variable
    for node in variables:
        dtype = facts.dtypes[node.entry]
        stored = bare.said.weights.get(node.name)
        if node.name not in by_name and stored is None:
            by_name[node.name] = Value(builder, facts.shapes[node.entry] or (), dtype, node.name)
        elif node.name not in by_name and stored is not None:
            by_name[node.name] = builder.constant(to_dtype(to_dense(stored.load()), dtype), name=node.name)
        values[node.entry] = by_name[node.name]
    sizes = DynamicSizes(graph, facts, inputs)

    def sizes_of(node: Node, made: Mapping[int, Value]) -> list[Dim] | None:
        dims: list[Dim] = list(facts.shapes[node.entry] or ())
        for axis in [axis for axis, size in enumerate(dims) if size is UNKNOWN]:
            if (source := sizes.source((node.entry, axis), made)) is None:
                return None
            (entry, its_axis), factor = source
            dims[axis] = made[entry].dims[its_axis] * factor
        return dims

    arguments = {values[node.entry]: (node.name, node.entry) for node in inputs}
    results: dict[Value, tuple[str, int]] = {}
    heads = Conversion(builder, sizes_of).heads(graph, facts, values)
    for value, name, entry in zip(heads, bare.output_names, graph.heads, strict=True):
        is_input = value in arguments and name == value.name  # ONNX lets an input be an output under its own name
        is_own = value.constant is None and value not in arguments and value not in results
        results[value if is_input or is_own else builder.copy(value)] = name, entry
    ends = arguments | results
    size_names = {
        value: [sizes.name((entry, axis), name) if size is UNKNOWN else "" for axis, size in enumerate(value.shape)]
        for value, (name, entry) in ends.items()
    }
    body = Body(list(arguments), builder.steps, list(results))
    return Document(body, {value: name for value, (name, _) in ends.items()}, size_names), sizes


def _trial_models(model: ModelState, bare: ModelState, sizes: DynamicSizes) -> list[ModelState]:
    """With the given values, if they fix every size; and where a size is dynamic, at small, odd and large sizes."""
    if not sizes.places:
        return [model]
    dynamic = [model.graph.producers[entry] for entry in dict(sizes.places)]

    def shapes_in(table: Sequence[Shape | None]) -> dict[str, Shape]:
        return {node.name: table[node.entry] or () for node in dynamic}

    own = shapes_in(model.facts.shapes)
    models = [model] if all(map(is_known, own.values())) else []
    fixed = {name for name, (shape, _) in bare.said.shapes.items() if is_known(shape)}
    kept = {name: value for name, value in model.said.inputs.items() if name in fixed}
    others = [shapes for shapes in map(shapes_in, sizes.trials()) if shapes != own]
    models += [bare.given(kept, shapes=shapes) for shapes in others]
    if not models:
        message = f"no sizes were found at which to verify {quoted(own)}"
        raise MxdcError("missing-shape", message, help="give a value with --input NAME=FILE.npy, besides --shape")
    if len(models) == 1:
        warn("one-size", "no second set of sizes fits this graph, so it is verified at one")
    return models


def _trial(model: ModelState, path: str, names: Sequence[str], seed: int, tolerance: float | None) -> Trial:
    """`names` are ours for the file's inputs."""
    from mxdc.onnx.running import OnnxFile

    file = OnnxFile(path)
    graph = model.graph
    facts = model.facts
    values = trial_inputs(model, seed)
    model = model.with_trial_values(values)
    allowed = tolerance_for(facts.dtypes, tolerance)
    unread = {node.name: node.entry for node in graph.variables if node.name in names and node.name not in values}
    values |= {name: np.zeros(facts.shapes[entry] or (), facts.dtypes[entry]) for name, entry in unread.items()}
    feed = {theirs: to_dense(values[ours]) for theirs, ours in zip(file.inputs, names, strict=True)}
    shapes = {name: value.shape for name, value in feed.items()}
    before_decisions = {entry for node in graph.nodes if decides(node) for entry in node.inputs}
    survey = survey_layers(model, seed, before_decisions)
    evidence = evidence_of(model, survey, graph.heads, onnx_names(graph, file))
    if not evidence.witnesses <= survey.values.keys():
        survey = survey_layers(model, seed, evidence.witnesses)
    ours = survey.values
    theirs = dict(zip(graph.heads, file.run(feed).values(), strict=True))
    if evidence.witnesses:
        theirs = onnx_layers(graph, file, feed, evidence.witnesses) | theirs
    worst = max(distance(ours[entry], value) for entry, value in theirs.items())
    if not (outputs := differing_layers(graph, ours, theirs, allowed)):
        return Trial(shapes, worst, next(iter(doubts(graph, evidence)), None))
    # onnxruntime fuses fewer nodes when inner values are asked for, so such a run may give other outputs.
    decisive = onnx_layers(graph, file, feed, before_decisions | evidence.witnesses)
    if not differing_layers(graph, {head: theirs[head] for head in graph.heads}, decisive, allowed):
        rest = difference_past_ties(model, decisive, seed, allowed, evidence.witnesses)
        if rest is not None:
            return Trial(shapes, rest, next(iter(doubts(graph, evidence)), None))
    layers = differing_layers(graph, layer_values(model, seed), onnx_layers(graph, file, feed), allowed)
    return Trial(shapes, worst, (layers or outputs)[0])


def _trials(
    models: Sequence[ModelState], path: str, names: Sequence[str], seed: int, tolerance: float | None
) -> list[Trial]:
    """Those that tell something, or else all. Random inputs that tell nothing are drawn again."""
    is_random = any(name not in model.said.inputs for model in models for name in names)
    for attempt in range(_DRAWS if is_random else 1):
        trials = [_trial(model, path, names, seed + attempt, tolerance) for model in models]
        telling = [trial for trial in trials if trial.first is None or trial.first.kind != UNINFORMATIVE]
        if telling:
            if blank := len(trials) - len(telling):
                warn("not-proven", f"at {counted(blank, 'other set')} of sizes, an output carries no information")
            return telling
    return trials


def _refuse_too_large(bare: ModelState, facts: Facts) -> None:
    """Before any weight is read. Each is held once, and again if it changes its layout or dtype."""
    weights = [node for node in bare.graph.variables if node.name in bare.said.weights]
    sizes = [facts.dense_bytes(node.entry) or 0 for node in weights]
    refuse_beyond_memory("exporting", sum(sizes) + max(sizes, default=0), "export a part with --output NODE")


def _refuse_too_large_to_verify(trial_models: Sequence[ModelState], weight_bytes: int) -> None:
    from mxdc.onnx.running import WEIGHT_COPIES

    for each in trial_models:
        needed = 2 * run_bytes(forward_plan(each, train=False)) + (WEIGHT_COPIES - 1) * weight_bytes
        refuse_beyond_memory("verifying this export", needed, "leave --verify out, or use smaller inputs")


def export(
    model: Model, path: PathLike, *, verify: bool = False, seed: int = 0, tolerance: float | None = None
) -> Export:
    """Write the model's predictions as an ONNX file. A size that is not known stays dynamic.

    With `verify`, onnxruntime runs the file against our executor, on the given values or on random ones from `seed`.
    `tolerance` is the relative L2 distance that an output may have; by default it follows from the dtypes.
    """
    require_onnx("exporting", "onnx")
    require_onnx("verifying an export", *["onnxruntime"] * verify)
    from mxdc.onnx.builder import OPSET

    name = os.fspath(path)
    bare = _without_values(model.inner)
    if os.path.realpath(name) in map(os.path.realpath, bare.said.files):
        raise MxdcError("cannot-write", f"`{name}` is an input, and would be overwritten", help="choose another name")
    facts = bare.facts
    tolerance_for(facts.dtypes, tolerance)
    _refuse_too_large(bare, facts)
    document, sizes = _document(model.inner, bare, facts)
    trial_models = _trial_models(model.inner, bare, sizes) if verify else []
    _refuse_too_large_to_verify(trial_models, document.weight_bytes)
    contents = document.files(name)
    write_files(contents)

    def described(values: Sequence[Value]) -> dict[str, TensorInfo]:
        return {document.names[value]: TensorInfo(to_optional(value.shape), value.dtype, DENSE) for value in values}

    inputs = described(document.inputs)
    outputs = described(document.outputs)
    files = list(contents)
    names = [value.name for value in document.inputs]
    trials = _trials(trial_models, name, names, seed, tolerance)
    return Export(files, inputs, outputs, OPSET, dict(document.operators.most_common()), document.weight_bytes, trials)
