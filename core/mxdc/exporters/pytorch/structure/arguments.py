"""Turns the constructor arguments that differ among a block's copies into the arguments of its class."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from string import digits
from typing import NamedTuple

from mxdc.exporters.pytorch.spelling import GLOBAL_NAMES, MODULE_MEMBERS, Identifiers, call_of, unless

_POSITIONAL = {
    "Conv": "in_channels out_channels kernel_size",
    "Linear": "in_features out_features",
    "Embedding": "vocabulary features",
    "Adaptive": "output_size",
    "Pool": "kernel_size",
    "GroupNorm": "groups channels",
    "LayerNorm": "features",
    "Norm|PReLU": "channels",
    "Dropout": "dropout",
    "LSTM|GRU|RNN": "in_features hidden_size",
}
_DEFAULTS = {
    "stride": "1", "padding": "0", "output_padding": "0", "dilation": "1", "groups": "1", "bias": "True",
    "eps": "1e-05", "momentum": "0.1", "ceil_mode": "False", "count_include_pad": "True",
}  # fmt: skip
_WIDTH = re.compile(r"channels|features|size$")
Values = Sequence[str | None]  # an argument's text in each copy, or None where the copy lacks the layer


class Parameter(NamedTuple):
    name: str
    values: Values
    default: str | None

    def declaration(self) -> str:
        kinds = dict.fromkeys(type(ast.literal_eval(value)).__name__ for value in self.values if value)
        annotation = " | ".join(sorted(kinds, key="tuple".__eq__)).replace("tuple", "tuple[int, ...]")
        return f"{self.name}: {annotation.replace('NoneType', 'None')}" + (f" = {self.default}" if self.default else "")


class Constructor(NamedTuple):
    """A call that makes a member, with a name for each argument, and with the defaults that it leaves out."""

    function: str
    positional: list[str]
    arguments: dict[str, str]
    defaults: dict[str, str]

    @staticmethod
    def parsed(text: str, classes: Mapping[str, Sequence[Parameter]]) -> Constructor:
        call = ast.parse(text, mode="eval").body
        assert isinstance(call, ast.Call)
        function = ast.unparse(call.func)
        defaults = _DEFAULTS | {"stride": "None"} if "Pool" in function else _DEFAULTS
        names = next((names.split() for pattern, names in _POSITIONAL.items() if re.search(pattern, function)), [])
        if function in classes:
            names = [each.name for each in classes[function]]
            defaults = {each.name: each.default for each in classes[function] if each.default}
        names = [*names, *(f"size{index}" for index in range(len(names), len(call.args)))][: len(call.args)]
        arguments = dict(zip(names, map(ast.unparse, call.args), strict=True))
        arguments |= {str(each.arg): ast.unparse(each.value) for each in call.keywords}
        return Constructor(function, names, arguments, defaults)

    def kind(self) -> str:
        """Return what two members must share to be one member of a class."""
        fixed = {
            name: value for name, value in self.arguments.items() if name not in (*self.positional, *self.defaults)
        }
        return f"{self.function}{self.positional}{fixed}"


def _agrees(values: Values, others: Values, function: Callable[[str], str]) -> bool:
    return all(
        value is None or value == (other and function(other)) for value, other in zip(values, others, strict=True)
    )


class Signature:
    """The parameters of a class. An argument reuses one, or a multiple of one, whenever that fits every copy."""

    def __init__(self) -> None:
        self._parameters: list[Parameter] = []
        self._names = Identifiers([*GLOBAL_NAMES, *MODULE_MEMBERS])

    @property
    def parameters(self) -> list[Parameter]:
        return sorted(
            self._parameters,
            key=lambda each: (each.default is not None, not _WIDTH.search(each.name) or "kernel" in each.name),
        )

    def add(self, name: str, values: Values, default: str | None = None) -> str:
        usual = Counter(filter(None, values)).most_common(1)[0][0]
        if default is None or default not in values:
            default = usual if None in values else None
        self._parameters.append(Parameter(self._names.new(name), [value or default for value in values], default))
        return self._parameters[-1].name

    def _multiple(self, values: Values, parameter: Parameter) -> str | None:
        pairs = [(value, base or "") for value, base in zip(values, parameter.values, strict=True) if value]
        if not all(value.isdigit() and base.isdigit() and int(base) and int(value) for value, base in pairs):
            return None
        ratios = {Fraction(int(value), int(base)) for value, base in pairs}
        ratio = ratios.pop()
        if ratios or 1 not in (ratio.numerator, ratio.denominator):
            return None
        return f"{ratio} * {parameter.name}" if ratio > 1 else f"{parameter.name} // {1 / ratio}"

    def expression(self, name: str, values: Values, default: str | None = None) -> str:
        """Return the code for an argument that has these values."""
        if len(distinct := set(filter(None, values))) == 1:
            return distinct.pop()
        is_width = name != "kernel_size" and bool(_WIDTH.search(name.rstrip(digits)))
        for each in self._parameters:
            is_related = is_width == (
                each.name != "kernel_size" and bool(_WIDTH.search(each.name.rstrip(digits + "_")))
            )
            if (is_related or name == "groups") and _agrees(values, each.values, str):
                return each.name
            if name == "padding" and each.name.startswith("kernel_size") and _agrees(values, each.values, _half):
                return f"{each.name} // 2"
        widths = [each for each in self._parameters if is_width and _WIDTH.search(each.name)]
        multiples = filter(None, (self._multiple(values, each) for each in widths))
        return next(multiples, None) or self.add(name.rstrip(digits), values, default)

    def constructor(self, copies: Sequence[Constructor | None], width_name: Callable[[str], str]) -> str:
        """Return one call that makes all these members. `width_name` renames an argument such as `out_channels`."""
        present = [each for each in copies if each]
        first = present[0]
        expressions = {}
        for name in dict.fromkeys(name for each in present for name in each.arguments):
            default = None if name in first.positional else first.defaults.get(name)
            values = [each and each.arguments.get(name, default) for each in copies]
            expressions[name] = self.expression(width_name(name), values, default)
        positional = [expressions.pop(name) for name in first.positional]
        ordered = sorted(expressions, key=lambda name: [*first.defaults, name].index(name))
        return call_of(first.function, *positional, **{name: expressions[name] for name in ordered})

    def call(self, name: str, copy: int) -> str:
        required = [each.values[copy] for each in self.parameters if each.default is None]
        optional = {each.name: unless(each.values[copy], each.default) for each in self.parameters if each.default}
        return call_of(name, *required, **optional)


def _half(size: str) -> str:
    return str(int(size) // 2) if size.isdigit() else ""
