"""Small models with weights, for the tests of the export to PyTorch."""

from collections import Counter
from pathlib import Path

import numpy as np

import mxdc
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.graph import CLASSIC
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.registry import create, make

SAMPLE = Path(__file__).parents[2] / "samples" / "strokes"


class Net:
    def __init__(self):
        self.builder = GraphBuilder()
        self.rng = np.random.default_rng(0)
        self.weights = {}
        self.shapes = {}

    def variable(self, name, **attrs):
        return self.builder.add(make("null", **attrs), name).entry

    def input(self, name, *shape):
        self.shapes[name] = shape
        return self.variable(name)

    def weight(self, name, *shape, low=-0.5, **attrs):
        self.weights[name] = self.rng.uniform(low, low + 1, shape).astype("float32")
        return self.variable(name, **attrs)

    def add(self, op_name, *inputs, name=None, subgraphs=(), **attrs):
        text = {key: attribute_text(value) for key, value in attrs.items()}
        op = create(op_name, text, len(inputs), CLASSIC, subgraphs)
        return self.builder.add(
            op, f"{op_name.lower()}{len(self.builder.nodes)}" if name is None else name, inputs
        ).entry

    def conv(self, x, name, inputs, outputs, **attrs):
        weight = self.weight(f"{name}_weight", outputs, inputs, 3, 3, **attrs)
        return self.add(
            "Convolution", x, weight, name=name, kernel=(3, 3), pad=(1, 1), num_filter=outputs, no_bias=True
        )

    def norm(self, x, name, channels, **attrs):
        vectors = [self.weight(f"{name}_{slot}", channels, low=0.5) for slot in ("gamma", "beta", "mean", "var")]
        return self.add("BatchNorm", x, *vectors, name=name, **attrs)

    def graph(self, *heads):
        return self.builder.finish(heads)

    def model(self, *heads):
        return mxdc.Model(self.graph(*heads), self.weights).given(shapes=self.shapes)


