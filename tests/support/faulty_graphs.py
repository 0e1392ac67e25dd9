"""Small graphs with one of MXNet's faults each, and a look-alike without it. The opt-in tests run them all there."""

from typing import NamedTuple

import numpy as np

import mxdc
from support.fault_search import model_of, saved
from support.graphs import Sketch, output
from support.mxnet_gradients import Job

ROW = (3,)
IMAGE = (1, 2, 4, 4)
PHOTO = (3, 4, 3)


class Pair(NamedTuple):
    rule: str
    faulty: Job
    sound: Job | None = None


def job(build, shapes, reqs=None, static=False, training=True, numpy=False, **values):
    """`build` gets a sketch and the variables. Their req is write where `reqs` is silent, and null for `values`."""
    rng = np.random.RandomState(1)
    inputs = {name: rng.uniform(-0.9, 0.9, shape).astype("float32") for name, shape in shapes.items()}
    old = {name: rng.uniform(1, 2, shape).astype("float32") for name, shape in shapes.items()}
    inputs |= {name: np.float32(value) for name, value in values.items()}
    s = Sketch()
    graph, names = saved(s, [s.add("sin", s.add("tanh", build(s, *map(s.var, inputs))))])
    if numpy:
        graph["attrs"] = Sketch(10901, True).attrs
    reqs = dict.fromkeys(names, "null") | dict.fromkeys(shapes, "write") | (reqs or {})
    made = Job(graph, inputs, reqs, [], old, static, training)
    (result,) = mxdc.run(model_of(made), train=training).values()
    return made._replace(head_grads=[rng.uniform(0.5, 1.5, result.shape).astype("float32")])


def inner(build, *names):
    s = Sketch()
    heads = build(s, *map(s.var, names))
    return saved(s, heads if isinstance(heads, tuple) else [heads])


def foreach(s, body, rows, **weights):
    graph, names = inner(body, "row", *weights)
    places = {"in_data_locs": (names.index("row"),), "remain_locs": tuple(map(names.index, weights))}
    counts = {"num_args": len(names) + 1, "num_outputs": 1, "num_out_data": 1}
    return s.add("_foreach", rows, *weights.values(), subgraphs=[graph], in_state_locs=(), **places, **counts)


def cond(s, then, otherwise, flag, **inputs):
    graphs, names = zip(*(inner(branch, *inputs) for branch in (then, otherwise)), strict=True)
    condition, _ = inner(lambda s, flag: s.add("_copy", flag), "flag")
    then_locs, else_locs = (tuple(1 + list(inputs).index(name) for name in each) for each in names)
    places = {"cond_input_locs": (0,), "then_input_locs": then_locs, "else_input_locs": else_locs}
    counts = {"num_args": len(inputs) + 4, "num_outputs": 1}
    return s.add("_cond", flag, *inputs.values(), subgraphs=[condition, *graphs], **places, **counts)


def while_loop(s, start, weight, limit=None):
    def step(s, count, h, w):
        return s.add("_plus_scalar", count, scalar=1), s.add("tanh", s.add("broadcast_add", h, w))

    body, _ = inner(step, "count", "h", "w")
    inputs = [s.add("_zeros", shape=(1,), dtype="float32"), start, weight]
    if limit is None:
        condition, _ = inner(lambda s, count: s.add("_lesser_scalar", count, scalar=3), "count")
    else:
        condition, _ = inner(lambda s, count, limit: s.add("_lesser", count, limit), "count", "limit")
        inputs.append(limit)
    places = {"cond_input_locs": (0, 3)[: len(inputs) - 2], "func_input_locs": (0, 1, 2), "func_var_locs": (0, 1)}
    counts = {"num_args": len(inputs) + 2, "num_outputs": 2, "num_out_data": 0, "max_iterations": 3}
    return output(s.add("_while_loop", *inputs, subgraphs=[condition, body], **places, **counts), 1)


def _scaled_and_shifted(join, rows=4):
    def body(s, row, scale, shift):
        return s.add("cos", s.add(join, s.add("elemwise_mul", row, scale), shift))

    shapes = {"x": (rows, 3), "scale": ROW, "shift": ROW}
    return job(lambda s, x, scale, shift: foreach(s, body, x, scale=scale, shift=shift), shapes)


