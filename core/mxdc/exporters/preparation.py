"""Preparing a model for export, and refusing one that lacks something, whatever the target is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from mxdc.diagnostics import MxdcError, counted, note, quoted, warn
from mxdc.exporters.prediction_hint import advise_on_labels
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import is_known
from mxdc.model.missing import missing_weights, needed_inputs
from mxdc.model.state import ModelState
from mxdc.ops.base.op import Op
from mxdc.ops.base.placeholders import Unknown
from mxdc.runtime.refusals import refuse_beyond_memory

Refused: TypeAlias = dict[tuple[str, str], list[str]]  # by operator and reason, the paths of the nodes
_ADVICE = "--output NODE exports the part before them; `mxdc ops` shows which operators export"


def operator_label(op: Op) -> str:
    return op.label if isinstance(op, Unknown) else op.spelling


def report_refused(graph: Graph, refused: Refused, target: str, advice: str = _ADVICE) -> None:
    if refused:
        raise MxdcError(
            "cannot-export",
            f"{counted(sum(map(len, refused.values())), 'node')} cannot be exported to {target}",
            place=graph.source,
            labels=[(name, f"{why} ({quoted(paths, 2)})") for (name, why), paths in refused.items()],
            help=advice,
        )


def without_values(model: ModelState, needed_nodes: Iterable[Node]) -> ModelState:
    """With the shapes and dtypes of the given values in their place, so that --shape can leave a size dynamic.

    `needed_nodes` are those that the target reads.
    """
    bindings = model.bindings
    if not bindings.inputs:
        return model
    needed = {node.name for node in needed_nodes}  # a label must not fix the batch size
    given = [node for node in model.graph.variables if node.name in bindings.inputs]
    shapes = {name: (stored.spec.shape, stored.source) for name, stored in bindings.inputs.items() if name in needed}
    shapes_only = bindings._replace(
        inputs={},
        weights={name: stored for name, stored in bindings.weights.items() if name not in bindings.inputs},
        shapes={**shapes, **bindings.shapes},
        dtypes={**bindings.dtypes, **{node.name: model.facts.dtypes[node.entry] for node in given}},
        stypes={**bindings.stypes, **{node.name: model.facts.stypes[node.entry] for node in given}},
    )
    return model.with_bindings(shapes_only)


def check_inputs(model: ModelState, shapes_only: ModelState, inputs: Sequence[Node], target: str) -> None:
    """`shapes_only` is the model `without_values`, and `target` names what is written, as in "the ONNX file"."""
    facts = shapes_only.facts
    absent = [node for node in inputs if node.name not in model.bindings.inputs]
    places = roles_by_place(model.graph)
    roles = model.roles
    lacking = [node for node in absent if places[node.entry] in ("weight", "aux")]
    if lacking and model.bindings.weights_source is not None:
        raise missing_weights(model, lacking)
    if unranked := [node.name for node in inputs if facts.shapes[node.entry] is None]:
        needed = needed_inputs(shapes_only, facts)
        options = " ".join(each.option for each in needed) or f"--shape {unranked[0]}=SIZES"
        raise MxdcError(
            "missing-shape",
            f"exporting needs a shape for {quoted([each.name for each in needed] or unranked)}",
            labels=[(each.name, each.must_be) for each in needed],
            help=f"add {options}; a size given as ? stays dynamic",
        )
    if unsaid := [
        node.name
        for node in absent
        if node.name not in shapes_only.bindings.shapes and not is_known(facts.shapes[node.entry])
    ]:
        note("dynamic", f"the unknown sizes of {quoted(unsaid)} stay dynamic", help="--shape NAME=SIZES fixes them")
    advise_on_labels(shapes_only, inputs, target)
    if weights := sum(roles[node.entry] in ("weight", "aux") for node in absent):
        message = f"{counted(weights, 'weight')} without a value will be among the inputs of {target}"
        warn("no-weights", message, help="give the weights with --params")


def refuse_too_large_to_export(shapes_only: ModelState) -> None:
    """Before any weight is read. Each is held once, and again if it changes its layout or dtype."""
    weights = [node for node in shapes_only.graph.variables if node.name in shapes_only.bindings.weights]
    sizes = [shapes_only.facts.dense_bytes(node.entry) or 0 for node in weights]
    refuse_beyond_memory("exporting", sum(sizes) + max(sizes, default=0), "export a part with --output NODE")
