"""The forms that are measured: every example of the tests, random draws, and attributes that select another kernel."""

from itertools import product

import numpy as np

from support import pinning_examples
from support.examples import Example, all_examples, positive, uniform, whole
from support.random_examples import DRAWS, random_example

DRAWS_EACH = 4
MORE_DRAWS = dict.fromkeys(("Pooling", "RNN", "Convolution", "Deconvolution", "BatchNorm", "LeakyReLU"), 24)
# Their mathematics does not depend on the mode, but their kernels look at it.
TOLD_THE_MODE = (
    "Pooling",
    "LRN",
    "RNN",
    "Activation",
    "CTCLoss",
    "softmax",
    "log_softmax",
    "InstanceNorm",
    "Convolution",
)
IMAGE = (2, 3, 4, 4)
STATISTICS = [positive((3,)), (3,), (3,), positive((3,))]


def _recurrent():
    steps = 4
    batch = 2
    features = 3
    hidden = 4
    for mode, layers, ways in product(("rnn_relu", "rnn_tanh", "gru", "lstm"), (1, 2, 3), (1, 2)):
        gates = {"lstm": 4, "gru": 3}.get(mode, 1)
        widths = [features] + [hidden * ways] * (layers - 1)
        count = sum(ways * gates * hidden * (width + hidden + 2) for width in widths)
        states = [(layers * ways, batch, hidden)] * (2 if mode == "lstm" else 1)
        for with_states in (False, True):
            attrs = {"mode": mode, "num_layers": layers, "bidirectional": ways == 2, "state_outputs": with_states}
            inputs = [(steps, batch, features), uniform((count,), -0.7, 0.7), *states]
            yield Example("RNN", inputs, attrs | {"state_size": hidden})


def _other_kernels():
    for turns in range(4):
        yield Example("_npi_rot90", [(2, 3)], {"k": turns, "axes": (0, 1)})
    for shapes in ([(2, 3), (3, 4)], [(3,), (2, 3, 4)], [(2, 3), (3,)]):
        yield Example("_npi_dot", shapes)
    yield Example("_contrib_BatchNormWithReLU", [IMAGE, *STATISTICS], {"fix_gamma": False})
    for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
        for shape in ((5,), (3, 4), (2, 3, 4), IMAGE):
            yield Example("Activation", [shape], {"act_type": kind})
    for kind in ("leaky", "elu", "selu", "gelu"):
        yield Example("LeakyReLU", [(3, 4)], {"act_type": kind})
    for fixed in (False, True):
        for stored in (False, True):
            for shape in ((4, 3), IMAGE):
                yield Example("BatchNorm", [shape, *STATISTICS], {"fix_gamma": fixed, "use_global_stats": stored})
    for name in ("sum", "mean", "nansum", "max", "norm", "_npi_sum", "_npi_mean"):
        yield Example(name, [(4, 4)], {"axis": 0})
        yield Example(name, [(1, 4)], {"axis": 0})
        yield Example(name, [(3, 4)])
    for name in ("softmax", "log_softmax"):
        for axis in (0, -1):
            yield Example(name, [(4, 4)], {"axis": axis})
    for name in ("add", "sub", "mul", "div", "maximum", "minimum", "hypot", "power"):
        yield Example(f"broadcast_{name}", [positive((3, 4)), positive((3, 4))])
    for name in ("broadcast_to", "broadcast_axis", "tile", "repeat", "transpose"):  # forms that change nothing
        attrs = {"broadcast_to": {"shape": (3, 4)}, "tile": {"reps": (1, 1)}, "repeat": {"repeats": 1, "axis": 0}}
        yield Example(name, [(3, 4)], (attrs | {"transpose": {"axes": (0, 1)}}).get(name, {}))
    yield Example("Cast", [(3, 4)], {"dtype": "float32"})
    yield Example("Cast", [(3, 4)], {"dtype": "float64"})
    yield Example("Dropout", [(3, 4)], {"p": 0})
    yield Example("SwapAxis", [(3, 4)], {"dim1": 0, "dim2": 0})
    yield Example("where", [whole((3, 4), 2), (3, 4), (3, 4)])
    yield Example("SequenceMask", [(3, 4)])
    yield Example("SequenceReverse", [(3, 4, 2)])
    yield Example("SequenceReverse", [(3, 2, 2), np.float32([3, 3])], {"use_sequence_length": True})
    yield Example("SequenceReverse", [(3, 2, 2), np.float32([2, 1])], {"use_sequence_length": True})
    for mode in ("constant", "edge", "reflect"):
        yield Example("Pad", [IMAGE], {"mode": mode, "pad_width": (0, 0, 0, 0, 1, 1, 1, 1)})
    for size in (2, 4, 6):
        yield Example("_contrib_BilinearResize2D", [IMAGE], {"height": size, "width": size})
        yield Example("_contrib_AdaptiveAvgPooling2D", [IMAGE], {"output_size": size})
    for kind in ("max", "avg", "sum"):
        yield Example("Pooling", [IMAGE], {"kernel": (3, 3), "pad": (1, 1), "pool_type": kind})
        yield Example("Pooling", [IMAGE], {"kernel": (1, 1), "global_pool": True, "pool_type": kind})


def _is_measurable(example):
    op = example.op()
    if op.refusal or op.internal or op.is_custom or example.subgraphs or example.stypes:
        return False
    values = example.values()
    if op.name == "prod" and not values[0].all():  # a fault of the values, which `check` does not see
        return False
    is_small = all(0 < value.size <= 2000 for value in values)
    return op.has_gradient and is_small and any(value.dtype == np.float32 for value in values)


def all_forms():
    """Each in training mode, and those whose operator depends on the mode in predict mode too."""
    drawn = [random_example(name, seed) for name in DRAWS for seed in range(MORE_DRAWS.get(name, DRAWS_EACH))]
    examples = [*all_examples(), *pinning_examples.SENSITIVE, *pinning_examples.RUNNABLE, *drawn]
    examples += [*_other_kernels(), *_recurrent()]
    forms = {}
    for example in filter(_is_measurable, examples):
        op = example.op()
        modes = (True, False) if op.modal or op.name in TOLD_THE_MODE else (True,)
        shapes = tuple(value.shape for value in example.values())
        for training in modes:
            forms[example.label, shapes, example.dialect, training] = example._replace(training=training)
    return list(forms.values())
