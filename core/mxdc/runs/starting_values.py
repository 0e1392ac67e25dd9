"""The values that a run starts from: those given, the weights, and seeded random ones for the rest."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from mxdc.arrays import CSR, DENSE, FLOATS, Array, Csr, RowSparse, Spec, to_dtype, to_stype
from mxdc.diagnostics import MxdcError, counted, did_you_mean, note, quoted
from mxdc.formats.stored import Stored, cast_checked
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ir.roles import Role, roles_by_place
from mxdc.ir.shapes import is_known, shape_text
from mxdc.lazy import np
from mxdc.model.missing import missing_shapes, missing_weights
from mxdc.model.names import distinct
from mxdc.model.state import ModelState
from mxdc.ops.base.holds_graphs import HoldsGraphs
from mxdc.ops.base.op import Domain, Op
from mxdc.planning.plan import ADD, NULL, Plan

_INTERVALS = {"positive": (0.5, 1.5), "unit": (-0.9, 0.9), "above-one": (1.1, 2.5)}


def variable_values(model: ModelState, facts: Facts, needed: Sequence[Node], seed: int = 0) -> dict[int, Array]:
    """Return a value for each entry in `needed`, and a `Spec` for each other variable whose shape is known."""
    graph = model.graph
    absent = [
        node for node in needed if node.name not in model.bindings.inputs and node.name not in model.bindings.weights
    ]
    if model.bindings.weights_source is not None:
        places = roles_by_place(graph) if absent else {}
        if lacking := [node for node in absent if places[node.entry] in ("weight", "aux")]:
            raise missing_weights(model, lacking)
    if any(not is_known(facts.shapes[node.entry]) for node in absent):
        raise missing_shapes(model, facts, absent)

    values: dict[int, Array] = {node.entry: spec for node in graph.variables if (spec := facts.spec(node.entry))}
    for node in needed:
        if stored := model.bindings.inputs.get(node.name) or model.bindings.weights.get(node.name):
            value = cast_checked(stored.load(), facts.dtypes[node.entry], f"the value of `{node.name}`")
            values[node.entry] = to_stype(value, facts.stypes[node.entry])
    if absent:
        roles = model.roles
        domains = value_domains(graph, facts)
        for node in absent:
            values[node.entry] = random_value(
                node.name, values[node.entry], roles[node.entry], domains.get(node.entry), seed
            )
        inputs = [node.name for node in absent if roles[node.entry] in ("input", "label")]
        weights = len(absent) - len(inputs)
        parts = [quoted(inputs)] if inputs else []
        if weights:
            parts.append(counted(weights, "weight"))
        note("random-values", f"random values (seed {seed}) for {', and for '.join(parts)}")
    return values


def _own_domains(node: Node, facts: Facts) -> Mapping[int, Domain]:
    """Return the domain of each input of `node`, including what the operators in its subgraphs accept."""
    if isinstance(node.op, HoldsGraphs):
        return {
            source: inner[variable.entry]
            for (_, graph, known), sources in zip(inner_facts(node, facts), node.op.wiring, strict=True)
            for inner in [value_domains(graph, known)]
            for variable, source in zip(graph.arguments, sources, strict=True)
            if variable.entry in inner
        }
    if type(node.op).domains is Op.domains:
        return {}
    shapes = [shape for entry in node.inputs if is_known(shape := facts.shapes[entry])]
    return node.op.domains(shapes) if len(shapes) == len(node.inputs) else {}


def _keeps_positive(op: Op) -> bool:
    """Whether it adds, multiplies or divides by a number that is not negative."""
    from mxdc.ops.common import elementwise
    from mxdc.ops.math.scalar import Scalar

    functions = (elementwise.ADD, elementwise.MULTIPLY, elementwise.DIVIDE)
    return isinstance(op, Scalar) and op.function in functions and not op.flipped and op.scalar >= 0


def value_domains(graph: Graph, facts: Facts) -> dict[int, Domain]:
    """Return by entry the domain that its readers accept, looking through operators that only rearrange."""
    domains: dict[int, Domain] = {}

    def restrict(entry: int, domain: Domain) -> None:
        old = domains.get(entry)
        if isinstance(old, range) and isinstance(domain, range):
            domain = range(max(old.start, domain.start), min(old.stop, domain.stop)) or old
        domains[entry] = old if old is not None and domain == "positive" else domain

    for node in reversed(graph.nodes):
        own = _own_domains(node, facts)
        passed = [domains[entry] for entry in node.outputs if entry in domains] if node.op.rearranges else []
        if domains.get(node.entry) == "positive" and _keeps_positive(node.op):
            passed = ["positive"]
        for index, entry in enumerate(node.inputs):
            accepted = [own[index]] if index in own else passed
            for domain in accepted:
                restrict(entry, domain)
    return domains


def random_value(name: str, spec: Spec, role: Role, domain: Domain | None, seed: int) -> Array:
    """Draw a value that is seeded by the variable's name, so that two graphs with that variable get the same one."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])

    def draw(shape: tuple[int, ...]) -> Array:
        if isinstance(domain, range):
            return rng.integers(domain.start, max(domain.stop, domain.start + 1), shape)
        if spec.dtype not in FLOATS:
            return rng.integers(domain == "positive", {"bool": 2, "uint8": 256}.get(spec.dtype, 10), shape)
        if domain in _INTERVALS or (role == "weight" and name.endswith("gamma")):
            return rng.uniform(*_INTERVALS.get(domain or "", _INTERVALS["positive"]), shape)
        values = rng.standard_normal(shape, np.float32)
        if domain == "rising" and shape:
            return np.sort(values)
        if domain == "positive-definite" and len(shape) > 1 and shape[-1] == shape[-2]:
            return values @ values.swapaxes(-1, -2) / max(shape[-1], 1) + np.eye(shape[-1])
        if role in ("weight", "aux"):  # scaled so that activations keep their size through many layers
            values *= np.float32(max(prod(spec.shape[1:]), 1) ** -0.5 if spec.ndim > 1 else 0.05)
        return values

    if spec.stype == DENSE:
        return to_dtype(draw(spec.shape), spec.dtype)
    if spec.stype == CSR:  # a few values to a row, evenly spread
        rows, width = spec.shape
        per_row = min(width, max(1, min(width // 10, 20)))
        columns = np.arange(per_row) * (width // max(per_row, 1)) + rng.integers(
            0, max(width // max(per_row, 1), 1), (rows, per_row)
        )
        return Csr(
            to_dtype(draw((rows * per_row,)), spec.dtype), columns.ravel(), np.arange(rows + 1) * per_row, spec.shape
        )
    kept = np.arange(0, spec.shape[0], 1 if role == "weight" else 2)
    return RowSparse(to_dtype(draw((len(kept), *spec.shape[1:])), spec.dtype), kept, spec.shape)


def head_values(plan: Plan, head_grads: Sequence[Any] | None) -> list[Array] | None:
    if head_grads is None:
        return None
    if len(head_grads) != len(plan.graph.heads):
        given = counted(len(head_grads), "head gradient")
        heads = counted(len(plan.graph.heads), "output")
        raise MxdcError("head-gradient", f"{given} given, but the graph has {heads}")
    return [Stored.of(value, "a head gradient").load() for value in head_grads]


def _requested(plan: Plan) -> dict[str, Any]:
    gradients = [gradient for gradient in plan.gradients if gradient.req != NULL]
    return dict(zip(distinct(gradient.variable.name for gradient in gradients), gradients, strict=True))


def initial_values(plan: Plan, initial_grads: Mapping[str, Any] | None) -> dict[int, Array]:
    """Copies of the arrays that req add adds to, by variable entry."""
    requested = _requested(plan) if initial_grads else {}
    into = {}
    for name, given in (initial_grads or {}).items():
        if name not in requested and all(node.name != name for node in plan.source.variables):
            message = f"an initial gradient is given for `{name}`, but the graph has no such variable"
            raise MxdcError("unknown-name", message, help=did_you_mean(name, requested))
        if name in requested and (gradient := requested[name]).req == ADD:
            entry = gradient.variable.entry
            value = Stored.of(given, f"the initial gradient of `{name}`").load()
            if value.shape != plan.facts.shapes[entry]:
                shapes = f"{shape_text(value.shape)}, but `{name}` has {shape_text(plan.facts.shapes[entry])}"
                raise MxdcError("shape-conflict", f"the initial gradient of `{name}` has the shape {shapes}")
            value = to_stype(
                cast_checked(value, plan.facts.dtypes[entry], f"the initial gradient of `{name}`"), gradient.stype
            )
            into[entry] = value.copy() if gradient.stype == DENSE else value
    return into


def named_gradients(plan: Plan, by_entry: Mapping[int, Array]) -> dict[str, Array]:
    return {name: by_entry[gradient.variable.entry] for name, gradient in _requested(plan).items()}
