"""Equivalent forms of the operators whose backward is wrong in MXNet whatever surrounds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from mxdc.arrays import Spec
from mxdc.hazards.mxnet.measured import KernelFault
from mxdc.hazards.repair.builder import RepairBuilder
from mxdc.ir.shapes import is_known
from mxdc.ops.nn.leaky_relu import SELU_ALPHA, SELU_SCALE
from mxdc.ops.nn.normalization import BatchNormalizing

LUMA = (0.299, 0.587, 0.114)


class Equivalent(NamedTuple):
    text: str  # what is written instead
    # This maps the operator, its inputs, and the specs of its inputs and outputs to its visible outputs.
    write: Callable[[RepairBuilder, Any, Sequence[int], Sequence[Spec]], Sequence[int]]
    fits: Callable[[Any, Sequence[Spec]], bool] = lambda op, specs: True


def _separate_bias(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    product = new.apply(op.with_text({"no_bias": "True"}, 2), *inputs[:2]).entry
    bias = new.emit("broadcast_add", new.emit("zeros_like", product), new.emit("Reshape", inputs[2], shape=(-1,)))
    # MXNet infers the batch size of an RNN's first state backwards, which it cannot do through a broadcast.
    return [new.emit("elemwise_add", product, bias)]


def _in_float64(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    wide = new.apply(op, new.emit("Cast", inputs[0], dtype="float64")).entry
    return [new.emit("Cast", wide, dtype=specs[0].dtype)]


def _times_one(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    return [new.emit("_mul_scalar", new.apply(op, *inputs).entry, scalar=1)]


def _sliced_whole(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    """The backward of a slice writes a new array in the plain layout, which one that works in place would not."""
    return [new.emit("slice_axis", new.apply(op, *inputs).entry, axis=0, begin=0, end=None)]


def _selu(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    elu = new.emit("LeakyReLU", inputs[0], act_type="elu", slope=SELU_ALPHA)
    return [new.emit("_mul_scalar", elu, scalar=SELU_SCALE)]


def _prelu(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    data, slope = inputs
    data_rank = specs[0].ndim
    slope_rank = specs[1].ndim
    if slope_rank < data_rank:  # a vector goes along the channels, and anything else along the first axes
        first = 1 if slope_rank == 1 else 0
        for axis in (*range(first), *range(first + slope_rank, data_rank)):
            slope = new.emit("expand_dims", slope, axis=axis)
    is_positive = new.emit("_greater_scalar", data, scalar=0)
    return [new.emit("where", is_positive, data, new.emit("broadcast_mul", data, slope))]


def _plain_softmax(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    return [new.emit("softmax", inputs[0], axis=-1)]


def _last_step(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    last = new.emit("slice_axis", inputs[0], axis=op.axis, begin=-1, end=None)
    return [new.emit("squeeze", last, axis=op.axis)]


def _flip(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    from_the_end = 2 if op.name == "_image_flip_left_right" else 3
    return [new.emit("reverse", inputs[0], axis=specs[0].ndim - from_the_end)]


def _to_tensor(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    axes = (2, 0, 1) if specs[0].ndim == 3 else (0, 3, 1, 2)
    planes = new.emit("transpose", new.emit("Cast", inputs[0], dtype="float32"), axes=axes)
    return [new.emit("_div_scalar", planes, scalar=255)]


def _spread(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    axes = tuple(op.axes(specs[0].ndim))
    mean = new.emit("mean", inputs[0], axis=axes, keepdims=True)
    squares = new.emit("square", new.emit("broadcast_sub", inputs[0], mean))
    variance = new.emit("mean", squares, axis=axes, keepdims=op.keepdims)
    if op.ddof:
        count = prod(specs[0].shape[axis] for axis in axes)
        variance = new.emit("_mul_scalar", variance, scalar=count / (count - op.ddof))
    return [new.emit("sqrt", variance) if op.name == "_npi_std" else variance]


def _has_plain_spread(op: Any, specs: Sequence[Spec]) -> bool:
    has_count = not op.ddof or is_known(specs[0].shape)
    return has_count and specs[0].dtype == specs[1].dtype and bool(op.axes(specs[0].ndim))


def _quarter_turn(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    first, second = (axis % specs[0].ndim for axis in op.axes or (0, 1))
    flipped = new.emit("reverse", inputs[0], axis=second if op.k % 4 == 1 else first)
    return [new.emit("SwapAxis", flipped, dim1=first, dim2=second)]


def _more_axes(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    (entry,) = inputs
    rank = specs[0].ndim
    added = specs[1].ndim - rank
    axes = {(1, 2): [0, 2], (2, 1): [2]}.get((rank, added), [0] * added)  # as numpy places the new ones
    for axis in axes:
        entry = new.emit("expand_dims", entry, axis=axis)
    return [entry if axes else new.copied(entry)]


def _broadcast_first(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    left = inputs[0]
    sizes = specs[0].shape[:-2]
    for _ in range(specs[2].ndim - specs[0].ndim):
        left = new.emit("expand_dims", left, axis=0)
        sizes = (1, *sizes)
    batch = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    product = new.apply(op, *inputs).entry  # for its shape alone, so that no size is fixed in the graph
    stretched = new.emit("broadcast_like", left, product, lhs_axes=batch, rhs_axes=batch)
    return [new.apply(op, stretched, inputs[1]).entry]


def _with_gradient_of(new: RepairBuilder, value: int, twin: int) -> int:
    """Return an entry with the values of one entry and the gradient of another."""
    return new.emit("elemwise_add", new.blocked(value), new.emit("elemwise_sub", twin, new.blocked(twin)))


def _statistics_apart(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    output, their_mean, their_spread = new.apply(op, *inputs).outputs
    is_batch_norm = isinstance(op, BatchNormalizing)
    over = {"axis": op.axis % specs[0].ndim, "exclude": is_batch_norm, "keepdims": True}
    mean = new.emit("mean", inputs[0], **over)
    spread = new.emit("mean", new.emit("square", new.emit("broadcast_sub", inputs[0], mean)), **over)
    if not is_batch_norm or op.var_is_inverse_std:
        spread = new.emit("rsqrt" if is_batch_norm else "sqrt", new.emit("_plus_scalar", spread, scalar=op.eps))
    pairs = ((their_mean, mean), (their_spread, spread))
    return [output, *(_with_gradient_of(new, theirs, new.emit("reshape_like", ours, theirs)) for theirs, ours in pairs)]


def _convert_afterwards(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    rows = new.apply(op.with_text({"out_format": op.in_format}), *inputs).entry
    start = op.coord_start

    def columns(begin: int, end: int | None) -> int:
        return new.emit("slice_axis", rows, axis=-1, begin=begin, end=end)

    first = columns(start, start + 2)
    second = columns(start + 2, start + 4)
    if op.out_format == "corner":
        half = new.emit("_mul_scalar", second, scalar=0.5)
        boxes = [new.emit("elemwise_sub", first, half), new.emit("broadcast_add", first, half)]
    else:
        centre = new.emit("_mul_scalar", new.emit("broadcast_add", first, second), scalar=0.5)
        boxes = [centre, new.emit("elemwise_sub", second, first)]
    before = [columns(0, start)] if start else []
    after = [columns(start + 4, None)] if specs[0].shape[-1] != start + 4 else []
    parts = [*before, *boxes, *after]
    converted = new.emit("Concat", *parts, dim=specs[0].ndim - 1, num_args=len(parts))
    is_padding = new.emit("broadcast_like", new.emit("_lesser_scalar", columns(start, start + 1), scalar=0), rows)
    return [new.emit("where", is_padding, rows, converted)]


def _blend(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    """Brightness, contrast and saturation move an image away from black or from a grey, by a random factor."""
    (images,) = inputs
    factor = new.emit("_random_uniform", low=op.min_factor, high=op.max_factor, shape=(1,), dtype=specs[0].dtype)
    scaled = new.emit("broadcast_mul", images, factor)
    if op.name == "_image_random_brightness":
        return [scaled]
    is_contrast = op.name == "_image_random_contrast"
    weights = dict(enumerate(LUMA)) if is_contrast else {2: LUMA[2]}  # MXNet's saturation has only the blue term
    parts = [
        new.emit("_mul_scalar", new.emit("slice_axis", images, axis=-1, begin=channel, end=channel + 1), scalar=weight)
        for channel, weight in weights.items()
    ]
    grey = new.emit("add_n", *parts, num_args=len(parts))
    if is_contrast:
        grey = new.emit("mean", grey, axis=(specs[0].ndim - 3, specs[0].ndim - 2), keepdims=True)
    return [
        new.emit("broadcast_add", scaled, new.emit("broadcast_mul", grey, new.emit("_rminus_scalar", factor, scalar=1)))
    ]


def _number_as_array(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    *condition, array = inputs
    number = new.emit("_plus_scalar", new.emit("zeros_like", array), scalar=op.scalar)
    if op.name == "_npi_where_rscalar":
        return [new.emit("_npi_where", *condition, array, number)]
    return [new.emit("_npi_where" if condition else "_npi_arctan2", *condition, number, array)]


def _unfused(new: RepairBuilder, op: Any, inputs: Sequence[int], specs: Sequence[Spec]) -> list[int]:
    (body,) = op.subgraphs
    entries = {node.entry: entry for node, entry in zip(body.arguments, inputs, strict=True)}
    for node in body.depth_first(body.heads):
        if not node.is_variable:
            is_norm = isinstance(node.op, BatchNormalizing)  # inside a fused node it always predicts
            inner = node.op.with_text({"use_global_stats": "True"}) if is_norm else node.op
            made = new.apply(inner, *(entries[entry] for entry in node.inputs))
            entries.update(zip(node.outputs, made.outputs, strict=True))
    return [entries[head] for head in body.heads]


UNFUSED = Equivalent("the operators that it was fused from", _unfused, lambda op, specs: not op.refusal)
_IN_FLOAT64 = Equivalent("the same pooling in float64, which oneDNN leaves to MXNet's own kernel", _in_float64)
_TIMES_ONE = Equivalent("the same operator, with its result multiplied by 1", _times_one)
_FLIP = Equivalent("`reverse`", _flip)
_SPREAD = Equivalent("the mean of the squared differences from the mean", _spread, _has_plain_spread)
_MORE_AXES = Equivalent("`expand_dims`", _more_axes, lambda op, specs: len(op.inputs) == 1)
_STATISTICS = Equivalent("the same layer, with its statistics' gradients taken from `mean`", _statistics_apart)
_BLEND = Equivalent("arithmetic on a `random.uniform` factor", _blend, lambda op, specs: specs[0].shape[-1] == 3)

# The keys are (operator, occasion, condition).
_EQUIVALENTS = {
    ("FullyConnected", "without", ""): Equivalent("the product without a bias, and `broadcast_add`", _separate_bias),
    ("Pooling", "always", "maxima"): _IN_FLOAT64,
    ("Pooling", "always", "overhang"): _IN_FLOAT64,
    ("hard_sigmoid", "shared", ""): _TIMES_ONE,
    ("_npi_average", "shared", "unweighted"): _TIMES_ONE._replace(fits=lambda op, specs: not op.returned),
    ("LeakyReLU", "always", "selu"): Equivalent(f"`elu` with slope {SELU_ALPHA:.5f}, times {SELU_SCALE:.5f}", _selu),
    ("LeakyReLU", "in place", ""): Equivalent("`where(x > 0, x, broadcast_mul(x, slope))`", _prelu),
    ("SoftmaxActivation", "always", "instances"): Equivalent("`softmax` along the last axis", _plain_softmax),
    ("SequenceLast", "always", "no lengths"): Equivalent("`slice_axis` of the last step, and `squeeze`", _last_step),
    ("_image_flip_left_right", "always", ""): _FLIP,
    ("_image_flip_top_bottom", "always", ""): _FLIP,
    ("_image_to_tensor", "always", ""): Equivalent("`transpose`, divided by 255", _to_tensor),
    ("_image_random_brightness", "always", ""): _BLEND,
    ("_image_random_contrast", "always", ""): _BLEND,
    ("_image_random_saturation", "always", ""): _BLEND,
    ("BatchNorm", "always", "statistics"): _STATISTICS,
    ("BatchNorm_v1", "always", "statistics"): _STATISTICS,
    ("LayerNorm", "always", "statistics"): _STATISTICS,
    ("_contrib_box_nms", "always", "converts boxes"): Equivalent(
        "`box_nms` in one format, and the conversion after it",
        _convert_afterwards,
        lambda op, specs: op.topk != 0 and is_known(specs[0].shape[-1:]),
    ),
    ("_npi_rarctan2_scalar", "always", ""): Equivalent("`arctan2` of two arrays", _number_as_array),
    ("_npi_where_lscalar", "always", ""): Equivalent("`where` of two arrays", _number_as_array),
    ("_npi_where_rscalar", "always", "unbroadcast"): Equivalent("`where` of two arrays", _number_as_array),
    ("Concat", "always", "split block"): Equivalent("the same, and a `slice_axis` that takes all of it", _sliced_whole),
    ("_npi_var", "always", ""): _SPREAD,
    ("_npi_std", "always", ""): _SPREAD,
    ("_npi_rot90", "always", "quarter turn"): Equivalent("`reverse` and `swapaxes`", _quarter_turn),
    ("_npi_atleast_1d", "always", ""): _MORE_AXES,
    ("_npi_atleast_2d", "always", ""): _MORE_AXES,
    ("_npi_atleast_3d", "always", ""): _MORE_AXES,
    ("_npi_matmul", "always", "inner batch axis"): Equivalent("a product of broadcast operands", _broadcast_first),
    ("_grad_add", "always", ""): Equivalent(
        "`elemwise_add`", lambda new, op, inputs, specs: [new.emit("elemwise_add", *inputs)]
    ),
    ("batch_take", "always", ""): Equivalent(
        "`pick`",
        lambda new, op, inputs, specs: [new.emit("pick", *inputs, axis=1)],
        lambda op, specs: (specs[0].ndim, specs[1].ndim) == (2, 1),
    ),
}


def equivalent_for(kernel_fault: KernelFault) -> Equivalent | None:
    return _EQUIVALENTS.get((kernel_fault.operator, kernel_fault.when, kernel_fault.condition))
