"""What a model still lacks, and the options that supply it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mxdc.diagnostics import MxdcError, counted, did_you_mean, note, quoted
from mxdc.inference.fitting import Fit, Fitter, shape_option
from mxdc.inference.solving import solve_shapes
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.shapes import Shape, is_known, shape_text
from mxdc.model.facts import seeds_of
from mxdc.model.state import ModelState

_MOST_SEARCHED = 6


class NeededInput(NamedTuple):
    """An input whose shape must be given."""

    name: str
    must_be: str  # as far as that follows from the graph and the weights
    option: str  # such as "--shape data=1,3,224,224"; its sizes fit, but are a guess
    fitting: Shape | None = None


def _description(
    graph: Graph, seeds: Mapping[int, tuple[Shape, str]], node: Node, known: Shape | None, fit: Fit | None
) -> str:
    """Describe what follows from `seeds` alone. `fit` must not rest on a size that was tried for another input."""
    if known is not None:
        sizes = fit and fit.sizes_text()
        return f"{shape_text(known)}; {sizes}" if sizes else shape_text(known)
    if fit and len(fit.shape) == 2 and (not fit.free or len(fit.sizes or ()) == 1):
        width = fit.shape[1]
        if Fitter(graph, seeds, node.entry).fits((1, 2, width)):
            return f"its rank is not known; a last axis of {width:,} fits"
        return f"{width:,} values for each sample" + (" (found by trying)" if fit.free else "")
    return "nothing is known of its shape"


def needed_inputs(model: ModelState, facts: Facts) -> list[NeededInput]:
    """The inputs whose shapes must be given. One whose shape follows from an earlier one's is left out."""
    graph = model.graph
    roles = model.roles
    unknown = [
        node
        for node in graph.variables
        if not is_known(facts.shapes[node.entry]) and roles[node.entry] in ("input", "label")
    ]
    unknown.sort(key=lambda node: roles[node.entry] == "label")
    seeds = seeds_of(model.graph, model.bindings).shapes
    shapes = facts.shapes
    needed = list[NeededInput]()
    given = dict(seeds)
    for node in unknown:
        known = shapes[node.entry]
        if is_known(known) or (roles[node.entry] == "label" and needed):
            continue
        fit = Fitter(graph, seeds, node.entry).complete(known) if len(needed) < _MOST_SEARCHED else None
        must_be = _description(graph, given, node, facts.shapes[node.entry], None if needed else fit)
        if fit is None:
            option = shape_option(node.name, known) if known is not None else shape_option(node.name, ()) + "SIZES"
            needed.append(NeededInput(node.name, must_be, option))
            continue
        needed.append(NeededInput(node.name, must_be, shape_option(node.name, fit.shape), fit.shape))
        seeds[node.entry] = fit.shape, "a trial"
        shapes = solve_shapes(graph, seeds).table
    return needed


def with_fitting_shapes(model: ModelState) -> ModelState:
    """Return the model for a trial run: each input without a shape gets one that fits, if one is found."""
    found = [each for each in needed_inputs(model, model.facts) if each.fitting is not None]
    if found:
        note("trial-shapes", f"trying it with {' '.join(each.option for each in found)}")
    return model.given(shapes={each.name: each.fitting or () for each in found})


def missing_shapes(model: ModelState, facts: Facts, absent: Sequence[Node]) -> MxdcError:
    needed = needed_inputs(model, facts)
    if not needed:
        names = [node.name for node in absent if not is_known(facts.shapes[node.entry])]
        message = f"the shape of {quoted(names)} does not follow from the graph"
        return MxdcError("missing-shape", message, help="give the weights with --params, or each shape with --shape")
    return MxdcError(
        "missing-shape",
        f"running needs a shape or a value for {quoted(each.name for each in needed)}",
        labels=[(each.name, each.must_be) for each in needed],
        help=f"add {' '.join(each.option for each in needed)} for random values, or --input NAME=FILE.npy",
    )


def missing_weights(model: ModelState, lacking: Sequence[Node]) -> MxdcError:
    from mxdc.model.weight_names import mapping_labels, propose_mapping

    names = [node.name for node in lacking]
    message = f"`{model.bindings.weights_source}` lacks {counted(len(names), 'weight')}: {quoted(names)}"
    if mapping := propose_mapping(model):
        notes = ["its names follow another scheme than the graph's; by name, order and shape they match as shown"]
        return MxdcError(
            "missing-weight",
            message,
            labels=mapping_labels(mapping),
            notes=notes,
            help="add --match-weights to apply this",
        )
    unused = set(model.bindings.weights).difference(model.variable_names)
    return MxdcError(
        "missing-weight",
        message,
        help=did_you_mean(names[0], sorted(unused)) or "is this the file that was saved with this graph?",
    )
