"""Random attributes and shapes for the commonest operators. `DRAWS[name](dice)` gives (inputs, attributes)."""

import random
from math import prod

import numpy as np

from support.examples import Example, positive, uniform, whole

DRAWS = {}


class Dice(random.Random):
    def flag(self):
        return self.random() < 0.5

    def shape(self, least=1, most=4, low=1, high=4):
        return self.ints(self.randint(least, most), low, high)

    def ints(self, count, low, high):
        return tuple(self.randint(low, high) for _ in range(count))

    def axis(self, shape):
        return self.randrange(-len(shape), len(shape))

    def axes(self, shape):
        return tuple(self.sample(range(len(shape)), self.randint(1, len(shape))))

    def number(self, low=-2, high=2):
        return round(self.uniform(low, high), 2)

    def thinned(self, shape):
        """A shape that broadcasts to this one."""
        return tuple(size if self.random() < 0.6 else 1 for size in shape)


def draws(*names):
    def register(function):
        DRAWS.update(dict.fromkeys(names, function))
        return function

    return register


def random_example(name, seed):
    inputs, attrs = DRAWS[name](Dice(f"{name} {seed}"))
    training = attrs.pop("training", False)
    return Example(name, inputs, attrs, training=training)


def replaced(shape, axis, size):
    return tuple(size if index == axis % len(shape) else old for index, old in enumerate(shape))


draws("relu", "sigmoid", "tanh", "exp", "square", "abs", "negative", "erf", "Flatten", "BlockGrad", "_npi_tanh")(
    lambda d: ([d.shape()], {})
)
draws("sqrt", "log", "rsqrt", "_npi_sqrt")(lambda d: ([positive(d.shape())], {}))
draws("elemwise_add", "elemwise_sub", "elemwise_mul", "_maximum")(lambda d: ([d.shape()] * 2, {}))
draws("elemwise_div", "_power")(lambda d: ([positive(d.shape())] * 2, {}))
draws(
    "_plus_scalar", "_minus_scalar", "_rminus_scalar", "_mul_scalar", "_rdiv_scalar", "_power_scalar", "_maximum_scalar"
)(lambda d: ([positive(d.shape())], {"scalar": d.number()}))
draws("_div_scalar", "smooth_l1")(lambda d: ([d.shape()], {"scalar": d.number(0.5, 2)}))
draws("Activation")(
    lambda d: ([d.shape()], {"act_type": d.choice(["relu", "sigmoid", "tanh", "softrelu", "softsign"])})
)
draws("LeakyReLU")(lambda d: ([d.shape()], {"act_type": d.choice(["leaky", "elu", "gelu"]), "slope": d.number(0, 1.5)}))
draws("clip")(lambda d: ([d.shape()], {"a_min": d.number(-1, 0), "a_max": d.number(0, 1)}))
draws("Cast")(lambda d: ([positive(d.shape())], {"dtype": d.choice(["float16", "float64", "int32", "uint8"])}))
draws("Dropout")(lambda d: ([d.shape()], {"p": d.number(0, 0.9)}))
draws("add_n")(lambda d: ([d.shape()] * (count := d.randint(1, 4)), {"num_args": count}))
draws("L2Normalization")(lambda d: ([d.shape(3, 4, 2)], {"mode": d.choice(["instance", "channel", "spatial"])}))
draws("LRN")(
    lambda d: ([d.shape(4, 4)], {"nsize": d.choice([1, 3, 5]), "alpha": d.number(0, 1), "beta": d.number(0.5, 1)})
)
draws("InstanceNorm")(lambda d: ([x := d.shape(3, 5, 2), x[1:2], x[1:2]], {}))
draws("LayerNorm")(lambda d: ([x := d.shape(1, 4, 3, 5), (x[axis := d.axis(x)],), (x[axis],)], {"axis": axis}))
draws("LinearRegressionOutput", "LogisticRegressionOutput")(lambda d: ([d.shape()] * 2, {"grad_scale": d.number()}))
draws("MakeLoss")(lambda d: ([d.shape()], {"normalization": d.choice(["null", "batch", "valid"])}))
draws("transpose")(lambda d: ([x := d.shape()], {"axes": tuple(d.sample(range(len(x)), len(x))) if d.flag() else ()}))
draws("SwapAxis")(lambda d: ([x := d.shape(2)], {"dim1": d.axis(x), "dim2": d.axis(x)}))
draws("expand_dims")(lambda d: ([x := d.shape()], {"axis": d.axis((*x, 1))}))
draws("squeeze")(lambda d: ([replaced(x := d.shape(), axis := d.axis(x), 1)], {"axis": axis} if d.flag() else {}))
draws("reverse")(lambda d: ([x := d.shape()], {"axis": d.axes(x)}))
draws("tile")(lambda d: ([d.shape(1, 3)], {"reps": d.shape(1, 3, 1, 2)}))
draws("repeat")(lambda d: ([x := d.shape()], {"repeats": d.randint(1, 3), "axis": d.choice([None, d.axis(x)])}))
draws("argmax")(lambda d: ([x := d.shape()], {"axis": d.axis(x), "keepdims": d.flag()}))
draws("broadcast_to")(lambda d: ([d.thinned(x := d.shape())], {"shape": x}))
draws("where")(lambda d: ([whole((x := d.shape())[: d.choice([1, 9])], 2), x, x], {}))
draws("one_hot")(lambda d: ([whole(d.shape(1, 3), 6, -1)], {"depth": d.randint(1, 5), "off_value": d.number()}))
draws("Embedding")(lambda d: ([whole(d.shape(1, 3), 5), (5, n := d.randint(1, 4))], {"input_dim": 5, "output_dim": n}))
draws("stack")(lambda d: ([x := d.shape(1, 3)] * (n := d.randint(1, 3)), {"num_args": n, "axis": d.axis((*x, 1))}))
draws("_contrib_AdaptiveAvgPooling2D")(lambda d: ([d.shape(4, 4, 1, 7)], {"output_size": d.shape(1, 2, 1, 5)}))
draws("UpSampling")(lambda d: ([d.shape(4, 4)], {"scale": d.randint(1, 3), "sample_type": "nearest", "num_args": 1}))


