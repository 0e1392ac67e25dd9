"""Modules whose functions are the registry's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from mxdc.frontend.engine.advice import lacking
from mxdc.frontend.engine.device import Context
from mxdc.frontend.engine.graph_call import GraphFunction
from mxdc.frontend.engine.invoke import invoke, make_op
from mxdc.frontend.engine.states import WritesStates
from mxdc.frontend.engine.structure import by_name
from mxdc.frontend.engine.tape import graph_of
from mxdc.frontend.engine.tensor import BaseArray, Tensor
from mxdc.ops.base import registry
from mxdc.ops.base.op import REGISTERED, Op

# The order of positional attributes, where scripts pass them so and our order might differ from MXNet's.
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
    "Convolution Convolution_v1 _contrib_quantized_conv": (
        "kernel stride dilate pad num_filter num_group workspace no_bias"
    ),
    "Deconvolution": "kernel stride dilate pad adj target_shape num_filter num_group workspace no_bias",
    "_contrib_DeformableConvolution _contrib_ModulatedDeformableConvolution": (
        "kernel stride dilate pad num_filter num_group num_deformable_group workspace no_bias"
    ),
    "RNN _contrib_quantized_rnn": "state_size num_layers bidirectional mode p state_outputs projection_size",
    "_contrib_MultiBoxDetection": "clip threshold background_id nms_threshold force_suppress variances nms_topk",
    "_contrib_arange_like": "start step repeat ctx axis",
    "_contrib_quantize_v2 _contrib_requantize": "out_type min_calib_range max_calib_range",
    "_slice_assign_scalar": "scalar begin end step",
    "_split_v2": "indices axis squeeze_axis sections",
    "_random_exponential": "lam shape ctx dtype",
    "_random_randint": "low high shape ctx dtype",
    "_zeros _ones _full": "shape ctx dtype value",
    "Pooling _contrib_quantized_pooling": "kernel pool_type global_pool cudnn_off pooling_convention stride pad",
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
        split = 0
        while split < len(args) and (args[split] is None or isinstance(args[split], Tensor)):
            split += 1
        named = {key: value for key, value in keywords.items() if isinstance(value, Tensor)} if keywords else {}
        attributes = {key: value for key, value in keywords.items() if key not in named} if named else keywords
        if split < len(args):
            split, by_position = _positional(operator, args, split)
            attributes = by_position | attributes
        device = attributes.pop("ctx", None) or attributes.pop("device", None)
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


def _custom(symbolic: bool, /, *args: Any, **keywords: Any) -> Any:
    """On arrays, an operator that writes its states runs as a graph, which stores the new states."""
    cls = registry.find(f"Custom:{keywords.get('op_type')}")
    arrays = [each for each in (*args, *keywords.values()) if isinstance(each, BaseArray)]
    if not (arrays and cls and issubclass(cls, WritesStates)):
        return operator_function("Custom", symbolic)(*args, **keywords)
    attributes = {key: value for key, value in keywords.items() if not isinstance(value, Tensor) and key != "name"}
    op = make_op("Custom", attributes, len(arrays))
    inputs = by_name(op.spelling, op.inputs, args, keywords)
    function = GraphFunction(graph_of(op), is_model=False)
    results = function([inputs[name] for name in op.inputs if name in inputs], arrays[0]._numpy)
    return results[0] if len(results) == 1 else results


class Namespace(ModuleType):
    """An MXNet module that has no source file here. Subclasses add functions as methods."""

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
    """The attribute `name` is the operator `PREFIX + name`, for the first of `prefixes` under which it exists."""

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

    def _or_symbolic(self, for_arrays: str, for_symbols: str) -> list[str]:
        """The names of a function's further parameters, where those of `nd` and `sym` differ."""
        return (for_symbols if self._symbolic else for_arrays).split()

    def _find(self, name: str) -> Callable[..., Any] | None:
        if name.startswith("__"):
            return None
        if name == "Custom" and "" in self._prefixes:
            return partial(_custom, self._symbolic)
        for prefix in self._prefixes:
            if registry.find(prefix + name):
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