def residual():
    """With each way in which a BatchNorm or a weight can train."""
    net = Net()
    x = net.conv(net.input("data", 4, 2, 6, 6), "stem", 2, 3, __lr_mult__=0)
    x = net.add("LeakyReLU", net.norm(x, "fixed", 3, momentum=0.7), net.weight("slope_gamma", 3), act_type="prelu")
    y = net.norm(net.conv(x, "body", 3, 3, __lr_mult__=2), "free", 3, fix_gamma=False, eps=1e-5)
    x = net.norm(net.add("elemwise_add", x, y), "still", 3, fix_gamma=False, use_global_stats=True)
    x = net.add("Pooling", x, kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    return net.model(net.add("FullyConnected", x, net.weight("top_weight", 5, 27), num_hidden=5, no_bias=True))


def recurrent():
    """A language model with tied weights, whose first state has a batch size that only inference tells."""
    net = Net()
    table = net.weight("table_weight", 7, 4)
    x = net.add("Embedding", net.input("words", 5, 3), table, input_dim=7, output_dim=4)
    state = net.add("_zeros", shape=(1, 0, 4))
    x = net.add("RNN", x, net.weight("lstm_parameters", 160), state, state, mode="lstm", state_size=4, num_layers=1)
    x = net.add("Dropout", x, p=0.5, axes=(0,))
    return net.model(net.add("FullyConnected", x, table, name="decoder", num_hidden=7, no_bias=True, flatten=False))


def with_control_flow():
    """A loop whose two states change places, and a branch."""
    body = Net()
    row, first, second, weight = map(body.variable, ("row", "first", "second", "step_weight"))
    mixed = body.add("FullyConnected", body.add("elemwise_add", row, first), weight, num_hidden=3, no_bias=True)
    new = body.add("tanh", mixed)
    step = body.graph(new, second, new)

    def branch(op_name, **attrs):
        inner = Net()
        return inner.graph(inner.add(op_name, inner.variable("value"), **attrs))

    net = Net()
    inputs = [net.input("data", 4, 2, 3), net.input("first", 2, 3), net.input("second", 2, 3)]
    places = {"in_data_locs": (0,), "in_state_locs": (1, 3), "remain_locs": (2,)}
    counts = {"num_args": 5, "num_outputs": 3, "num_out_data": 1}
    loop = net.add(
        "_foreach", *inputs, net.weight("step_weight", 3, 3), name="loop", subgraphs=(step,), **places, **counts
    )
    graphs = (branch("_greater_scalar", scalar=0), branch("sin"), branch("square"))
    places = {"cond_input_locs": (0,), "then_input_locs": (1,), "else_input_locs": (1,)}
    chosen = net.add(
        "_cond", net.input("flag", 1), loop, name="chosen", subgraphs=graphs, num_args=5, num_outputs=1, **places
    )
    return net.model(chosen, loop + 1)


def resnet(stages=("stage1_", "stage2_")):
    """Two stages of basic units, which are named as Gluon names them."""
    net = Net()
    counts = Counter()

    def conv_norm(x, stage, inputs, outputs, size, stride):
        number = counts[stage]
        counts[stage] += 1
        weight = net.weight(f"{stage}conv{number}_weight", outputs, inputs, size, size)
        window = {"kernel": (size, size), "pad": (size // 2,) * 2, "stride": (stride, stride)}
        x = net.add("Convolution", x, weight, name=f"{stage}conv{number}", num_filter=outputs, no_bias=True, **window)
        return net.norm(x, f"{stage}norm{number}", outputs, fix_gamma=False, eps=1e-5)

    x = net.add("relu", conv_norm(net.input("data", 2, 3, 8, 8), "", 3, 4, 3, 1), name="relu")
    for stage, inputs, outputs in [*[(stages[0], 4, 4)] * 3, (stages[1], 4, 8), (stages[1], 8, 8)]:
        y = conv_norm(x, stage, inputs, outputs, 3, outputs // inputs)
        y = conv_norm(net.add("relu", y, name=f"{stage}relu{counts[stage]}"), stage, outputs, outputs, 3, 1)
        x = x if inputs == outputs else conv_norm(x, stage, inputs, outputs, 1, 2)
        x = net.add("relu", net.add("elemwise_add", y, x), name=f"{stage}relu{counts[stage]}")
    x = net.add("Pooling", x, name="pool", global_pool=True, pool_type="avg")
    return net.model(
        net.add("FullyConnected", x, net.weight("fc_weight", 5, 8), net.weight("fc_bias", 5), name="fc", num_hidden=5)
    )


def unrolled(length, layers, result, sliced):
    """Stacked gated cells with two states. In `layers`, "f" goes forward and "b" goes back."""
    net = Net()
    data = net.input("data", 2, length, 3)
    if sliced:
        steps = [net.add("Flatten", net.add("slice_axis", data, axis=1, begin=t, end=t + 1)) for t in range(length)]
    else:
        first = net.add("SliceChannel", data, num_outputs=length, squeeze_axis=True)
        steps = list(range(first, first + length))
    for layer, direction in enumerate(layers):
        weights = [net.weight(f"cell{layer}_{name}_weight", 6, 3) for name in ("i2h", "h2h")]
        state = memory = net.add("_zeros", shape=(0, 3))
        for t in range(length)[:: 1 if direction == "f" else -1]:
            parts = [
                net.add("FullyConnected", *pair, num_hidden=6, no_bias=True)
                for pair in zip((steps[t], state), weights, strict=True)
            ]
            gate = net.add("SliceChannel", net.add("elemwise_add", *parts), num_outputs=2)
            memory = net.add("elemwise_add", net.add("elemwise_mul", net.add("sigmoid", gate), memory), gate + 1)
            state = net.add("tanh", memory)
            steps[t] = net.add("Dropout", state, p=0.1)
    chosen = {"all": steps, "last": steps[-1:], "every third": steps[2::3]}[result]
    return net.model(net.add("Concat", *(net.add("expand_dims", each, axis=1) for each in chosen)))