def _frozen_term(name, **attrs):
    """The operator `name` writes the gradient that a frozen `b` shares with `sin`."""

    def build(s, x, b):
        return s.add(name, s.add("elemwise_add", s.add("sin", x), b), **attrs)

    return job(build, {"x": (2, 3), "b": (2, 3)}, {"b": "null"}, static=True)


def _nested(name, **attrs):
    """A loop in a branch, with an operator on its weight."""

    def body(s, row, w):
        return s.add("tanh", s.add("broadcast_mul", row, s.add(name, w, **attrs)))

    def branch(s, x, w):
        return s.add("sin", foreach(s, body, x, w=w))

    return job(lambda s, x, w, flag: cond(s, branch, branch, flag, x=x, w=w), {"x": (4, 3), "w": ROW}, flag=[1])


def _branches(then, otherwise):
    return job(lambda s, a, b, flag: cond(s, then, otherwise, flag, a=a, b=b), {"a": ROW, "b": ROW}, flag=[0])


def _product(s, a, b):
    return s.add("elemwise_mul", a, b)


def _long_sum(count):
    def build(s, x, w):
        y = s.add("elemwise_mul", x, s.add("mean", w, axis=0))
        for index in range(count):
            y = s.add(
                "broadcast_add", s.add("tanh", y), s.add("sum", s.add("_mul_scalar", w, scalar=index / 20), axis=0)
            )
        return y

    return job(build, {"x": ROW, "w": (2, 3)}, static=True)


def _dense_twice(reqs):
    def build(s, x, w, b):
        return s.add(
            "FullyConnected", s.add("tanh", s.add("FullyConnected", x, w, b, num_hidden=3)), w, b, num_hidden=3
        )

    return job(build, {"x": (2, 3), "w": (3, 3), "b": ROW}, reqs)


def _beside_hard_sigmoid(join):
    def build(s, x, z):
        return s.add(join, s.add("hard_sigmoid", s.add("sin", x)), s.add("sin", z))

    return job(build, {"x": ROW, "z": ROW})


def _regression(before):
    def build(s, x, target):
        return s.add("LinearRegressionOutput", x, s.add(before, s.add("elemwise_mul", x, target)))

    return job(build, {"x": (2, 3)}, target=np.ones((2, 3)))


def _with_statistics(name, *weights, **attrs):
    def build(s, x, *others):
        node = s.add(name, x, *others, output_mean_var=True, **attrs)
        return s.add("Concat", *(s.add("Reshape", output(node, i), shape=(-1,)) for i in range(3)), dim=0, num_args=3)

    return job(build, {"x": (4, 3), "gamma": ROW, "beta": ROW}, **dict.fromkeys(weights, np.ones(3)))


def single(name, *shapes, reqs=None, training=True, numpy=False, **attrs):
    """One operator, behind another so that its first input's gradient is planned memory."""

    def build(s, first, *others):
        return s.add(name, first if reqs else s.add("sin", first), *others, **attrs)

    return job(build, {f"x{index}": shape for index, shape in enumerate(shapes)}, reqs, False, training, numpy)


def _centred_boxes(**formats):
    boxes = [[0, 0.9, 2, 2, 1, 1], [1, 0.8, 2, 2.1, 1, 1], [1, 0.7, 5, 5, 6, 6]]

    def build(s, nudge, boxes):
        moved = s.add("broadcast_add", boxes, s.add("_mul_scalar", nudge, scalar=0.01))
        return s.add("_mul_scalar", s.add("_contrib_box_nms", moved, **formats), scalar=0.2)

    return job(build, {"nudge": (3, 6)}, boxes=boxes)