@draws("broadcast_add", "broadcast_sub", "broadcast_mul", "broadcast_div", "broadcast_maximum", "broadcast_greater")
@draws("_npi_add", "_npi_multiply", "_npi_true_divide")
def _broadcasting(d):
    shape = d.shape()
    return [d.thinned(shape), positive(d.thinned(shape)[d.randrange(len(shape)) :])], {}


@draws("sum", "mean", "max", "min", "prod")
def _reduction(d):
    shape = d.shape()
    return [shape], {
        "axis": d.choice([(), d.axes(shape), d.axis(shape)]),
        "keepdims": d.flag(),
        "exclude": d.random() < 0.3,
    }


@draws("_npi_sum", "_npi_mean", "_npi_max", "norm")
def _plain_reduction(d):
    shape = d.shape()
    return [shape], {"axis": d.choice([None, (d.axis(shape),)]), "keepdims": d.flag()}


@draws("softmax", "log_softmax")
def _softmax(d):
    shape = d.shape()
    return [shape], {"axis": d.axis(shape), "temperature": d.choice([None, d.number(0.5, 2)])}


@draws("SoftmaxOutput")
def _softmax_output(d):
    shape, multi = d.shape(2, 4, 2), d.flag()
    label = whole((shape[0], *shape[2:]), shape[1]) if multi else whole(shape[:-1], shape[-1])
    return [shape, label], {
        "multi_output": multi,
        "preserve_shape": not multi,
        "normalization": d.choice(["null", "batch", "valid"]),
        "use_ignore": d.flag(),
        "ignore_label": d.randint(-1, 1),
        "grad_scale": d.number(),
        "smooth_alpha": d.choice([0, 0.1]),
    }


@draws("FullyConnected")
def _dense(d):
    shape, hidden, flatten, no_bias = d.shape(2), d.randint(1, 5), d.flag(), d.flag()
    inputs = [shape, (hidden, prod(shape[1:]) if flatten else shape[-1]), (hidden,)]
    return inputs[: 3 - no_bias], {"num_hidden": hidden, "flatten": flatten, "no_bias": no_bias}


def _convolving(d, transposed):
    rank, groups, no_bias = d.randint(1, 2 if transposed else 3), d.randint(1, 2), d.flag()
    channels, filters, kernel = d.randint(1, 3), d.randint(1, 3), d.ints(rank, 1, 3)
    weight = (channels * groups, filters) if transposed else (filters * groups, channels)
    inputs = [(d.randint(1, 2), channels * groups, *d.ints(rank, 5, 7)), (*weight, *kernel), (filters * groups,)]
    attrs = {"kernel": kernel, "stride": d.ints(rank, 1, 3), "dilate": d.ints(rank, 1, 2), "pad": d.ints(rank, 0, 2)}
    if transposed:
        attrs["adj"] = tuple(d.randrange(step) for step in attrs["stride"])
    return inputs[: 3 - no_bias], attrs | {"num_filter": filters * groups, "num_group": groups, "no_bias": no_bias}


