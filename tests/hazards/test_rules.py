"""Each rule fires on its fault and stays quiet on a look-alike."""

import json
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.hazards.mxnet.conditions import CONDITIONS
from mxdc.hazards.mxnet.measured import table
from mxdc.hazards.rules import all_rules
from mxdc.ops.base.registry import find
from support.graphs import Sketch
from support.networks import convnet, convnet_weights, embedding_twice, shared_gradient

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")


def found(sketch, weights=None, stypes=None, **options):
    return {each.rule: each for each in mxdc.check(sketch.model(weights=weights).given(stypes=stypes), **options)}


def chain(*steps, shape=(2, 2)):
    """Operators applied in turn to `x`; a step is a name, or (name, attributes, further inputs' names)."""
    s = Sketch()
    x = s.var("x", shape)
    for step in steps:
        name, attrs, *others = (step, {}) if isinstance(step, str) else step
        x = s.add(name, x, *map(s.var, others), **attrs)
    return s


def tied():
    s = embedding_twice()
    s.add("FullyConnected", [len(s.nodes) - 1, 0, 0], [1, 0, 0], num_hidden=20, no_bias=True)
    return s


def summed(count):
    s = Sketch()
    x = s.var("x", (2,))
    y = s.add("sin", x)
    for index in range(count):
        y = s.add("elemwise_add", s.add("elemwise_add", y, x), s.add("_mul_scalar", x, scalar=index + 2))
    s.add("square", y)
    return s


CLIP, POOL = ("clip", {"a_min": 0, "a_max": 1}), ("Pooling", {"kernel": (1, 1)})
DENSE = ("FullyConnected", {"num_hidden": 2}, "w", "bias")
ADD, STATIC = ("elemwise_add", {}, "b"), {"static_alloc": True}
CASES = {  # rule: the arguments of a graph that has the fault, and of one that does not
    "null-shared": [
        (shared_gradient(), STATIC | {"grad_req": {"b": "null"}}),
        (shared_gradient(), {"grad_req": {"b": "null"}}),
    ],
    "add-shared": [(shared_gradient(), {"grad_req": {"b": "add"}}), (shared_gradient(), {"grad_req": {"x": "add"}})],
    "head-alias": [(chain("sin", "sin", ADD), {}), (chain("sin", ADD), {})],
    "add-ignored": [
        (chain(CLIP, "sin", "sin"), {"grad_req": {"x": "add"}}),
        (chain("sin", CLIP, "sin"), {"grad_req": {"x": "add"}}),
    ],
    "predict-max-pool": [(chain(POOL, shape=(1, 1, 2, 2)), {"train": False}), (chain(POOL, shape=(1, 1, 2, 2)), {})],
    "long-sum": [(summed(4), {}), (summed(3), {})],
    "wrong-gradient": [(chain(DENSE), {"grad_req": {"w": "null"}}), (chain(DENSE), {"grad_req": {"bias": "null"}})],
    "dense-sum": [(tied(), {}), (embedding_twice(), {})],
    "fallback": [
        (chain("exp"), {"stypes": {"x": "csr"}}),
        (chain("square"), {"stypes": {"x": "csr"}, "grad_req": {"x": "null"}}),
    ],
    "idle-fallback": [
        (chain("square", ("dot", {}, "w"), "sin"), {"stypes": {"x": "csr"}, "grad_req": {"x": "null"}}),
        (chain(("dot", {}, "w"), "sin", "sin"), {"stypes": {"x": "csr"}, "grad_req": {"x": "null"}}),
    ],
    "dense-gradient": [(embedding_twice(), {"grad_stype": {"table": "default"}}), (embedding_twice(), {})],
    "sparser-than-mxnet": [
        (chain(("Embedding", {"input_dim": 5, "output_dim": 2, "sparse_grad": True}, "t")), {"grad_req": {"t": "add"}}),
        (embedding_twice(), {}),
    ],
    "zero-gradient": [(chain("BlockGrad"), {}), (chain("sin"), {})],
    "idle-work": [(chain("sin", DENSE), {"grad_req": {"x": "null"}}), (chain("sin", DENSE), {})],
    "unknown-operator": [(chain("QActivation"), {}), (chain("sin"), {})],
    "duplicate-name": [(chain(("elemwise_mul", {}, "x")), {}), (chain("sin"), {})],
    "device-copy": [(chain("_copyto"), {}), (chain("_copy"), {})],
}


@pytest.mark.parametrize("rule", CASES)
def test_a_rule_tells_its_fault_from_a_look_alike(rule):
    (faulty, options), (sound, sound_options) = CASES[rule]
    finding = found(faulty, **options)[rule]
    assert finding.nodes
    assert finding.help
    assert rule not in found(sound, **sound_options)


def test_an_unreachable_node_and_an_unrecorded_head():
    s = Sketch()
    a, b = (s.add("square", s.var(name, (2,))) for name in "ab")
    assert [each.rule for each in mxdc.check(s.model(a)) if each.severity == "warning"] == ["unreachable"]
    assert "inlined-head" in [each.rule for each in mxdc.check(s.model(a, b), grad_req={"b": "null"})]


def test_a_faulty_operator_counts_only_on_a_path_to_a_requested_gradient():
    s = chain(("LeakyReLU", {"act_type": "selu"}), DENSE)
    assert "selu" in found(s)["wrong-gradient"].message
    assert "wrong-gradient" not in found(s, grad_req={"x": "null"})