def pairs():
    add = {"x0": "add"}
    zeros = {"shape": ROW, "dtype": "float32"}
    attention = ("_contrib_interleaved_matmul_encdec_qk", (3, 2, 4), (2, 2, 8))
    factor = {"min_factor": 0.7, "max_factor": 0.7}
    overhanging = {"kernel": (3, 3), "stride": (2, 2), "pool_type": "avg", "pooling_convention": "full"}
    from_zeros = job(lambda s, w: while_loop(s, s.add("_zeros", **zeros), w), {"w": ROW})
    counted = job(while_loop, {"x": ROW, "w": ROW})
    return {
        "null ignored": Pair("null-shared", _frozen_term("transpose"), _frozen_term("SwapAxis", dim1=0, dim2=1)),
        "null in place": Pair("null-shared", _frozen_term("cos"), _frozen_term("Reshape", shape=(6,))),
        "sum in a loop": Pair("add-shared", _scaled_and_shifted("elemwise_add"), _scaled_and_shifted("broadcast_add")),
        "one step": Pair("add-shared", _scaled_and_shifted("elemwise_add", 2), _scaled_and_shifted("elemwise_add", 1)),
        "clip two levels down": Pair("add-ignored", _nested("clip", a_min=-1, a_max=1), _nested("sin")),
        "mean two levels down": Pair("add-ignored", _nested("mean"), _nested("sum")),
        "mean": Pair("add-ignored", single("mean", (2, 3), reqs=add, axis=0), single("mean", (1, 3), reqs=add, axis=0)),
        "gemm2": Pair("add-ignored", single("_linalg_gemm2", (2, 3), (3, 3), reqs=add)),
        "mean in a long sum": Pair("add-ignored", _long_sum(8), _long_sum(6)),
        "other branch": Pair(
            "stale-branch", _branches(_product, lambda s, a, b: s.add("sin", a)), _branches(_product, _product)
        ),
        "branch without a gradient": Pair(
            "backward-raises", _branches(lambda s, a, b: s.add("floor", _product(s, a, b)), _product)
        ),
        "state from zeros": Pair("lost-state", from_zeros, counted),
        "limit as an input": Pair("backward-raises", job(while_loop, {"x": ROW, "w": ROW}, limit=[3])),
        "computed labels": Pair("unwritten-gradient", _regression("sin"), _regression("BlockGrad")),
        "frozen weight": Pair("wrong-gradient", _dense_twice({"w": "null"}), _dense_twice({"b": "null"})),
        "fixed queries": Pair(
            "wrong-gradient", single(*attention, reqs={"x0": "null"}, heads=2), single(*attention, heads=2)
        ),
        "hard_sigmoid": Pair(
            "wrong-gradient", _beside_hard_sigmoid("elemwise_add"), _beside_hard_sigmoid("elemwise_mul")
        ),
        "maxima": Pair("predict-max-pool", single("Pooling", IMAGE, kernel=(2, 2), training=False)),
        "overhang": Pair("wrong-gradient", single("Pooling", (1, 1, 6, 6), **overhanging)),
        "selu": Pair("wrong-gradient", single("LeakyReLU", (4, 4), act_type="selu")),
        "prelu": Pair("wrong-gradient", single("LeakyReLU", IMAGE, (2,), act_type="prelu")),
        "instances": Pair("wrong-gradient", single("SoftmaxActivation", (2, 3, 4))),
        "flip": Pair("wrong-gradient", single("_image_flip_top_bottom", PHOTO)),
        "to tensor": Pair("wrong-gradient", single("_image_to_tensor", PHOTO)),
        "contrast": Pair("wrong-gradient", single("_image_random_contrast", PHOTO, **factor)),
        "saturation": Pair("wrong-gradient", single("_image_random_saturation", PHOTO, **factor)),
        "layer statistics": Pair("wrong-gradient", _with_statistics("LayerNorm")),
        "batch statistics": Pair("wrong-gradient", _with_statistics("BatchNorm", "mean", "var", fix_gamma=False)),
        "to corners": Pair("wrong-gradient", _centred_boxes(in_format="center")),
        "to centres": Pair("wrong-gradient", _centred_boxes(out_format="center")),
        "var": Pair("wrong-gradient", single("_npi_var", (3, 4), numpy=True, axis=1, ddof=1)),
        "std": Pair("wrong-gradient", single("_npi_std", (3, 4), numpy=True, axis=0, keepdims=True)),
        "rot90": Pair("wrong-gradient", single("_npi_rot90", (3, 4), numpy=True, k=3, axes=(0, 1))),
        "atleast": Pair("wrong-gradient", single("_npi_atleast_3d", ROW, numpy=True, num_args=1)),
        "arctan2": Pair("wrong-gradient", single("_npi_rarctan2_scalar", ROW, numpy=True, scalar=0.5)),
        "matmul": Pair("wrong-gradient", single("_npi_matmul", (2, 1, 3, 4), (3, 4, 2), numpy=True)),
    }
