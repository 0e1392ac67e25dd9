"""Each fault is found, emulated and repaired, at any depth. `test_against_mxnet.py` holds the same graphs to MXNet."""

import json
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.hazards.repair import forms
from support.fault_search import model_of
from support.faulty_graphs import pairs, single
from support.graphs import Sketch
from support.networks import convnet, convnet_weights, shared_gradient
from support.oracle import run_in_mxnet

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")
PAIRS = pairs()


def options(job):
    return {"static_alloc": job.static_alloc, "train": job.training, "grad_req": job.reqs}


def serious(model, **asked):
    return {each.rule for each in mxdc.check(model, **asked) if each.severity != "note"}


def gradients(model, job):
    return mxdc.backward(mxdc.plan(model, **options(job)), head_grads=job.head_grads, initial_grads=job.old_grads)


def emulated(job):
    plan = mxdc.plan(model_of(job), **options(job))
    return mxdc.emulate_mxnet(plan, head_grads=job.head_grads, initial_grads=job.old_grads)


@pytest.mark.parametrize("name", PAIRS)
def test_a_fault_is_told_from_its_look_alike(name):
    rule, faulty, sound = PAIRS[name]
    assert serious(model_of(faulty), **options(faulty)) == {rule}
    if sound:
        assert serious(model_of(sound), **options(sound)) == set()
        assert emulated(sound).differing == []


@pytest.mark.parametrize("name", PAIRS)
def test_a_repair_keeps_the_variables_the_outputs_and_the_gradients(name, tmp_path):
    rule, job, _ = PAIRS[name]
    model = model_of(job)
    repair = mxdc.repair(model, **options(job))
    assert repair.remaining == []
    assert rule in [change.rule for change in repair.changes]
    mxdc.save(repair.model, tmp_path / "mended.json")
    mended = mxdc.load(tmp_path / "mended.json").given(job.inputs)
    assert (mended.variable_names, mended.output_names) == (model.variable_names, model.output_names)
    assert serious(mended, **options(job)) == set()
    found = gradients(mended, job)
    for variable, true in gradients(model, job).items():
        np.testing.assert_allclose(found[variable], true, rtol=1e-3, atol=1e-5)


def test_the_emulation_of_a_loop_leaks_the_later_steps_into_the_earlier():
    job = PAIRS["sum in a loop"].faulty
    x, scale, shift = (job.inputs[name] for name in ("x", "scale", "shift"))
    y = np.cos(x * scale + shift)
    incoming = job.head_grads[0] * np.cos(np.tanh(y)) / np.cosh(y) ** 2 * -np.sin(x * scale + shift)
    seen = np.cumsum(incoming[::-1], axis=0)[::-1]  # each step reads the buffer of `shift`
    emulation = emulated(job)
    assert emulation.differing == ["x", "scale"]
    np.testing.assert_allclose(emulation.gradients["scale"], (seen * x).sum(0), rtol=1e-4)


def test_the_emulation_of_mean_halves_the_old_gradient():
    job = PAIRS["mean"].faulty
    lost = gradients(model_of(job), job)["x0"] - emulated(job).gradients["x0"]
    np.testing.assert_allclose(lost, job.old_grads["x0"] / 2, rtol=1e-5)


def test_a_fault_that_is_not_emulated_is_never_called_the_same(cli):
    mxdc.save(model_of(PAIRS["selu"].faulty), "selu.json")
    out = " ".join(cli("backward", "selu.json", "--shape", "x0=4,4", "--emulate", "mxnet").out.split())
    assert "not emulated" in out
    assert "same gradients" not in out
    assert np.isnan(emulated(PAIRS["selu"].faulty).gradients["x0"]).all()


def test_expand_shows_a_loops_weights_under_their_names_with_add(cli):
    mxdc.save(model_of(PAIRS["sum in a loop"].sound), "loop.json")
    rows = cli("backward", "loop.json", "--shape", "x=4,3", "--shape", "shift=3", "--expand", "--plan-only").out
    words = [line.split() for line in rows.splitlines()]
    assert "arg1" not in rows
    assert ["scale", "write"] in [line[:2] for line in words]
    assert sum(line[:2] == ["rhs", "add"] for line in words) == 2


def test_a_partition_allocates_statically_whatever_is_around_it():
    body = shared_gradient().document()
    s = Sketch()
    s.add("tanh", s.add("_CachedOp", s.var("x", (3,)), s.var("b", (3,)), subgraphs=[body], name="part"))
    (finding,) = mxdc.check(s.model(), grad_req={"b": "null"})
    assert (finding.rule, finding.nodes[0]) == ("null-shared", "b")
    assert all(name.startswith("part/") for name in finding.nodes[1:])
    assert mxdc.repair(s.model(), grad_req={"b": "null"}).remaining == []