draws("Convolution")(lambda d: _convolving(d, transposed=False))
draws("Deconvolution")(lambda d: _convolving(d, transposed=True))


@draws("Pooling")
def _pooling(d):
    rank, kind = d.randint(1, 3), d.choice(["max", "avg", "sum", "lp"])
    kernel = d.ints(rank, 2, 3)
    return [(*d.ints(2, 1, 3), *d.ints(rank, 3, 7))], {
        "kernel": kernel,
        "stride": d.ints(rank, 1, 2),
        "pad": tuple(d.randrange(size - 1) for size in kernel),
        "pool_type": kind,
        "p_value": 2 if kind == "lp" else None,
        "pooling_convention": d.choice(["valid", "full"]),
        "count_include_pad": d.flag(),
        "global_pool": d.random() < 0.15,
    }


@draws("BatchNorm")
def _batch_norm(d):
    shape = d.shape(2, 5, 3, 4)
    axis = d.choice([1, d.axis(shape)])
    vector = (shape[axis],)
    flags = {key: d.flag() for key in ("fix_gamma", "use_global_stats", "training")}
    return [shape, vector, vector, vector, positive(vector)], flags | {"axis": axis, "eps": d.choice([1e-3, 0.1])}


@draws("RNN")
def _recurrent(d):
    mode, layers, both = d.choice(["lstm", "gru", "rnn_tanh"]), d.randint(1, 2), d.flag()
    steps, batch, features, hidden = d.ints(4, 1, 4)
    gates, ways = {"lstm": 4, "gru": 3}.get(mode, 1), 1 + both
    count = sum(ways * gates * hidden * (width + hidden + 2) for width in [features, hidden * ways][:layers])
    states = [(layers * ways, batch, hidden)] * (1 + (mode == "lstm"))
    attrs = {"mode": mode, "num_layers": layers, "bidirectional": both, "state_size": hidden, "state_outputs": d.flag()}
    return [(steps, batch, features), uniform((count,), -0.7, 0.7), *states], attrs | {"training": True}


@draws("Reshape")
def _reshape(d):
    recipes = [(-1,), (0, -1), (-3, -2), (0, -3, -2), (-1, 0), (-4, 1, -1, -2), (-2, 1), (0, 0, -1)]
    recipe = d.choice(recipes)
    return [d.shape(3)], {"shape": recipe, "reverse": d.flag() and min(recipe) >= -1}


@draws("Concat")
def _concat(d):
    shape, count = d.shape(), d.randint(1, 4)
    axis = d.axis(shape)
    return [replaced(shape, axis, d.randint(1, 3)) for _ in range(count)], {"dim": axis, "num_args": count}


@draws("SliceChannel")
def _split(d):
    shape, count, each = d.shape(2), d.randint(1, 3), d.randint(1, 2)
    axis = d.axis(shape)
    return [replaced(shape, axis, count * each)], {
        "axis": axis,
        "num_outputs": count,
        "squeeze_axis": each == 1 and d.flag(),
    }


@draws("slice")
def _slice(d):
    shape = d.shape(1, 4, 4, 6)
    spans = [(None, None, None), (1, None, 2), (-3, -1, 1), (None, None, -1), (3, 0, -2), (0, 2, None)]
    return [shape], dict(
        zip(("begin", "end", "step"), zip(*d.choices(spans, k=d.randint(1, len(shape))), strict=True), strict=True)
    )


@draws("slice_axis")
def _slice_axis(d):
    shape = d.shape(1, 4, 4, 6)
    return [shape], {"axis": d.axis(shape), "begin": d.choice([0, 1, -4]), "end": d.choice([None, 3, -1])}


@draws("take")
def _take(d):
    shape = d.shape(1, 3)
    return [shape, whole(d.shape(1, 2), 6, -3)], {"axis": d.axis(shape), "mode": d.choice(["clip", "wrap"])}


@draws("pick")
def _pick(d):
    shape = d.shape(2)
    axis = d.axis(shape)
    index = whole(tuple(size for size in replaced(shape, axis, 0) if size), 6, -2)
    return [shape, index], {"axis": axis, "keepdims": d.flag(), "mode": d.choice(["clip", "wrap"])}


