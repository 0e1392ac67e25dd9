"""Comparing gradients: the model to take them from, their distances, and the layer to blame."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf

from mxdc.arrays import FLOATS, Array, to_dense, to_dtype
from mxdc.compare.distance import norm, relative_difference
from mxdc.compare.result import Difference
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
from mxdc.runs.as_planned import trial_inputs

# A gradient that is zero in theory, such as that of a bias before BatchNorm, is rounding noise of the largest.
_NOISE_SHARE = 1e-5


def noise_floor(gradients: Iterable[Array]) -> float:
    """Return the norm against which a smaller gradient is measured."""
    return _NOISE_SHARE * max((size for size in map(norm, gradients) if size < inf), default=0.0)


def gradient_distances(got: Mapping[str, Array], want: Mapping[str, Array]) -> dict[str, float]:
    """Return the distance of each gradient in `want`. It is infinite for one that `got` lacks."""
    floor = noise_floor(want.values())
    return {name: relative_difference(got[name], value, floor) if name in got else inf for name, value in want.items()}


def without_randomness(graph: Graph) -> Graph:
    """The two sides draw different random numbers, so neither draws any."""

    def deterministic(node: Node) -> Op:
        op = node.op
        if isinstance(op, Dropout | RNN):
            return op.with_text({"p": "0"})
        if isinstance(op, LeakyReLU) and op.random:
            return op.with_text({"act_type": "leaky", "slope": repr((op.lower_bound + op.upper_bound) / 2)})
        if op.subgraphs:
            inner = tuple(map(without_randomness, op.subgraphs))
            return type(op)(op.text, len(node.inputs), op.dialect, op.spelling, inner)
        return op

    return map_ops(graph, deterministic)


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


def in_float64_with_values(model: ModelState, seed: int) -> tuple[ModelState, dict[str, Array]]:
    """Return the model in float64 with a value for each input, and those values."""
    inputs = trial_inputs(model, seed)
    values = {name: stored.load() for name, stored in model.bindings.weights.items()} | inputs
    wide = {}
    for node in model.graph.variables:
        dtype = model.facts.dtypes[node.entry]
        if node.name not in values:  # only its shape is read
            values[node.name] = np.zeros(model.facts.shapes[node.entry] or (), dtype)
        value = to_dtype(to_dense(values[node.name]), dtype)
        wide[node.name] = to_dtype(value, "float64") if dtype in FLOATS else value
    graph = _with_wide_pixels(without_randomness(in_float64(model.graph, model.facts)), model.facts)
    return ModelState(graph, Bindings()).given(wide), wide


def _reader_of(graph: Graph, name: str) -> Node:
    readers = [reader for node in graph.variables if node.name == name for reader in graph.readers[node.entry]]
    variable = next(node for node in graph.variables if node.name == name)
    return max(readers, key=lambda node: node.index, default=variable)


def last_differing_layer(graph: Graph, differing: Mapping[str, float]) -> Difference:
    """A wrong gradient spoils all before it, so the last layer is where to look. `differing` is by variable name."""
    name = max(differing, key=lambda name: _reader_of(graph, name).index)
    layer = _reader_of(graph, name)
    size = differing[name]
    if size == inf:
        return Difference(
            "gradient", layer.name, f"the gradient of `{name}` is missing or not finite", layer.op.spelling
        )
    detail = f"the gradient of `{name}` differs by {size:.2g} of its size"
    return Difference("gradient", layer.name, detail, layer.op.spelling, size)
