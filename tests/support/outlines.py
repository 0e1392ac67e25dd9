"""Networks with the outline of well-known ones, for the tests of pictures."""

from support.graphs import Sketch


def residual_network(named=True, stages=3, units=3):
    """Without names, a node is called after its operator and its number."""
    s = Sketch()

    def add(op, *inputs, where, **attrs):
        name = f"net_{where}_{op.lower()}{len(s.nodes)}" if named else None
        return s.add(op, *inputs, name=name, **attrs)

    def convolve(x, where):
        weight = s.var(f"net_{where}_filter{len(s.nodes)}_weight")
        return add("Convolution", x, weight, where=where, kernel=(3, 3), pad=(1, 1), num_filter=4, no_bias=True)

    x = s.add("relu", convolve(s.var("data", (1, 3, 8, 8)), "first"), name="net_relu")
    for stage in range(1, stages + 1):
        for _ in range(units):
            where = f"stage{stage}"
            y = convolve(add("Activation", convolve(x, where), where=where, act_type="relu"), where)
            y = add("elemwise_add", add("_mul_scalar", y, where=where, scalar=2), x, where=where)
            x = add("Activation", y, where=where, act_type="relu")
    s.add("sum", s.add("Flatten", x, name="net_flatten"), name="net_sum")
    return s


def masked_encoder(layers=12):
    """As in a saved BERT, every layer's use of the mask comes first in the file, from the last layer down."""
    s = Sketch()
    mask = s.add("sign", s.var("lengths", (2, 4)), name="encoder_mask")
    masks = {index: s.add("abs", mask, name=f"encoder_layer{index}_mask") for index in reversed(range(layers))}
    x = s.add("Embedding", s.var("ids", (2,)), s.var("words_weight"), name="words", input_dim=9, output_dim=4)
    for index in range(layers):
        name = f"encoder_layer{index}"
        y = s.add("FullyConnected", x, s.var(f"{name}_query_weight"), name=f"{name}_query", num_hidden=4, no_bias=True)
        y = s.add("softmax", s.add("elemwise_mul", y, masks[index], name=f"{name}_masked"), name=f"{name}_softmax")
        x = s.add("elemwise_add", x, y, name=f"{name}_sum")
    s.add("sum", s.add("tanh", x, name="pooler"), name="score")
    return s


def fused_lstm():
    """As Gluon saves it: each weight is flattened, and all are joined."""
    s = Sketch()
    shapes = {"i2h_weight": (12, 3), "h2h_weight": (12, 3), "i2h_bias": (12,), "h2h_bias": (12,)}
    weights = [s.var(f"lstm_l{layer}_{name}", shape) for layer in range(2) for name, shape in shapes.items()]
    joined = s.add("_rnn_param_concat", *(s.add("Reshape", each, shape=(-1,)) for each in weights), dim=0, num_args=8)
    inputs = s.var("data", (5, 2, 3)), joined, s.var("h", (2, 2, 3)), s.var("c", (2, 2, 3))
    s.add("RNN", *inputs, name="rnn", mode="lstm", num_layers=2, state_size=3)
    return s


def loop():
    body = Sketch()
    total = body.add(
        "elemwise_add", body.add("sin", body.var("row"), name="inner_sin"), body.var("carry"), name="total"
    )
    s = Sketch()
    s.add(
        "_foreach",
        s.var("sequence", (6, 2, 5)),
        s.var("first", (2, 5)),
        name="loop",
        subgraphs=[body.document(body.add("_copy", total, name="emitted"), total)],
        num_args=3,
        num_outputs=2,
        num_out_data=1,
        in_data_locs=[0],
        in_state_locs=[1],
        remain_locs=[],
    )
    return s


def call_with_sparse_input():
    """Only the backward pass inside the call falls back."""
    body = Sketch()
    body.add("dot", body.add("square", body.var("rows"), name="squared"), body.var("table"), name="product")
    s = Sketch()
    s.add("_CachedOp", s.var("x", (4, 3)), s.var("w", (3, 2)), name="call", subgraphs=[body.document()])
    return s