@draws("topk")
def _topk(d):
    shape = d.shape(1, 3, 2, 5)
    kind = d.choice(["value", "indices", "both", "mask"])
    return [shape], {"axis": d.axis(shape), "k": d.randint(1, 2), "ret_typ": kind, "is_ascend": d.flag()}


def _product(d, stack):
    (rows, inner, columns), turn_a, turn_b = d.ints(3, 1, 4), d.flag(), d.flag()
    a, b = (rows, inner)[:: -1 if turn_a else 1], (inner, columns)[:: -1 if turn_b else 1]
    return [(*stack, *a), (*stack, *b)], {"transpose_a": turn_a, "transpose_b": turn_b}


draws("dot")(lambda d: _product(d, ()))
draws("batch_dot", "_linalg_gemm2")(lambda d: _product(d, d.shape(1, 2)))


@draws("SequenceMask", "SequenceLast")
def _sequence(d):
    shape, axis = d.shape(2), d.randint(0, 1)
    return [shape, whole((shape[1 - axis],), shape[axis] + 1, 1)], {"use_sequence_length": True, "axis": axis}


@draws("Pad")
def _pad(d):
    rank = d.randint(2, 3)
    attrs = {"mode": d.choice(["constant", "edge", "reflect"]), "constant_value": d.number()}
    return [d.ints(2, 1, 2) + d.ints(rank, 3, 5)], attrs | {"pad_width": (0,) * 4 + d.ints(2 * rank, 0, 2)}


