"""Modules whose functions are the registry's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from mxdc.frontend.engine.device import Context
from mxdc.frontend.engine.errors import lacking
from mxdc.frontend.engine.invoke import invoke
from mxdc.frontend.engine.tensor import Tensor
from mxdc.ops.base import registry
from mxdc.ops.base.op import REGISTERED, Op

# The order of attributes given by position, where scripts do that and ours might differ from MXNet's.
_POSITIONS = {
    "sum mean prod max min nansum nanprod": "axis keepdims exclude",
    "argmax argmin": "axis keepdims",
    "norm": "ord axis out_dtype keepdims",
    "topk": "axis k ret_typ is_ascend dtype",
    "sort argsort": "axis is_ascend dtype",
    "pick": "axis keepdims mode",
    "take": "axis mode",
    "one_hot": "depth on_value off_value dtype",
    "clip": "a_min a_max",
    "repeat": "repeats axis",
    "slice": "begin end step",
    "slice_axis": "axis begin end",
    "SliceChannel": "num_outputs axis squeeze_axis",
    "Reshape": "shape reverse",
    "Pad": "mode pad_width constant_value",
    "dot batch_dot": "transpose_a transpose_b forward_stype",
    "_linalg_gemm2": "transpose_a transpose_b alpha axis",
    "_linalg_gemm": "transpose_a transpose_b alpha beta axis",
    "softmax log_softmax softmin": "axis temperature dtype use_length",
    "Dropout": "p mode axes",
    "LeakyReLU": "act_type slope lower_bound upper_bound",
    "Embedding": "input_dim output_dim dtype sparse_grad",
    "Convolution": "kernel stride dilate pad num_filter num_group workspace no_bias",
    "Pooling": "kernel pool_type global_pool cudnn_off pooling_convention stride pad",
    "ROIPooling _contrib_ROIAlign _contrib_RROIAlign": "pooled_size spatial_scale",
    "GridGenerator": "transform_type target_shape",
    "GroupNorm": "num_groups eps",
    "UpSampling": "scale num_filter sample_type",
    "_image_crop": "x y width height",
    "_square_sum": "axis keepdims exclude",
    "col2im": "output_size kernel stride dilate pad",
    "SequenceMask": "use_sequence_length value axis",
    "SequenceLast SequenceReverse": "use_sequence_length axis",
}
_ORDER = {name: keys.split() for names, keys in _POSITIONS.items() for name in names.split()}


def operator_function(
    operator: str, symbolic: bool = False, numpy: bool | None = None, hint: str | None = None
) -> Callable[..., Any]:
    """Inputs come first or by keyword; attributes follow them or come by keyword."""

    def function(*args: Any, name: str | None = None, out: Any = None, attr: Any = None, **keywords: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], list | tuple) and args[0] and isinstance(args[0][0], Tensor):
            args = tuple(args[0])
        split = next((i for i, arg in enumerate(args) if not (arg is None or isinstance(arg, Tensor))), len(args))
        named = {key: value for key, value in keywords.items() if isinstance(value, Tensor)}
        attributes = {key: value for key, value in keywords.items() if key not in named}
        device = attributes.pop("ctx", None) or attributes.pop("device", None)
        if split < len(args):
            split, by_position = _positional(operator, args, split)
            attributes = by_position | attributes
        return invoke(
            operator,
            args[:split],
            attributes,
            named=named,
            name=name,
            out=out,
            numpy=numpy,
            symbolic=symbolic,
            device=device if isinstance(device, Context) else None,
            annotations=attr,
            hint=hint,
        )

    function.__name__ = function.__qualname__ = operator
    return function


def _positional(operator: str, args: Sequence[Any], split: int) -> tuple[int, dict[str, Any]]:
    cls = registry.find(operator) or Op
    keys = _ORDER.get(cls.name) or [key for key in cls.attributes() if key not in ("num_args", "variances")]
    if cls.name != "softmax" and len(cls.inputs) == 1 and not cls.variadic:
        while split > 1 and args[split - 1] is None and len(args) - split < len(keys):
            split -= 1  # as in norm(x, None, 1): this None is an attribute
    if (split == 0 and (cls.inputs or cls.variadic)) or len(args) - split > len(keys):
        raise TypeError(f"{operator} takes arrays or symbols as its inputs, but got {type(args[split]).__name__}")
    return split, dict(zip(keys, args[split:], strict=False))


class Namespace(ModuleType):
    """A module of MXNet's that is no file of ours. Subclasses add functions as methods."""

    __path__: list[str] = []

    def __init__(self, name: str, /, **members: Any) -> None:
        super().__init__(name)
        vars(self).update(members)

    def _names(self) -> list[str]:
        return [name for name in (*vars(self), *dir(type(self))) if not name.startswith("_")]

    def __dir__(self) -> list[str]:
        return self._names()

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return self._names()
        raise lacking(self.__name__, name, () if name.startswith("_") else self._names())


class Operators(Namespace):
    """`name` is the operator `PREFIX + name`, for the first of `prefixes` with which there is one."""

    def __init__(
        self,
        name: str,
        symbolic: bool,
        prefixes: Sequence[str] = ("",),
        numpy: bool | None = None,
        /,
        **members: Any,
    ) -> None:
        super().__init__(name, **members)
        self._symbolic = symbolic
        self._prefixes = prefixes
        self._numpy = numpy
        self._more: Callable[[str], Any] | None = None  # finds the functions that an upper module adds

    def _names(self) -> list[str]:
        registry.all_ops()
        names = {name[len(prefix) :] for name in REGISTERED for prefix in self._prefixes if name.startswith(prefix)}
        return sorted(
            {name for name in names if name.isidentifier() and not name.startswith("_")} | {*super()._names()}
        )

    def _find(self, name: str) -> Callable[..., Any] | None:
        if name.startswith("__"):
            return None
        for prefix in self._prefixes:
            if prefix + name == "Custom" or registry.find(prefix + name):
                return operator_function(prefix + name, self._symbolic, self._numpy, name.lower())
        return None if self._more is None else self._more(name)

    def __getattr__(self, name: str) -> Any:
        function = self._find(name)
        if function is None:
            return super().__getattr__(name)
        setattr(self, name, function)
        return function

    def _call(
        self,
        operator: str,
        /,
        *inputs: Any,
        name: str | None = None,
        out: Any = None,
        ctx: Context | None = None,
        device: Context | None = None,
        **attributes: Any,
    ) -> Any:
        return invoke(
            operator,
            inputs,
            attributes,
            name=name,
            out=out,
            numpy=self._numpy,
            symbolic=self._symbolic,
            device=ctx or device,
        )