def test_a_node_that_mxnet_fused_is_opened():
    body = Sketch()
    body.add("FullyConnected", *map(body.var, "xwb"), num_hidden=2)
    s = Sketch()
    s.add("_sg_mkldnn_fully_connected", s.var("x", (2, 3)), s.var("w"), s.var("b"), subgraphs=[body.document()])
    assert serious(s.model()) == {"wrong-gradient"}
    assert not mxdc.emulate_mxnet(mxdc.plan(s.model())).gradients["w"].any()
    repair = mxdc.repair(s.model())
    assert [node.op.name for node in repair.model.graph.nodes if not node.is_variable] == ["FullyConnected"]


def test_a_graph_without_findings_comes_out_unchanged(cli):
    mxdc.save(convnet().model(weights=convnet_weights()), "healthy.json")
    status, out, _ = cli("repair", "healthy.json", "--static-alloc", "-o", "out.json")
    assert (status, "unchanged" in out) == (0, True)
    for suffix in (".json", ".params"):
        assert Path("out" + suffix).read_bytes() == Path("healthy" + suffix).read_bytes()


def test_what_cannot_be_repaired_is_named(cli):
    mxdc.save(model_of(single("_image_random_hue", (3, 4, 3), min_factor=0.1, max_factor=0.2)), "hue.json")
    status, out, _ = cli("repair", "hue.json", "--shape", "x0=3,4,3", "-o", "out.json", "--json")
    report = json.loads(out)
    assert (status, report["changes"], [each["rule"] for each in report["remaining"]]) == (1, [], ["wrong-gradient"])


def cell_with_an_open_state():
    """As Gluon unrolls a cell: the first state has a batch size of 0, which MXNet infers backwards."""
    s = Sketch()
    state = s.add("_zeros", shape=(0, 3), name="state")
    hidden = s.add("FullyConnected", state, s.var("h2h_weight"), s.var("h2h_bias"), num_hidden=3)
    s.add("tanh", s.add("elemwise_add", s.add("sin", s.var("data", (4, 3))), hidden))
    return s.model()


def test_a_repaired_cell_can_still_be_inferred():
    repair = mxdc.repair(cell_with_an_open_state(), grad_req={"*_weight": "null"})
    assert (len(repair.changes), repair.remaining) == (1, [])
    bias = next(node for node in repair.model.graph.variables if node.name == "h2h_bias")
    assert bias.op.declared_shape == (3,)


def test_a_repair_that_mxnet_could_not_infer_is_refused(monkeypatch):
    def through_a_broadcast(new, op, inputs, specs):
        return [
            new.emit("broadcast_add", new.apply(op.with_text({"no_bias": "True"}, 2), *inputs[:2]).entry, inputs[2])
        ]

    monkeypatch.setitem(
        forms._EQUIVALENTS, ("FullyConnected", "without", ""), forms.Equivalent("", through_a_broadcast)
    )
    with pytest.raises(mxdc.MxdcError, match="no longer infer the shape of `state`"):
        mxdc.repair(cell_with_an_open_state(), grad_req={"*_weight": "null"})


@pytest.mark.oracle
def test_mxnet_infers_a_repaired_cell(tmp_path):
    mxdc.save(mxdc.repair(cell_with_an_open_state(), grad_req={"*_weight": "null"}).model, tmp_path / "cell.json")
    script = "import mxnet as mx; print(mx.sym.load('cell.json').simple_bind(mx.cpu()).forward()[0].shape)"
    assert run_in_mxnet(script, cwd=tmp_path).strip() == "(4, 3)"


def test_a_repair_that_changes_the_outputs_is_refused(monkeypatch):
    monkeypatch.setitem(forms._EQUIVALENTS, ("LeakyReLU", "always", "selu"), forms._TIMES_ONE._replace(write=doubled))
    with pytest.raises(mxdc.MxdcError, match="outputs differ"):
        mxdc.repair(model_of(PAIRS["selu"].faulty))


def doubled(new, op, inputs, specs):
    return [new.emit("_mul_scalar", inputs[0], scalar=2)]


def test_outputs_that_hold_only_nan_are_not_called_the_same(cli):
    s = Sketch()
    s.add("LeakyReLU", s.add("log", s.add("negative", s.add("exp", s.var("x", (4,))))), act_type="selu")
    status, out, err = cli("repair", s.save(Path("nan.json")))
    assert (status, "the same" in out, "warning[not-proven]" in err) == (0, False, True)
