"""What an operator's box says of it."""

from __future__ import annotations

from collections.abc import Sequence

from mxdc.arrays import DENSE
from mxdc.inference.fallbacks import fallback_text
from mxdc.ir.graph import Node
from mxdc.ir.name_blocks import shared_prefix, without_prefix
from mxdc.ops.base.op import Op
from mxdc.ops.nn.pooling import Pooling
from mxdc.render.picture.parts import Box, Level
from mxdc.render.picture.weights import nodes_behind
from mxdc.render.words import compact_shape

# Operators of one family share a colour. By the module of their class, under `mxdc.ops`.
_FAMILIES = {
    "nn.convolution": "layer", "nn.dense": "layer", "nn.embedding": "layer", "nn.recurrent": "layer",
    "nn.attention": "layer", "math.matmul": "layer", "graphs.fused": "layer", "graphs.onednn": "layer",
    "nn.normalization": "norm", "nn.local_norms": "norm", "nn.dropout": "norm",
    "nn.activation": "activation", "nn.leaky_relu": "activation",
    "nn.pooling": "pooling", "vision.resize": "pooling", "vision.regions": "pooling",
    "nn.loss": "loss", "nn.sequence_losses": "loss", "nn.softmax": "loss", "nn.masked_softmax": "loss",
}  # fmt: skip
_TELLING_ATTRIBUTES = ("act_type", "pool_type", "mode", "kernel", "stride", "scalar", "axis")
_MOST_WEIGHTS = 3


def family(op: Op) -> str:
    module = type(op).__module__.removeprefix("mxdc.ops.")
    return _FAMILIES.get(module, "shape" if op.rearranges or op.view else "plain")


def settings(op: Op) -> str:
    """The few attributes that tell this layer from others of its kind, as far as the file sets them."""
    declared = op.attributes()
    words = [_setting(op, key, getattr(op, key)) for key in _TELLING_ATTRIBUTES if key in op.text and key in declared]
    return ", ".join(filter(None, words))


def _setting(op: Op, key: str, value: object) -> str:
    if key == "kernel" and isinstance(op, Pooling) and op.global_pool:
        return "global"
    if value in (None, (), "training") or (key == "axis" and family(op) == "norm"):
        return ""
    if not isinstance(value, tuple):
        return f"{key} {value:g}" if isinstance(value, int | float) else str(value)
    if key == "axis":
        return f"axis {', '.join(map(str, value))}"
    return "" if key == "stride" and set(value) == {1} else f"{key} {compact_shape(value)}"


def weight_lines(level: Level, node: Node, folded_slots: Sequence[int]) -> list[str]:
    """Label a plain weight by its slot on the layer, and a prepared one by its own name."""
    direct = []
    prepared: dict[Node, None] = {}
    roles = node.op.roles()
    for slot in folded_slots:
        entry = node.inputs[slot]
        if not level.graph.producers[entry].is_variable:
            prepared |= dict.fromkeys(each for each in nodes_behind(level.graph, entry) if each.is_variable)
        elif roles[slot] != "aux":
            name = level.graph.entry_name(entry) if node.op.subgraphs else node.op.inputs[slot]
            direct.append(_sized(level, name, entry))
    lines = [_listed(direct)] if direct else []
    if prepared:
        shared = shared_prefix([each.name for each in prepared])
        names = [_sized(level, without_prefix(each.name, shared), each.entry) for each in prepared]
        lines.append(f"prepared from {shared}*: {_listed(names)}" if shared else f"prepared from {_listed(names)}")
    return lines


def _sized(level: Level, name: str, entry: int) -> str:
    stype = level.facts.stypes[entry]
    text = f"{name} {compact_shape(level.facts.shapes[entry])}"
    return text if stype == DENSE else f"{text} {stype}"


def _listed(words: Sequence[str]) -> str:
    text = ", ".join(words[:_MOST_WEIGHTS])
    return text if len(words) <= _MOST_WEIGHTS else f"{text} and {len(words) - _MOST_WEIGHTS} more"


def note_fallback(box: Box, level: Level, node: Node) -> None:
    if text := fallback_text(level.graph, level.facts, node):
        box.marks.add("fallback")
        box.fallbacks.append(text.replace("`", ""))


def sparse_types(level: Level, node: Node) -> set[str]:
    """Return the sparse storage types of the node's outputs, and of the inputs that have no box."""
    producers = level.graph.producers
    weights = [entry for entry in node.inputs if not level.own_box(producers[entry].index)]
    return {level.facts.stypes[entry] for entry in (*node.outputs, *weights)} - {DENSE}
