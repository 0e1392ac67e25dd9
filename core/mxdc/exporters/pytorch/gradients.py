"""Every parameter's gradient in the module against ours, in float64."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import TYPE_CHECKING

from mxdc.arrays import FLOATS, Array, to_dense, to_dtype
from mxdc.compare.distance import FLOAT_TOLERANCES, distance, norm, relative_difference
from mxdc.compare.result import UNINFORMATIVE, Difference
from mxdc.exporters.pytorch.members import WeightSlice
from mxdc.exporters.pytorch.result import GradientTrial
from mxdc.ir.builder import Rewriter, map_ops
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph, Node
from mxdc.lazy import np
from mxdc.model.bindings import Bindings
from mxdc.model.state import ModelState
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.nn.dropout import Dropout
from mxdc.ops.nn.leaky_relu import LeakyReLU
from mxdc.ops.nn.recurrent import RNN
from mxdc.ops.vision.images import ToTensor
from mxdc.passes.widen import in_float64
from mxdc.runs.as_planned import run_as_planned, starting_values, trial_inputs
from mxdc.runs.planning import plan_backward

if TYPE_CHECKING:
    from mxdc.exporters.pytorch.running import TorchCopy

_TOLERANCE = FLOAT_TOLERANCES["float64"]
# A gradient that is zero on paper, such as that of a bias before BatchNorm, is rounding noise of the largest one.
_NOISE = 1e-11


def _without_chance(graph: Graph) -> Graph:
    """The two sides draw different random numbers, so neither draws any."""

    def steady(node: Node) -> Op:
        op = node.op
        if isinstance(op, Dropout | RNN):
            return op.with_text({"p": "0"})
        if isinstance(op, LeakyReLU) and op.random:
            return op.with_text({"act_type": "leaky", "slope": repr((op.lower_bound + op.upper_bound) / 2)})
        if op.subgraphs:
            inner = tuple(map(_without_chance, op.subgraphs))
            return type(op)(op.text, len(node.inputs), op.dialect, op.spelling, inner)
        return op

    return map_ops(graph, steady)


def _with_wide_pixels(graph: Graph, facts: Facts) -> Graph:
    """`_image_to_tensor` always gives float32, so its steps are spelled out."""
    new = Rewriter(graph)
    for node in graph.nodes:
        if not isinstance(node.op, ToTensor):
            new.copy(node)
            continue
        axes = (2, 0, 1) if len(facts.shapes[node.entry] or ()) == 3 else (0, 3, 1, 2)
        entry = new[node.inputs[0]]
        for op in (make("Cast", dtype="float64"), make("transpose", axes=axes), make("_div_scalar", scalar=255)):
            entry = new.add(op, node.name, [entry]).entry
        new.replace(node.entry, entry)
    return new.result()


def _widened(model: ModelState, seed: int) -> tuple[ModelState, dict[str, Array]]:
    """The model in float64 with a value for each input, and those values."""
    inputs = trial_inputs(model, seed)
    values = {name: stored.load() for name, stored in model.bindings.weights.items()} | inputs
    wide = {}
    for node in model.graph.variables:
        dtype = model.facts.dtypes[node.entry]
        if node.name not in values:  # only its shape is read
            values[node.name] = np.zeros(model.facts.shapes[node.entry] or (), dtype)
        value = to_dtype(to_dense(values[node.name]), dtype)
        wide[node.name] = to_dtype(value, "float64") if dtype in FLOATS else value
    graph = _with_wide_pixels(_without_chance(in_float64(model.graph, model.facts)), model.facts)
    return ModelState(graph, Bindings()).given(wide), wide


def _reader_of(graph: Graph, name: str) -> Node:
    readers = [reader for node in graph.variables if node.name == name for reader in graph.readers[node.entry]]
    variable = next(node for node in graph.variables if node.name == name)
    return max(readers, key=lambda node: node.index, default=variable)


def _nearest_the_outputs(graph: Graph, differing: Mapping[str, float]) -> Difference:
    """A wrong gradient spoils all before it, so the last layer is where to look."""
    name = max(differing, key=lambda name: _reader_of(graph, name).index)
    layer = _reader_of(graph, name)
    size = differing[name]
    if size == inf:
        return Difference(
            "gradient", layer.name, f"the gradient of `{name}` is missing or not finite", layer.op.spelling
        )
    detail = f"the gradient of `{name}` differs by {size:.2g} of its size"
    return Difference("gradient", layer.name, detail, layer.op.spelling, size)


def try_gradients(
    model: ModelState, exported: TorchCopy, weight_slices: Mapping[str, WeightSlice], seed: int, training: bool
) -> GradientTrial:
    """`weight_slices` are the parameters that should train, by key."""
    wide, values = _widened(model, seed)
    graph = wide.graph
    names = {weight_slice.weight.name for weight_slice in weight_slices.values()}
    reqs = [("*", "null"), *((name, "write") for name in sorted(names))]
    plan = plan_backward(wide, train=training, grad_req=reqs).plan
    starts = starting_values(wide, plan, seed)
    rng = np.random.default_rng(seed)
    facts = wide.facts
    head_grads = [rng.standard_normal(facts.shapes[head] or ()).astype(facts.dtypes[head]) for head in graph.heads]
    outputs, by_entry = run_as_planned(plan, starts, seed, head_grads)
    by_name: dict[str, Array] = {}
    for node in graph.variables:
        if node.entry in by_entry:
            by_name[node.name] = by_name.get(node.name, 0) + to_dense(by_entry[node.entry])
    ours = {
        key: weight_slice.taken_from(by_name[weight_slice.weight.name]) for key, weight_slice in weight_slices.items()
    }
    their_outputs, theirs = exported.backward(values, head_grads, training)

    sizes = [size for size in map(norm, ours.values()) if size < inf]
    noise = _NOISE * max(sizes, default=0)
    nonzero = sum(size > noise for size in sizes)
    distances: dict[str, float] = {}
    for key, gradient in ours.items():
        found = theirs.get(key)
        found = np.zeros_like(gradient) if found is None else found
        size = relative_difference(found, gradient, noise / _TOLERANCE) if key in theirs else inf
        name = weight_slices[key].weight.name
        distances[name] = max(size, distances.get(name, 0))
    output_distances = dict(zip(graph.heads, map(distance, outputs, their_outputs), strict=True))

    first = None
    if differing := {name: size for name, size in distances.items() if size > _TOLERANCE}:
        first = _nearest_the_outputs(graph, differing)
    elif heads := [graph.producers[head] for head, size in output_distances.items() if size > _TOLERANCE]:
        first = Difference("value", heads[0].name, "its values differ in float64", heads[0].op.spelling)
    elif not nonzero:
        detail = "every gradient is zero or not finite, so their agreement proves nothing"
        first = Difference(UNINFORMATIVE, graph.producers[graph.heads[0]].name, detail)
    return GradientTrial(
        training, len(weight_slices), nonzero, max(*distances.values(), *output_distances.values(), 0), first
    )
