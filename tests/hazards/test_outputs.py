"""`wrong-output` and `repair --inference`. The opt-in tests hold the same graphs, and random ones, to real MXNet."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.hazards.mxnet.fusion import fused_chains
from support.graphs import Sketch
from support.inference_networks import predicts_rightly, random_network

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")
RESIDUAL = Path(__file__).parents[2] / "samples" / "residual.py"


class Layers(Sketch):
    def __init__(self):
        super().__init__()
        self.data = self.var("data", (2, 4, 4, 4))

    def weights(self, count):
        return [self.var(f"w{len(self.nodes)}") for _ in range(count)]

    def conv(self, x, name=None):
        return self.add("Convolution", x, *self.weights(2), kernel=(1, 1), num_filter=4, name=name)

    def dense(self, x, name=None):
        return self.add("FullyConnected", x, *self.weights(2), num_hidden=4, name=name)

    def norm(self, x, axis=1):
        return self.add("BatchNorm", x, *self.weights(4), fix_gamma=False, axis=axis)

    def tanh(self, x):
        return self.add("Activation", x, act_type="tanh")

    def sum(self, x, y):
        return self.add("elemwise_add", x, y)


def shortcut_before_activation(s):
    a = s.conv(s.data, "culprit")
    return [s.sum(a, s.conv(s.tanh(a)))]


def shortcut_after_activation(s):
    a = s.tanh(s.conv(s.data))
    return [s.sum(a, s.conv(a))]


def sum_taken_by_another_chain(s):
    a = s.conv(s.data)
    b = s.conv(s.data, "culprit")
    return [s.add("broadcast_add", s.sum(a, b), s.norm(b))]


def sum_that_is_not_fused(s):
    b = s.conv(s.data)
    return [s.add("broadcast_add", s.add("broadcast_add", s.conv(s.data), b), s.norm(b))]


def inner_value_as_an_output(s):
    a = s.conv(s.data, "culprit")
    return [s.tanh(s.add("_copy", a)), a]


def dense_layer_with_the_activation_last(s):
    a = s.dense(s.data, "culprit")
    return [s.sum(s.add("sin", a), s.tanh(a))]


def dense_layer_with_the_activation_first(s):
    a = s.dense(s.data)
    return [s.sum(s.tanh(a), s.add("sin", a))]


def doubled(s):
    a = s.conv(s.data, "culprit")
    return [s.sum(a, a)]


WRONG = [
    shortcut_before_activation,
    sum_taken_by_another_chain,
    inner_value_as_an_output,
    dense_layer_with_the_activation_last,
    doubled,
    lambda s: [s.norm(s.conv(s.data, "culprit"), axis=3)],
    lambda s: [s.add("SoftmaxOutput", s.data, s.var("label"), name="culprit")],
]
RIGHT = [
    shortcut_after_activation,
    sum_that_is_not_fused,
    dense_layer_with_the_activation_first,
    lambda s: [s.add("SoftmaxOutput", s.data, s.var("label"), multi_output=True)],
    lambda s: [s.add("SoftmaxOutput", s.add("Reshape", s.data, shape=(2, 4, 16)), s.var("label"))],
]


def built(build):
    s = Layers()
    model = s.model(*build(s))
    rng = np.random.default_rng(0)
    shapes = {name: mxdc.infer(model)[name].shape for name in model.variable_names}
    return model, {
        name: np.float32(rng.uniform(-0.5 if len(shape) > 1 else 0.5, 0.7, shape)) for name, shape in shapes.items()
    }


def findings(model, **options):
    return [each for each in mxdc.check(model, mxdc.RunOptions(**options)) if each.rule == "wrong-output"]


@pytest.mark.parametrize("build", WRONG)
def test_a_wrong_output_is_named_and_repaired(build):
    model, _ = built(build)
    (finding,) = findings(model)
    assert (finding.severity, finding.nodes[0]) == ("warning", "culprit")
    assert "MXNET_" in finding.help
    repair = mxdc.repair(model, inference=True)
    assert (len(repair.changes), repair.remaining) == (1, [])
    assert set(repair.model.variable_names) == set(model.variable_names)
    assert findings(model, onednn=False) == findings(model, release="1.6.0") == []


@pytest.mark.parametrize("build", RIGHT)
def test_a_look_alike_is_left_alone(build):
    model, _ = built(build)
    assert findings(model) == mxdc.repair(model, inference=True).changes == []


@pytest.mark.oracle
@pytest.mark.parametrize("release", ["1.8.0.post0", "1.9.1"])
def test_mxnet_is_wrong_on_exactly_these_graphs(release):
    wrong = [built(build) for build in WRONG if release == "1.9.1" or build is not inner_value_as_an_output]
    repaired = [(mxdc.repair(model, inference=True).model, values) for model, values in wrong]
    assert not any(predicts_rightly(wrong, release))
    assert all(predicts_rightly([*repaired, *map(built, RIGHT)], release))


def test_a_repair_keeps_every_other_fusion():
    s = Layers()
    a = s.norm(s.conv(s.data))
    model = s.model(s.tanh(s.sum(a, s.norm(s.conv(s.tanh(a))))))
    state = mxdc.repair(model, inference=True).model.inner
    chains = [[node.op.name for node in chain.nodes] for chain in fused_chains(state.graph, state.facts, 9)]
    assert chains == [
        ["Convolution", "BatchNorm", "LeakyReLU"],
        ["Convolution", "BatchNorm", "elemwise_add", "Activation"],
    ]


def test_a_block_gets_a_note_and_release_2_nothing():
    model, _ = built(shortcut_before_activation)
    assert [each.severity for each in findings(model, executor="gluon")] == ["note"]
    assert findings(model, release="2.0.0b1") == []


def test_what_has_no_repair_remains():
    s = Sketch()
    inputs = [s.var("data", (4, 2, 2)), *map(s.var, ("weights", "state", "lengths"))]
    s.add("RNN", *inputs, mode="gru", state_size=3, num_layers=1, use_sequence_length=True)
    assert [each.rule for each in mxdc.repair(s.model(), inference=True).remaining] == ["wrong-output"]


@pytest.mark.parametrize(("shortcut", "count"), [("int8", 1), ("uint8", 0)])
def test_an_int8_shortcut_under_a_relu_is_flagged(shortcut, count):
    body = Sketch()
    product = body.add("Convolution", body.var("x"), body.var("w"), kernel=(1, 1), num_filter=4, no_bias=True)
    body.add("Activation", body.add("elemwise_add", product, body.var("shortcut")), act_type="relu")
    s = Layers()
    x, other = (
        s.add("_contrib_quantize_v2", s.data, out_type=dtype, min_calib_range=0, max_calib_range=1)
        for dtype in ("uint8", shortcut)
    )
    ranges = [[entry[0], index, 0] for entry in (x, other) for index in (1, 2)]
    settings = {
        "quantized": True,
        "with_sum": True,
        "with_postsum_act": True,
        "min_calib_range": 0,
        "max_calib_range": 6,
    }
    s.add("_sg_mkldnn_conv", x, s.var("w"), other, *ranges, subgraphs=[body.document()], **settings)
    assert len(findings(s.model())) == count


@pytest.mark.parametrize("command", [("run",), ("export", "-o", "out.onnx"), ("export", "-o", "out.py")])
def test_run_and_export_warn_in_one_line(cli, command):
    assert cli("trace", RESIDUAL).status == 0
    status, _, err = cli(*command)
    assert (status, sum("warning[wrong-output]" in line and "`stem`" in line for line in err.splitlines())) == (0, 1)
    assert cli("repair", "--inference", "-o", "right.json").status == 0
    assert "wrong-output" not in cli(command[0], "right.json", *command[1:]).err


def test_a_repair_of_gradients_leaves_outputs_to_inference(cli):
    status, out, err = cli("repair", RESIDUAL)
    assert (status, "unchanged" in out, "--inference" in err) == (0, True, True)


@pytest.mark.oracle
def test_random_networks():
    first, count = map(int, os.environ.get("MXDC_SEARCH", "1000:500").split(":"))
    cases = [random_network(seed) for seed in range(first, first + count)]
    flagged = [bool(findings(model)) for model, _ in cases]
    verdicts = [{True: "right", False: "wrong", None: "raises"}[each] for each in predicts_rightly(cases)]
    counts = Counter(zip(verdicts, flagged, strict=True))
    print(counts)
    assert counts["wrong", False] == counts["raises", False] == 0
    assert counts["right", True] <= 0.02 * verdicts.count("right")
    faulty = [case for case, is_flagged in zip(cases, flagged, strict=True) if is_flagged]
    assert all(predicts_rightly([(mxdc.repair(model, inference=True).model, values) for model, values in faulty]))
