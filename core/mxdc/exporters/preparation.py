"""Prepares a model for export to either target, and refuses one that lacks something."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mxdc.compare.dynamic_sizes import DynamicSizes
from mxdc.diagnostics import MxdcError, counted, note, quoted, warn
from mxdc.exporters.conversion import Conversion, Refused, operator_label
from mxdc.exporters.prediction_hint import advise_on_labels
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import roles_by_place
from mxdc.ir.shapes import UNKNOWN, is_known
from mxdc.model.missing import missing_weights, needed_inputs
from mxdc.model.state import ModelState
from mxdc.runs.frozen import warn_of_frozen
from mxdc.runs.spelled_batch import find_spelled_batch, open_batches
from mxdc.runtime.refusals import refuse_beyond_memory


class Prepared(NamedTuple):
    shapes_only: ModelState  # the model with shapes and dtypes in place of its given inputs
    inputs: list[Node]  # the variables that the export takes as inputs
    sizes: DynamicSizes


def with_batch_freed(model: ModelState) -> ModelState:
    """If the user left the batch dynamic and reshapes spell it out, free it where that is proven right."""
    shapes = open_batches(model)
    spelled = find_spelled_batch(model, shapes, must_be_fixed=True) if shapes else None
    if spelled and not spelled.freed and all(shape[0] is UNKNOWN for shape in shapes.values()):
        note(
            "fixed-batch",
            f"the batch size of {spelled.size:,} cannot be made free: {spelled.obstacle}",
            help=f"give {spelled.size} in place of the ?, or export an earlier part with --output NODE",
        )
    return spelled.freed if spelled and spelled.freed else model


def prepare(model: ModelState, nodes: Sequence[Node], conversion: type[Conversion[Any]]) -> Prepared:
    """Check that the model has all that an export needs. `nodes` are those that the target will read."""
    shapes_only = _without_values(model, nodes)
    inputs = [node for node in nodes if node.is_variable and node.name not in shapes_only.bindings.weights]
    if any(shapes_only.facts.shapes[node.entry] is None for node in inputs):
        _refuse_unconvertible(model.graph, nodes, conversion)  # an unknown operator is the likelier cause
    _check_inputs(model, shapes_only, inputs, conversion.receiver)
    _refuse_too_large(shapes_only)
    warn_of_frozen(shapes_only, conversion.modes, with_values=True)
    sizes = DynamicSizes(model.graph, shapes_only.facts, inputs)
    _warn_of_fixed_sizes(shapes_only, inputs, sizes)
    return Prepared(shapes_only, inputs, sizes)


def _refuse_unconvertible(graph: Graph, nodes: Sequence[Node], conversion: type[Conversion[Any]]) -> None:
    refused: Refused = {}
    for outer in nodes:
        inside = [(f"{outer.name}/{path}", node) for inner in outer.op.subgraphs for path, node in inner.walk()]
        for path, node in [(outer.name, outer), *inside]:
            if node.inputs and (why := conversion.obstacle(node.op)):
                refused.setdefault((operator_label(node.op), why), []).append(path)
    conversion.report(graph, refused)


def _warn_of_fixed_sizes(model: ModelState, inputs: Sequence[Node], sizes: DynamicSizes) -> None:
    """Name each size that the user left dynamic, but that cannot vary."""
    for node in inputs:
        asked, _ = model.bindings.shapes.get(node.name, ((), ""))
        for axis in [axis for axis, size in enumerate(asked) if size is UNKNOWN]:
            size = (model.facts.shapes[node.entry] or ())[axis]
            if size is not UNKNOWN:
                finding = f"the graph, its weights or another input fix it at {size}"
            elif not sizes.can_vary((node.entry, axis)):
                finding = "at most one of the sizes tried fits the graph, so it is probably fixed"
            else:
                continue
            warn("fixed-size", f"axis {axis} of `{node.name}` was left dynamic, but {finding}")


def _without_values(model: ModelState, needed_nodes: Iterable[Node]) -> ModelState:
    """Replace the given values by their shapes and dtypes, so that --shape can leave a size dynamic."""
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


def _check_inputs(model: ModelState, shapes_only: ModelState, inputs: Sequence[Node], target: str) -> None:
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
    if unshaped := [
        node.name
        for node in absent
        if node.name not in shapes_only.bindings.shapes and not is_known(facts.shapes[node.entry])
    ]:
        note("dynamic", f"the unknown sizes of {quoted(unshaped)} stay dynamic", help="--shape NAME=SIZES fixes them")
    advise_on_labels(shapes_only, inputs, target)
    if weights := sum(roles[node.entry] in ("weight", "aux") for node in absent):
        message = f"{counted(weights, 'weight')} without a value will be among the inputs of {target}"
        warn("no-weights", message, help="give the weights with --params")


def _refuse_too_large(shapes_only: ModelState) -> None:
    """This runs before any weight is read. Each weight is held once, and again if it changes its layout or dtype."""
    weights = [node for node in shapes_only.graph.variables if node.name in shapes_only.bindings.weights]
    sizes = [shapes_only.facts.dense_bytes(node.entry) or 0 for node in weights]
    refuse_beyond_memory("exporting", sum(sizes) + max(sizes, default=0), "export a part with --output NODE")
