import numpy as np

from support.examples import Example, positive, uniform
from support.graphs import Sketch


def graph(*steps, variables="x", heads=1):
    """Each step is an operator and its attributes; the first reads all the variables, the others the step before."""
    s = Sketch()
    entries = [s.var(name) for name in variables.split()]
    for op, attrs in steps:
        entries = [s.add(op, *entries, **attrs)]
    return s.graph(*entries * heads)


def layer_and_norm():
    s = Sketch()
    y = s.add("FullyConnected", s.var("x"), s.var("w"), num_hidden=3, no_bias=True)
    s.add("tanh", s.add("BatchNorm", y, *map(s.var, ("gamma", "beta", "mean", "var")), fix_gamma=False))
    return s.graph()


def counting_up():
    s = Sketch()
    count, state = s.add("_plus_scalar", s.var("count"), scalar=1), s.add("sin", s.var("state"))
    return s.graph(state, count, state)


TANH = ("tanh", {})
PRODUCT = graph(("elemwise_mul", {}), TANH, variables="a b")
STEP = graph(("elemwise_mul", {}), TANH, variables="row state", heads=2)
SCAN = {
    "num_args": 3,
    "num_outputs": 2,
    "num_out_data": 1,
    "in_data_locs": [0],
    "in_state_locs": [1],
    "remain_locs": [],
}
REPEAT = {"num_args": 4, "num_outputs": 3, "num_out_data": 1, "max_iterations": 3, "cond_input_locs": [1]}
REPEAT |= {"func_input_locs": [0, 1], "func_var_locs": [1, 0]}
BRANCH = {"num_args": 6, "num_outputs": 1, "cond_input_locs": [0], "then_input_locs": [1, 2], "else_input_locs": [2]}
BELOW_TWO = graph(("_lesser_scalar", {"scalar": 2}))

EXAMPLES = [
    Example("_CachedOp", [(2, 3), (2, 3)], subgraphs=(PRODUCT,)),
    Example("_foreach", [(4, 3), (3,)], SCAN, subgraphs=(STEP,)),
    Example("_foreach", [(4,), (1,)], SCAN, subgraphs=(STEP,)),
    *(
        Example(
            "_while_loop",
            [(3,), uniform((1,), start, start + 0.5)],
            REPEAT,
            subgraphs=(BELOW_TWO, counting_up()),
        )
        for start in (-5, 0.2, 3)  # it reaches the limit, stops early, and never starts
    ),
    *(
        Example("_cond", [np.float32([flag]), (2, 3), (2, 3)], BRANCH, subgraphs=(BELOW_TWO, PRODUCT, graph(TANH)))
        for flag in (0, 5)
    ),
    Example("_fused_layer", [(2, 4), (3, 4), (3,), (3,), (3,), positive((3,))], subgraphs=(layer_and_norm(),)),
    Example(
        "_sg_mkldnn_conv",
        [(1, 2, 4, 4), (3, 2, 2, 2), (3,)],
        {"with_act": True},
        subgraphs=(graph(("Convolution", {"kernel": (2, 2), "num_filter": 3}), TANH, variables="x w b"),),
    ),
    Example(
        "_sg_mkldnn_fully_connected",
        [(2, 4), (3, 4), (3,)],
        {"with_eltwise": True},
        subgraphs=(graph(("FullyConnected", {"num_hidden": 3}), TANH, variables="x w b"),),
    ),
    Example(
        "_sg_mkldnn_selfatt_qk",
        [(3, 2, 12)],
        {"heads": 2},
        subgraphs=(graph(("_contrib_interleaved_matmul_selfatt_qk", {"heads": 2})),),
    ),
    Example(
        "_sg_mkldnn_selfatt_valatt",
        [(3, 2, 12), (4, 3, 3)],
        {"heads": 2},
        subgraphs=(graph(("_contrib_interleaved_matmul_selfatt_valatt", {"heads": 2}), variables="x scores"),),
    ),
    Example("_sg_onednn_batch_dot", [(2, 3, 4), (2, 4, 2)], subgraphs=(graph(("batch_dot", {}), variables="a b"),)),
]