@pytest.mark.parametrize(
    ("size", "more", "flagged"),
    [
        (6, {}, True),
        (5, {}, False),
        (8, {}, False),
        (6, {"count_include_pad": False}, False),
        (3, {"kernel": (2, 2), "stride": (3, 3)}, False),
    ],
)
def test_an_overhanging_average_is_faulty_at_the_sizes_where_mxnet_was_wrong(size, more, flagged):
    window = {"kernel": (3, 3), "stride": (2, 2), "pool_type": "avg", "pooling_convention": "full"}
    assert ("wrong-gradient" in found(chain(("Pooling", window | more), shape=(1, 1, size, size)))) == flagged


def test_sequence_last_is_faulty_only_without_lengths():
    assert "stale memory" in found(chain("SequenceLast"))["wrong-gradient"].message
    assert "wrong-gradient" not in found(chain(("SequenceLast", {"use_sequence_length": True}, "lengths")))


def test_a_zero_gradient_is_a_warning_only_when_asked_for_by_name():
    assert found(chain("BlockGrad"), grad_req={"*": "write"})["zero-gradient"].severity == "note"
    assert found(chain("BlockGrad"), grad_req={"x": "write"})["zero-gradient"].severity == "warning"


@pytest.mark.parametrize(
    ("rule", "changes"),
    [
        ("missing-weight", {"fc0_bias": None}),
        ("unused-weight", {"fc9_bias": np.zeros(1, "float32")}),
        ("weight-mismatch", {"fc0_bias": np.zeros(6, "float32")}),
        ("weight-mismatch", {"fc0_bias": np.zeros(5, "float16")}),
        ("not-finite", {"fc0_bias": np.full(5, np.inf, "float32")}),
        ("negative-variance", {"bn0_moving_var": -np.ones(4, "float32")}),
    ],
)
def test_a_graph_against_its_weights(rule, changes):
    findings = found(
        convnet(), {name: value for name, value in (convnet_weights() | changes).items() if value is not None}
    )
    assert findings.keys() - {"zero-gradient"} == {rule}
    assert next(iter(changes)) in findings[rule].nodes


def test_fix_gamma_with_another_stored_gamma():
    s = convnet()
    del s.nodes[8]["attrs"]
    assert found(s, convnet_weights())["fixed-gamma"].nodes == ("bn0",)
    assert "fixed-gamma" not in found(s, convnet_weights() | {"bn0_gamma": np.ones(4, "float32")})


def test_exit_status_and_json(cli):
    mxdc.save(convnet().model(weights=convnet_weights()), "healthy.json")
    assert cli("check", "healthy.json", "--static-alloc").status == 0
    status, out, _ = cli(
        "check", shared_gradient().save(Path("graph.json")), "--static-alloc", "--grad-req", "b=null", "--json"
    )
    (finding,) = json.loads(out)["findings"]
    assert (status, finding["severity"], finding["upstream"]) == (1, "error", 20293)


def test_every_rule_explains_itself_within_80_columns(cli):
    for name in all_rules():
        status, out, _ = cli("check", "--explain", name)
        assert (status, "Example:" in out, max(map(len, out.splitlines())) <= 80) == (0, True, True), name


def test_the_emulation_reports_unwritten_memory(cli):
    status, out, _ = cli(
        "backward",
        shared_gradient().save(Path("graph.json")),
        "--static-alloc",
        "--grad-req",
        "b=null",
        "--emulate",
        "mxnet",
        "-o",
        "g.npz",
    )
    assert status == 0
    assert "write  null   <- differs" in out
    assert "MXNet's gradient of `x` is wrong" in out
    assert "never written" in " ".join(out.split())
    assert np.isnan(np.load("g.npz")["x"]).all()


def test_the_emulation_leaks_the_old_gradient_under_add():
    x, b, old = np.float32([1, 2]), np.float32([3, -1]), np.float32([100, 200])
    planned = mxdc.plan(shared_gradient().model().given({"x": x, "b": b}), grad_req={"b": "add"})
    emulation = mxdc.emulate_mxnet(planned, initial_grads={"b": old})
    assert emulation.differing == ["x"]
    np.testing.assert_allclose(emulation.gradients["x"], (old + 2 * (np.sin(x) + b)) * np.cos(x), rtol=1e-6)


def test_the_measured_operators_and_conditions_exist_under_those_names():
    names = {*table(), *(name for condition in CONDITIONS.values() for name in condition.operators)}
    assert [name for name in names if find(name).name != name] == []
    assert {kernel_fault.condition for line in table().values() for kernel_fault in line.kernel_faults} <= {
        "",
        *CONDITIONS,
    }


def test_a_gradient_through_integers_gets_a_note():
    through = [("Cast", {"dtype": "int32"}), ("Cast", {"dtype": "float32"})]
    assert found(chain(*through))["integer-gradient"].nodes == ("cast1",)
    assert "integer-gradient" not in found(chain(through[1]))


def test_an_operator_that_was_never_measured_is_named():
    assert "_contrib_fft" in found(chain("_contrib_fft"))["not-measured"].message
    assert "not-measured" not in found(chain("sin"))


def test_a_labels_gradient_counts_only_when_asked_for_by_name():
    s = chain(("LinearRegressionOutput", {}, "label"))
    assert "unwritten-gradient" not in found(s)
    assert "unwritten-gradient" in found(s, grad_req={"label": "write"})
