"""The layers, parameters and buffers of the module, and which of MXNet's weights each one holds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from math import prod
from typing import NamedTuple

from mxdc.arrays import FLOATS, Array, to_dense, to_dtype
from mxdc.exporters.pytorch.spelling import (
    MODULE_MEMBERS,
    NUMBERED,
    Identifiers,
    call_of,
    string_literal,
    tuple_of,
    unless,
)
from mxdc.formats.stored import Stored
from mxdc.ir.shapes import Shape

_SLOT_SUFFIX = re.compile(r"[_.]+(weight|bias|gamma|beta|alpha|parameters|rnn_param)$")
_FIRST_CELL = re.compile(r"[_.]l0_i2h$")  # in the name of the first weight of a fused RNN


class Weight(NamedTuple):
    """A variable that has a value."""

    name: str
    stored: Stored
    dtype: str
    is_state: bool  # a running statistic or a constant
    lr_mult: float
    wd_mult: float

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
        """Out of the weight's value, or its gradient."""
        return to_dense(value).reshape(-1)[self.start : self.start + prod(self.shape)].reshape(self.shape)

    def load(self) -> Array:
        return to_dtype(self.taken_from(self.weight.stored.load()), self.weight.dtype)


class Members:
    def __init__(self, prefix: str) -> None:
        self.declarations: dict[str, list[str]] = {}  # by attribute, the lines of `__init__`
        self.weight_slices: dict[str, WeightSlice] = {}  # by key of the state_dict
        self.constants: dict[str, Array] = {}  # the keys for which MXNet has no weight
        self.loose: set[str] = set()  # the attributes that are weights, and not layers
        self.always_predicting: list[str] = []  # layers that `train()` leaves alone
        self._identifiers = Identifiers(MODULE_MEMBERS, prefix)
        self._layers: dict[object, str] = {}
        self._homes: dict[WeightSlice, str] = {}
        self._keys: dict[str, list[str]] = {}  # by weight, those of its weight_slices in order

    def layer(
        self,
        name: str,
        constructor: str,
        slots: Mapping[str, WeightSlice],
        constants: Mapping[str, Array],
        always_predicts: bool,
    ) -> str:
        """The attribute of a layer. Nodes that are alike and read the same weights share one."""
        identity = (constructor, tuple(slots.items()) or name, always_predicts)
        if identity in self._layers:
            return self._layers[identity]
        first = next(iter(slots.values()), None)
        if first and first.weight.name not in self._keys and _SLOT_SUFFIX.search(first.weight.name):
            name = _SLOT_SUFFIX.sub("", first.weight.name)
            if "weight_ih_l0" in slots:
                name = _FIRST_CELL.sub("", name)
        elif NUMBERED.fullmatch(name):
            name = constructor.removeprefix("nn.").partition("(")[0].lower()
        attribute = self._layers[identity] = self._identifiers.new(name)
        lines = self.declarations[attribute] = [f"self.{attribute} = {constructor}"]
        for slot, weight_slice in slots.items():
            lines += self._settle(f"{attribute}.{slot}", weight_slice)
        for slot, value in constants.items():
            self.constants[f"{attribute}.{slot}"] = value
            if value.dtype.kind == "f":
                lines.append(f"self.{attribute}.{slot}.requires_grad_(False)")
        if always_predicts:
            self.always_predicting.append(attribute)
        return attribute

    def fits(self, weight_slice: WeightSlice) -> bool:
        """Whether a layer can hold it. One parameter cannot have two shapes, or be cut in two ways."""
        return weight_slice.weight.name not in self._keys or weight_slice in self._homes

    def _settle(self, key: str, weight_slice: WeightSlice) -> list[str]:
        if weight_slice in self._homes:
            return [f"self.{key} = self.{self._homes[weight_slice]}"]
        self._homes[weight_slice] = key
        self.weight_slices[key] = weight_slice
        self._keys.setdefault(weight_slice.weight.name, []).append(key)
        if weight_slice.weight.is_buffer or weight_slice.weight.is_trained:
            return []
        return [f"self.{key}.requires_grad_(False)"]

    def reference(self, weight: Weight) -> str:
        """The weight as an expression. Ask once all layers are declared, since one of them may hold it."""
        whole = WeightSlice.whole(weight)
        if whole in self._homes:
            return f"self.{self._homes[whole]}"
        if keys := self._keys.get(weight.name):
            parts = ", ".join(f"self.{key}.flatten()" for key in keys)
            values = f"torch.cat([{parts}])" if len(keys) > 1 else f"self.{keys[0]}"
            return f"{values}.reshape({tuple_of(whole.shape)})"
        attribute = self._identifiers.new(weight.name)
        self.loose.add(attribute)
        zeros = call_of("torch.zeros", *(whole.shape or ["()"]), dtype=unless(f"torch.{weight.dtype}", "torch.float32"))
        line = f"self.{attribute} = nn.Parameter({zeros})"
        if weight.is_buffer:
            line = f"self.register_buffer({string_literal(attribute)}, {zeros})"
        self.declarations[attribute] = [line, *self._settle(attribute, whole)]
        return f"self.{attribute}"

    @property
    def names(self) -> dict[str, str]:
        """From MXNet's name to the key, for the weights that are held whole."""
        return {name: keys[0] for name, keys in self._keys.items() if len(keys) == 1}

    def arrays(self) -> dict[str, Stored]:
        values = {key: weight_slice.load() for key, weight_slice in self.weight_slices.items()} | self.constants
        return {key: Stored.of(value) for key, value in values.items()}
