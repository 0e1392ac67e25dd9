"""The layers, parameters and buffers of the module, and which of MXNet's weights each one holds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Literal, NamedTuple

from mxdc.arrays import FLOATS, Array, to_dense, to_dtype
from mxdc.exporters.pytorch.spelling import (
    MODULE_MEMBERS,
    NUMBERED,
    Identifiers,
    call_of,
    tuple_of,
    unless,
)
from mxdc.formats.stored import Stored
from mxdc.ir.shapes import Shape

_SLOT_SUFFIX = re.compile(r"[_.]+(weight|bias|gamma|beta|alpha|parameters|rnn_param)$")
_FIRST_CELL = re.compile(r"[_.]l0_i2h$")  # in the name of the first weight of a fused RNN


class Owner(NamedTuple):
    """One of the traced script's blocks on the way to a weight."""

    attribute: str
    class_name: str


class Weight(NamedTuple):
    """A variable that has a value."""

    name: str
    stored: Stored
    dtype: str
    is_state: bool  # a running statistic or a constant
    lr_mult: float
    wd_mult: float | None  # None if the graph states none
    owners: tuple[Owner, ...] = ()  # from the outermost block to the weight itself

    @property
    def decay_factor(self) -> float:
        """Gluon states every weight's factor. Where none is stated, `Module` goes by the name."""
        return float(self.name.endswith(("_weight", "_gamma"))) if self.wd_mult is None else self.wd_mult

    @property
    def is_buffer(self) -> bool:
        return self.is_state or self.dtype not in FLOATS

    @property
    def is_trained(self) -> bool:
        return not self.is_buffer and self.lr_mult != 0


class WeightSlice(NamedTuple):
    """The values of a weight from `start` on, under `shape`. It is all of them, except in a fused RNN."""

    weight: Weight
    shape: Shape
    start: int = 0

    @staticmethod
    def whole(weight: Weight) -> WeightSlice:
        return WeightSlice(weight, weight.stored.spec.shape)

    def taken_from(self, value: Array) -> Array:
        """Cut this slice out of the weight's value or gradient."""
        return to_dense(value).reshape(-1)[self.start : self.start + prod(self.shape)].reshape(self.shape)

    def load(self) -> Array:
        return to_dtype(self.taken_from(self.weight.stored.load()), self.weight.dtype)


@dataclass(frozen=True)
class Member:
    """An attribute of a module: a layer, a block, a container of those, a parameter or a buffer."""

    constructor: str
    name: str  # It is in words joined by underscores, and need not be unique.
    role: Literal["layer", "parameter", "buffer"] = "layer"
    frozen: tuple[str, ...] = ()  # the paths within it of the parameters that do not train, such as ".weight"
    dtypes: Mapping[str, str] = field(default_factory=dict)  # by dtype, the path within it of a weight that has it
    owners: tuple[Owner, ...] = ()
    is_block: bool = False
    children: Sequence[Member] = ()
    condition: str = ""  # the parameter of its class without which it is an identity

    @staticmethod
    def holding(container: str, children: Sequence[Member]) -> Member:
        frozen = tuple(f".{index}{path}" for index, child in enumerate(children) for path in child.frozen)
        plain = {f".{index}": replace(child, condition="") for index, child in enumerate(children)}
        return Member(container, "", "layer", frozen, dtype_paths(plain), is_block=True, children=children)


def dtype_paths(members: Mapping[str, Member]) -> dict[str, str]:
    """Return the path of a weight of each dtype. The nearest is taken, among the members that are always there."""
    found = [
        (name + path, dtype)
        for name, each in members.items()
        if not each.condition
        for dtype, path in each.dtypes.items()
    ]
    return {
        dtype: path for path, dtype in sorted(found, key=lambda pair: (pair[0].count("."), len(pair[0])), reverse=True)
    }