@draws("_contrib_BilinearResize2D")
def _resize(d):
    mode = d.choice(["size", "size", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"])
    by_scale = mode == "odd_scale" or d.flag()
    sizes = (
        {"scale_height": d.number(0.5, 2), "scale_width": d.number(0.5, 2)}
        if by_scale
        else {"height": d.randint(1, 9), "width": 4}
    )
    return [d.ints(2, 1, 2) + d.ints(2, 3, 10)], sizes | {"mode": mode, "align_corners": d.flag()}


@draws("ROIPooling", "_contrib_ROIAlign")
def _regions(d):
    corners = [(d.number(-2, 8), d.number(-2, 8)) for _ in range(4)]
    rois = [[d.randint(0, 1), x, y, x + d.number(0, 9), y + d.number(0, 9)] for x, y in corners]
    return [(2, 2, *d.ints(2, 4, 9)), np.float32(rois)], {
        "pooled_size": d.ints(2, 1, 4),
        "spatial_scale": d.number(0.3, 1),
    }


@draws("_contrib_box_nms")
def _suppression(d):
    corners = [(d.random(), d.random()) for _ in range(2 * 90)]
    rows = [[d.randint(0, 2), d.random(), x, y, x + d.uniform(0.1, 0.5), y + d.uniform(0.1, 0.5)] for x, y in corners]
    return [np.float32(rows).reshape(2, -1, 6)], {
        "overlap_thresh": d.number(0.1, 0.6),
        "valid_thresh": d.number(0, 0.3),
        "topk": d.choice([-1, 70]),
        "id_index": d.choice([-1, 0]),
        "background_id": d.choice([-1, 1]),
        "force_suppress": d.flag(),
    }


def _boxes(d, count, side=1.0):
    corners = [(d.uniform(0, 0.6), d.uniform(0, 0.6)) for _ in range(count)]
    return side * np.float32([[x, y, x + d.uniform(0.1, 0.4), y + d.uniform(0.1, 0.4)] for x, y in corners])


@draws("_contrib_MultiBoxTarget")
def _targets(d):
    labels = np.concatenate([np.float32(d.ints(8, 0, 2))[:, None], _boxes(d, 8)], axis=1).reshape(2, 4, 5)
    labels[1, d.randint(1, 4) :] = -1
    attrs = {"overlap_threshold": d.choice([0, 0.3, 0.5]), "negative_mining_ratio": d.choice([-1, 0.7, 2])}
    return [_boxes(d, 60)[None], labels, (2, 4, 60)], attrs | {"minimum_negative_samples": d.choice([0, 30])}


@draws("_contrib_MultiBoxDetection")
def _detections(d):
    attrs = {"threshold": d.number(0, 0.7), "nms_threshold": d.number(0, 0.6), "nms_topk": d.choice([-1, 9])}
    flags = {"clip": d.flag(), "force_suppress": d.flag(), "background_id": d.randint(0, 1)}
    return [uniform((2, 3, 30), 0, 1), (2, 120), _boxes(d, 30)[None]], attrs | flags


@draws("_contrib_MultiProposal")
def _proposals(d):
    batch, stride, ratios = d.randint(1, 2), d.choice([8, 16]), d.choice([(1,), (0.5, 1, 2), (0.6, 1.3)])
    info = np.float32([[d.uniform(2, 4) * stride, d.uniform(3, 5) * stride, d.number(0.5, 2)] for _ in range(batch)])
    return [uniform((batch, 4 * len(ratios), 4, 5), 0, 1), uniform((batch, 8 * len(ratios), 4, 5), -0.5, 0.5), info], {
        "scales": (1, 2.5),
        "ratios": ratios,
        "feature_stride": stride,
        "rpn_pre_nms_top_n": d.choice([-1, 10, 6000]),
        "rpn_post_nms_top_n": d.randint(3, 50),
        "rpn_min_size": d.randint(1, 12),
        "threshold": d.number(0.2, 0.8),
        "iou_loss": d.flag(),
        "output_score": d.flag(),
    }


def _position_sensitive(d, deformable):
    groups, parts = d.randint(1, 3), d.randint(1, 3)
    rois = np.concatenate([np.float32(d.ints(3, 0, 1))[:, None], _boxes(d, 3, 14) - 1], axis=1)
    attrs = {"output_dim": 4, "group_size": groups, "pooled_size": d.randint(1, 3), "spatial_scale": d.number(0.4, 1)}
    inputs = [(2, 4 * groups**2, 7, 8), rois]
    if deformable:
        inputs.append((3, d.choice([2, 4]), parts, parts))
        attrs |= {"part_size": parts, "sample_per_part": d.randint(1, 3), "trans_std": d.number(0.05, 0.3)}
    return inputs, attrs


draws("_contrib_PSROIPooling")(lambda d: _position_sensitive(d, deformable=False))
draws("_contrib_DeformablePSROIPooling")(lambda d: _position_sensitive(d, deformable=True))
draws("BilinearSampler")(lambda d: ([(2, 2, *d.ints(2, 1, 5)), (2, 2, *d.ints(2, 1, 4))], {}))


@draws("_contrib_DeformableConvolution")
def _deformable(d):
    sizes, kernel, stride, pad, moved = (
        d.ints(2, 3, 6),
        d.ints(2, 1, 3),
        d.ints(2, 1, 2),
        d.ints(2, 0, 1),
        d.randint(1, 2),
    )
    counts = [(size + 2 * p - k) // s + 1 for size, k, s, p in zip(sizes, kernel, stride, pad, strict=True)]
    attrs = {"kernel": kernel, "stride": stride, "pad": pad, "num_filter": 3, "num_deformable_group": moved}
    return [(2, 4, *sizes), (2, 2 * moved * prod(kernel), *counts), (3, 4, *kernel), (3,)], attrs


@draws("Correlation")
def _correlation(d):
    attrs = {"kernel_size": d.choice([1, 3]), "max_displacement": d.randint(0, 3), "pad_size": d.randint(1, 3)}
    return [(2, 2, *d.ints(2, 7, 9))] * 2, attrs | {
        "stride1": d.randint(1, 2),
        "stride2": d.randint(1, 2),
        "is_multiply": d.flag(),
    }


@draws("CTCLoss")
def _alignment(d):
    last, by_data, by_label = d.flag(), d.flag(), d.flag()
    lengths = np.float32(d.ints(3, 1, 3))
    label = np.where(np.arange(3) < lengths[:, None], np.reshape(d.ints(9, 1, 3), (3, 3)), 0).astype(np.float32) - last
    attrs = {"blank_label": "last" if last else "first", "use_data_lengths": by_data, "use_label_lengths": by_label}
    return [(7, 3, 4), label, *[whole((3,), 8, 5)] * by_data, *[lengths] * by_label], attrs | {"training": True}


@draws("_image_resize")
def _image_resize(d):
    shape = (*d.ints(d.randint(0, 1), 1, 2), *d.ints(2, 2, 12), d.choice([1, 3]))
    return [whole(shape, 256, dtype="uint8")], {
        "size": d.shape(1, 2, 2, 12),
        "keep_ratio": d.flag(),
        "interp": d.randint(0, 1),
    }


@draws("_linalg_trmm", "_linalg_trsm")
def _triangular(d):
    flags, (side, other) = {key: d.flag() for key in ("transpose", "rightside", "lower")}, d.ints(2, 1, 3)
    return [positive((2, side, side)), (2, *(side, other)[:: -1 if flags["rightside"] else 1])], flags | {
        "alpha": d.number()
    }
