"""Names and values as Python source. Whatever comes from a graph becomes an identifier or quoted text."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Iterable
from math import isfinite, isnan

from mxdc.ir.name_blocks import without_prefix

_LONGEST_NAME = 64
NUMBERED = re.compile(r"node_\d+")  # how MXNet 2.0 names a node
# What a layer's name would hide.
MODULE_MEMBERS = frozenset(
    re.findall(
        r"\w+",
        """T_destination add_module apply bfloat16 buffers call_super_init children compile cpu cuda double
        dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter get_submodule half ipu
        load_state_dict modules mtia named_buffers named_children named_modules named_parameters parameters
        register_backward_hook register_buffer register_forward_hook register_forward_pre_hook
        register_full_backward_hook register_full_backward_pre_hook register_load_state_dict_post_hook
        register_load_state_dict_pre_hook register_module register_parameter register_state_dict_post_hook
        register_state_dict_pre_hook requires_grad_ set_extra_state set_submodule share_memory state_dict to to_empty
        train training type xpu zero_grad""",
    )
)
# What a variable's name would hide, and the letters that linters take for digits.
GLOBAL_NAMES = frozenset([*dir(builtins), "self", "torch", "nn", "F", "Tensor", "math", "l", "I", "O"])
# What a class's name would hide.
FILE_NAMES = frozenset(
    ["Model", "Path", "WEIGHTS", "INPUTS", "NAMES", "METADATA", "LR_MULT", "WD_MULT", "load", "loss", "json"]
)
PLACEHOLDER = re.compile(r"\b_\d+\b")


def local_name(name: str) -> str:
    """Drop the numbered blocks with which a name begins: `encoder0_cell1_query_weight` is `query_weight`."""
    return re.sub(r"^.*\d_+(?=[A-Za-z])", "", name.removesuffix("_fwd"))


class Identifiers:
    """Hands out distinct identifiers. None begins with an underscore, which marks a placeholder."""

    def __init__(self, reserved: Iterable[str], prefix: str = "") -> None:
        self._taken = {*reserved, *keyword.kwlist}
        self._prefix = prefix
        self._last_number: dict[str, int] = {}

    def stem(self, name: str, longest: int = _LONGEST_NAME) -> str:
        """Return the last words of the name, as many as fit."""
        words = re.findall("[A-Za-z0-9]+", without_prefix(name, self._prefix).removesuffix("_fwd")) or ["unnamed"]
        kept = [words.pop()[-_LONGEST_NAME:]]
        for word in reversed(words):
            if len("_".join([word, *kept])) > longest:
                break
            kept.insert(0, word)
        stem = "_".join(kept)
        stem = stem.lower() if re.fullmatch(r"FLOAT\d\d|DEVICE", stem) else stem  # These are symbolic in a draft.
        return f"n{stem}" if stem[0].isdigit() else stem

    def new(self, name: str, longest: int = _LONGEST_NAME) -> str:
        stem = self.stem(name, longest)
        identifier = stem
        while identifier in self._taken:
            self._last_number[stem] = self._last_number.get(stem, 0) + 1
            identifier = f"{stem}_{self._last_number[stem]}"
        self._taken.add(identifier)
        return identifier


def string_literal(text: str) -> str:
    escaped = text.encode("unicode_escape").decode("ascii").replace('"', r"\"")
    return f'"{escaped}"'


def number(value: float) -> str:
    """The text is safe as an operand anywhere. Brackets that are not needed go when the statement is printed."""
    if isnan(value):
        return "torch.nan"
    text = repr(abs(value)) if isfinite(value) else "torch.inf"
    if abs(value) < 1e15:
        text = text.removesuffix(".0")
    return f"(-{text})" if value < 0 else text


def real(value: float) -> str:
    """TorchScript takes no integer for an argument that is a float."""
    return re.sub(r"^(\(?-?\d+)(\)?)$", r"\1.0\2", number(value))


def list_of_reals(values: Iterable[float]) -> str:
    return f"[{', '.join(map(real, values))}]"


def tuple_of(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({texts[0]},)" if len(texts) == 1 else f"({', '.join(texts)})"


def one_or_all(sizes: Iterable[int]) -> str:
    """Return `3` for (3, 3), as PyTorch's layers take it."""
    listed = list(sizes)
    return str(listed[0]) if len(set(listed)) == 1 else tuple_of(listed)


def reshaped(x: object, dims: Iterable[object]) -> str:
    return f"{x}.reshape({', '.join(map(str, dims)) or '()'})"


def moved(x: object, source: int, destination: int) -> str:
    return str(x) if source == destination else f"{x}.movedim({source}, {destination})"


def call_of(function: str, *arguments: object, **options: object) -> str:
    """Arguments and options that are None are left out."""
    parts = [str(each) for each in arguments if each is not None]
    parts += [f"{key}={value}" for key, value in options.items() if value is not None]
    return f"{function}({', '.join(parts)})"


def unless(value: object, default: object) -> object:
    """Return None for PyTorch's default, so that `call_of` leaves the option out."""
    return None if str(value) == str(default) else value