class Members:
    """With `script_names`, a layer is named after its place in the traced script, and not after its weights."""

    def __init__(self, prefix: str, script_names: bool) -> None:
        self.declarations: dict[str, Member] = {}  # by attribute of the flat module
        self.weight_slices: dict[str, WeightSlice] = {}  # by key of the flat module's state_dict
        self.constants: dict[str, Array] = {}  # the keys for which MXNet has no weight
        self.ties: list[tuple[str, str]] = []  # a key, and the key whose parameter it shares
        self._script_names = script_names
        self._identifiers = Identifiers(MODULE_MEMBERS, prefix)
        self._layers: dict[object, str] = {}
        self._homes: dict[WeightSlice, str] = {}
        self._keys: dict[str, list[str]] = {}  # by weight, those of its slices in order

    def layer(
        self, name: str, constructor: str, slots: Mapping[str, WeightSlice], constants: Mapping[str, Array]
    ) -> str:
        """Return the attribute of a layer. Nodes that are alike and read the same weights share one."""
        identity = (constructor, tuple(slots.items()) or name)
        if identity in self._layers:
            return self._layers[identity]
        first = next(iter(slots.values()), None)
        owners = first.weight.owners if first and first.weight.name not in self._keys else ()
        if first and first.weight.name not in self._keys and _SLOT_SUFFIX.search(first.weight.name):
            name = _SLOT_SUFFIX.sub("", first.weight.name)
            if "weight_ih_l0" in slots:
                name = _FIRST_CELL.sub("", name)
        elif NUMBERED.fullmatch(name):
            name = constructor.removeprefix("nn.").partition("(")[0].lower()
        attribute = self._layers[identity] = self._identifiers.new(name)
        self.constants |= {f"{attribute}.{slot}": value for slot, value in constants.items()}
        member = self._holding(attribute, constructor, {f".{slot}": each for slot, each in slots.items()}, owners)
        fixed = [f".{slot}" for slot, value in constants.items() if value.dtype.kind == "f"]
        self.declarations[attribute] = replace(member, frozen=(*member.frozen, *fixed), owners=owners[:-2])
        return attribute

    def _holding(
        self, attribute: str, constructor: str, slots: Mapping[str, WeightSlice], owners: tuple[Owner, ...]
    ) -> Member:
        for path, weight_slice in slots.items():
            key = attribute + path
            if weight_slice in self._homes:
                self.ties.append((key, self._homes[weight_slice]))
            else:
                self._homes[weight_slice] = key
                self.weight_slices[key] = weight_slice
                self._keys.setdefault(weight_slice.weight.name, []).append(key)
        name = attribute
        if self._script_names and owners:
            name = "_".join(each.attribute for each in owners)
            name = Identifiers(()).stem(name if "" in slots else _FIRST_CELL.sub("", _SLOT_SUFFIX.sub("", name)))
        weights = {path: each.weight for path, each in slots.items()}
        frozen = tuple(path for path, weight in weights.items() if not (weight.is_buffer or weight.is_trained))
        dtypes = {weight.dtype: path for path, weight in reversed(weights.items())}
        return Member(constructor, name, "layer", frozen, dtypes, owners[:-1])

    def fits(self, weight_slice: WeightSlice) -> bool:
        """Tell whether a layer can hold it. One parameter cannot have two shapes, or be cut in two ways."""
        return weight_slice.weight.name not in self._keys or weight_slice in self._homes

    def reference(self, weight: Weight) -> str:
        """Return the weight as an expression. Ask once all layers are declared, since one of them may hold it."""
        whole = WeightSlice.whole(weight)
        if whole in self._homes:
            return f"self.{self._homes[whole]}"
        if keys := self._keys.get(weight.name):
            parts = ", ".join(f"self.{key}.flatten()" for key in keys)
            values = f"torch.cat([{parts}])" if len(keys) > 1 else f"self.{keys[0]}"
            return f"{values}.reshape({tuple_of(whole.shape)})"
        attribute = self._identifiers.new(weight.name)
        zeros = call_of("torch.zeros", *(whole.shape or ["()"]), dtype=unless(f"torch.{weight.dtype}", "torch.float32"))
        member = self._holding(attribute, zeros, {"": whole}, weight.owners)
        self.declarations[attribute] = replace(member, role="buffer" if weight.is_buffer else "parameter")
        return f"self.{attribute}"

    @property
    def names(self) -> dict[str, str]:
        """Map MXNet's name to the key, for the weights that are held whole."""
        return {name: keys[0] for name, keys in self._keys.items() if len(keys) == 1}

    def arrays(self) -> dict[str, Stored]:
        values = {key: weight_slice.load() for key, weight_slice in self.weight_slices.items()} | self.constants
        return {key: Stored.of(value) for key, value in values.items()}
