"""The edits that `save` makes to a checkpoint, each compared with the original."""

from __future__ import annotations

from mxdc.arrays import DENSE, FLOATS
from mxdc.compare.rewrites import compare_rewrite
from mxdc.compare.tolerances import FLOAT_TOLERANCES, is_quantized
from mxdc.diagnostics import MxdcError, listening, note, quoted
from mxdc.model.conversions import with_dense_variables, with_float_type
from mxdc.model.missing import with_fitting_shapes
from mxdc.model.state import ModelState
from mxdc.runs.as_planned import trial_inputs
from mxdc.runs.spelled_batch import at_batch_size, find_spelled_batch, open_batches
from mxdc.runs.starting_values import value_domains

_SEED = 0


def with_edits(model: ModelState) -> ModelState:
    """Make the checkpoint what the user said of it: a batch size unknown, a float type, or variables dense."""
    bindings = model.bindings
    float_types = set(bindings.dtypes.values()) & FLOATS
    dense = [name for name, stype in bindings.stypes.items() if stype == DENSE]
    batches = open_batches(model)
    if len(float_types) > 1:
        raise MxdcError(
            "usage", f"a checkpoint is saved in one float type, but --dtype gives {quoted(sorted(float_types))}"
        )
    if not (float_types or dense or batches):
        return model
    dtypes = {name: dtype for name, dtype in bindings.dtypes.items() if dtype not in FLOATS}
    stypes = {name: stype for name, stype in bindings.stypes.items() if stype != DENSE}
    model = model.with_bindings(bindings._replace(dtypes=dtypes, stypes=stypes))

    spelled = find_spelled_batch(model, batches, must_be_fixed=False) if batches else None
    if spelled and not spelled.freed:
        message = f"the batch size of {spelled.size:,} cannot be made free: {spelled.obstacle}"
        raise MxdcError("fixed-batch", message, help="if that node is not needed, cut before it with --output NODE")
    if batches and not spelled:
        note("free-batch", "no reshape was found to spell out the batch size")
    if not (float_types or dense or spelled):
        return model
    if bindings.inputs.keys().isdisjoint(batches):
        model = at_batch_size(model, batches, spelled.size if spelled else 2)
    model = with_fitting_shapes(model)
    with listening(lambda _: None):
        original = model.given(trial_inputs(model, _SEED))

    edited = original.with_graph(spelled.freed.graph) if spelled and spelled.freed else original
    if dense:
        edited = with_dense_variables(edited, dense)
    for dtype in float_types:
        if is_quantized(model.graph):
            raise MxdcError(
                "usage", "this checkpoint is in int8", help="run `mxdc optimize --backend dequantize` first"
            )
        edited = with_float_type(edited, dtype, _index_entries(edited))
    precisions = {*original.facts.dtypes, *float_types} & FLOAT_TOLERANCES.keys()
    tolerance = max(map(FLOAT_TOLERANCES.__getitem__, precisions)) if float_types else None
    distance, differs = compare_rewrite(original, edited, "the edits", _SEED, tolerance)
    if differs:
        message = (
            f"the edited checkpoint gives other outputs than the original, at a relative distance of {distance:.2g}"
        )
        raise MxdcError("differs", message, help="random inputs may be to blame: give real ones with --input NAME=FILE")
    if distance is not None:
        note("compared", f"on one trial input, the outputs agree with the original's to {distance:.2g}")
    return edited.with_bindings(edited.bindings._replace(inputs=bindings.inputs, shapes=bindings.shapes))


def _index_entries(model: ModelState) -> set[int]:
    """Return the floats that are read as indices. A loss head's label is not one, as MXNet gives it the data's type."""
    domains = value_domains(model.graph, model.facts)
    labels = {entry for entry, role in model.roles.items() if role == "label"}
    return {entry for entry, domain in domains.items() if isinstance(domain, range)} - labels
