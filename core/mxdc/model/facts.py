"""The facts about a model's variables. Options override values, values weights, and weights attributes."""

from __future__ import annotations

from contextlib import suppress

from mxdc.arrays import DENSE, FLOATS
from mxdc.diagnostics import MxdcError, note
from mxdc.inference.solver import Failure
from mxdc.inference.solving import Seeds, solve_dtypes
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import Role, roles_by_place
from mxdc.ir.shapes import merge_shapes, shape_text
from mxdc.model.bindings import Bindings
from mxdc.ops.base.op import role_of_slot
from mxdc.ops.base.placeholders import Unknown


def seeds_of(graph: Graph, bindings: Bindings) -> Seeds:
    seeds = Seeds(graph)
    doubles: list[Node] = []
    for node in graph.variables:
        entry = node.entry
        name = node.name
        if name in bindings.default_shapes:
            seeds.shapes[entry] = bindings.default_shapes[name]
        stored = bindings.value_of(name)
        if stored is not None:
            declared_stype = seeds.stypes.get(entry)
            seeds.add(entry, stored.loaded_spec, stored.source)
            if name not in bindings.inputs:
                seeds.weights.add(entry)
            if declared_stype and stored.spec.stype == DENSE:  # a dense value for a sparse variable is converted
                seeds.stypes[entry] = declared_stype
            if stored.spec.dtype == "float64" and name in bindings.inputs and name not in bindings.dtypes:
                doubles.append(node)
        if name in bindings.shapes:
            shape, source = bindings.shapes[name]
            if stored is None:
                seeds.shapes[entry] = shape, source
            elif merge_shapes(shape, stored.spec.shape) is None:
                raise MxdcError(
                    "shape-conflict",
                    f"`{name}` is given two shapes",
                    labels=[
                        (shape_text(shape), f"from {source}"),
                        (shape_text(stored.spec.shape), f"from {stored.source}"),
                    ],
                    help="leave --shape out: a value brings its own",
                )
        if name in bindings.dtypes:
            seeds.dtypes[entry] = bindings.dtypes[name], "--dtype"
        if name in bindings.stypes:
            seeds.stypes[entry] = bindings.stypes[name], "--stype"
        if seeds.dtypes.get(entry, ("",))[0] == "bfloat16":
            seeds.dtypes[entry] = "float32", seeds.dtypes[entry][1]
    if doubles:
        _narrow_doubles(graph, seeds, doubles)
    return seeds


def _narrow_doubles(graph: Graph, seeds: Seeds, doubles: list[Node]) -> None:
    """numpy makes float64 unless told otherwise, so such a value takes the dtype that the weights call for."""
    with suppress(Failure):
        solve_dtypes(graph, seeds.dtypes)
        return  # the graph takes them as they are
    entries = {node.entry for node in doubles}
    others = {entry: seed for entry, seed in seeds.dtypes.items() if entry not in entries}
    with suppress(Failure):  # the full inference reports it
        implied = solve_dtypes(graph, others).table if others else None
        if implied:
            for node in doubles:
                dtype = implied[node.entry]
                if dtype and dtype in FLOATS and dtype != "float64":
                    seeds.dtypes[node.entry] = dtype, "the weights"
                    note("cast", f"`{node.name}` is given as float64 and is cast to {dtype}, like the weights")


def variable_roles(graph: Graph, bindings: Bindings) -> dict[int, Role]:
    """Return the roles by variable entry. What the weights file holds, or Gluon marked as a parameter, is a weight."""
    roles = roles_by_place(graph)
    for node in graph.variables:
        if roles[node.entry] == "input" and (node.name in bindings.weights or "__wd_mult__" in node.op.text):
            roles[node.entry] = "weight"
    # An unknown operator says nothing of its inputs, but MXNet names a variable after its slot: `conv0_weight`.
    unknown_nodes = [node for node in graph.nodes if isinstance(node.op, Unknown)]
    for node in unknown_nodes:
        for entry in node.inputs:
            if roles.get(entry) == "input":
                slot = graph.entry_name(entry).rpartition("_")[2]
                roles[entry] = role_of_slot(slot)
    return roles
