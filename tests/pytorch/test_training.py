"""The written module in PyTorch: it trains as the graph does, and a wrong one is caught."""

import json
import re
import runpy

import numpy as np
import pytest

import mxdc
from mxdc.exporters.pytorch import registry
from mxdc.exporters.pytorch.spelling import MODULE_MEMBERS
from mxdc.exporters.registry import Converter
from mxdc.render.torch_export import failed_proof
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.planning import plan_backward
from support.porting import Net, recurrent, residual, with_control_flow

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")


@pytest.fixture
def ported(tmp_path):
    def port(model):
        mxdc.export_torch(model, tmp_path / "model.py")
        return runpy.run_path(str(tmp_path / "model.py"))

    return port


@pytest.fixture
def verified(tmp_path):
    return lambda model: mxdc.export_torch(model, tmp_path / "model.py", verify=True)


@pytest.mark.parametrize("build", [residual, recurrent, with_control_flow])
def test_models_are_proven(build, verified):
    result = verified(build())
    assert result.verified
    assert all(trial.nonzero for trial in result.gradients)
    assert json.loads(json.dumps(result.to_json()))["gradients"][0]["training"] is False


def test_gradients_are_compared_behind_an_image_transform(verified):
    net = Net()
    x = net.conv(net.add("_image_to_tensor", net.input("data", 2, 4, 4, 3)), "conv", 3, 2)
    result = verified(net.model(x).given(dtypes={"data": "uint8"}))
    assert result.verified
    assert result.gradients[0].nonzero == 1


@pytest.mark.parametrize("flag", [-1.0, 1.0])
def test_both_branches_are_right(flag, verified):
    assert verified(with_control_flow().given({"flag": np.float32([flag])})).verified


def test_any_batch_size_and_length_will_do(ported):
    assert ported(recurrent())["load"]()(torch.zeros(2, 6)).shape == (2, 6, 7)


def test_tied_weights_are_one_parameter(ported):
    module = ported(recurrent())["load"]()
    assert module.decoder.weight is module.table.weight


def test_a_flat_rnn_vector_with_other_readers_stays_one_set_of_parameters(verified):
    net = Net()
    flat = net.weight("gru_parameters", 63)
    x = net.input("data", 4, 2, 2)
    state = net.add("_zeros", shape=(1, 0, 3))
    runs = [
        net.add("RNN", each, flat, state, mode="gru", state_size=3, num_layers=1) for each in (x, net.add("sin", x))
    ]
    result = verified(net.model(*runs, net.add("square", flat)))
    assert result.verified
    assert result.trainable == 63


def test_dropout_shares_its_mask_along_its_axes(ported):
    net = Net()
    module = ported(net.model(net.add("Dropout", net.input("data", 3, 400), p=0.75, axes=(0,))))["load"]().train()
    torch.manual_seed(0)
    dropped = module(torch.ones(3, 400))
    assert (dropped == dropped[0]).all()
    assert set(dropped.unique().tolist()) == {0, 4}
    assert 70 < dropped[0].count_nonzero() < 130


def test_what_is_frozen_stays_frozen(ported):
    file = ported(residual())
    module = file["load"]().train()
    assert [key for key, each in module.named_parameters() if not each.requires_grad] == ["stem.weight", "fixed.weight"]
    assert module.fixed.weight.tolist() == [1, 1, 1]
    assert [module.fixed.training, module.still.training, file["Model"]().still.training] == [True, False, False]
    assert file["LR_MULT"] == {"body.weight": 2}


def test_running_statistics_move_by_mxnets_momentum(ported):
    net = Net()
    module = ported(net.model(net.norm(net.input("data", 5, 3), "norm", 3, momentum=0.7)))["load"]().train()
    data = net.rng.standard_normal((5, 3), np.float32)
    module(torch.from_numpy(data))
    np.testing.assert_allclose(module.norm.running_mean, 0.7 * net.weights["norm_mean"] + 0.3 * data.mean(0), 1e-5)
    np.testing.assert_allclose(module.norm.running_var, 0.7 * net.weights["norm_var"] + 0.3 * data.var(0, ddof=1), 1e-5)


LOSSES = [
    ("SoftmaxOutput", (4, 3), (4,), {}),
    ("SoftmaxOutput", (4, 3), (4,), {"normalization": "batch", "grad_scale": 2, "smooth_alpha": 0.1}),
    ("SoftmaxOutput", (4, 3), (4,), {"normalization": "valid", "use_ignore": True, "ignore_label": 1}),
    ("SoftmaxOutput", (4, 3), (4,), {"normalization": "valid", "ignore_label": 1}),
    ("SoftmaxOutput", (4, 2, 3), (4, 2), {"preserve_shape": True, "normalization": "batch"}),
    ("SoftmaxOutput", (4, 3, 2), (4, 2), {"multi_output": True, "smooth_alpha": 0.1}),
    ("SoftmaxOutput", (4, 3, 2), (4, 2), {"multi_output": True, "normalization": "batch"}),
    ("SoftmaxOutput", (4, 3, 2, 2), (4, 4), {"multi_output": True, "normalization": "valid"}),
    ("SoftmaxOutput", (4, 2), (4, 2), {"normalization": "batch"}),
    ("LinearRegressionOutput", (4, 3), (4, 3), {"grad_scale": 3}),
    ("LinearRegressionOutput", (4, 1), (4,), {}),
    ("MAERegressionOutput", (4, 3), (4, 3), {}),
    ("LogisticRegressionOutput", (4, 3), (4, 3), {}),
    ("MakeLoss", (4, 3), None, {"normalization": "batch", "grad_scale": 2}),
    ("MakeLoss", (4, 3), None, {"normalization": "valid", "valid_thresh": 0.1}),
    ("make_loss", (4, 3), None, {}),
]


@pytest.mark.parametrize(("op_name", "shape", "label_shape", "attrs"), LOSSES)
def test_the_named_loss_has_the_heads_gradient(op_name, shape, label_shape, attrs, tmp_path):
    net = Net()
    inputs = [net.weight("logits", *shape)]
    labels = {}
    if label_shape:
        inputs.append(net.input("label", *label_shape))
        labels["label"] = (np.arange(np.prod(label_shape)) % 2).astype("float32").reshape(label_shape)
    model = net.model(net.add(op_name, *inputs, **attrs)).given(labels)
    plan = plan_backward(model.inner, mxdc.RunOptions()).plan
    _, expected = run_as_planned(plan, starting_values(model.inner, plan, 0), 0)
    (remark,) = mxdc.export_torch(model, tmp_path / "model.py").remarks
    module = runpy.run_path(str(tmp_path / "model.py"))["load"]()
    names = {name: torch.from_numpy(value) for name, value in labels.items()}
    names |= {"F": torch.nn.functional, "output": module(), "logits": module.logits}
    eval(re.search("`(.*)`", remark)[1], names).backward()
    np.testing.assert_allclose(module.logits.grad, expected[inputs[0]], atol=1e-6)


def spoil(monkeypatch, name, function):
    monkeypatch.setitem(registry.CONVERTERS.built_in, name, Converter(function))


def test_a_wrong_layer_is_named(verified, monkeypatch):
    spoil(monkeypatch, "elemwise_add", lambda site, a, b: f"{a} - {b}")
    problem = failed_proof(verified(residual()))
    assert problem.code == "outputs-differ"
    assert "(elemwise_add) is the first layer" in problem.message


def test_a_wrong_gradient_behind_right_outputs_is_named(verified, monkeypatch):
    spoil(monkeypatch, "elemwise_add", lambda site, a, b: f"{a} + {b}.detach()")
    result = verified(residual())
    assert [trial.first for trial in result.trials] == [None]
    assert "`free` (BatchNorm)" in failed_proof(result).message


def test_gradients_that_are_all_zero_prove_nothing(verified):
    net = Net()
    x = net.add("elemwise_add", net.input("data", 2, 3), net.add("BlockGrad", net.weight("shift", 2, 3)))
    result = verified(net.model(x))
    assert result.verified is False
    assert failed_proof(result).code == "not-proven"


def test_without_parameters_no_gradient_is_claimed(verified):
    net = Net()
    with pytest.warns(mxdc.MxdcWarning, match="no gradient was compared"):
        assert verified(net.model(net.add("tanh", net.input("data", 2, 3)))).gradients == []


def test_no_layer_can_hide_a_member_of_a_module():
    assert {name for name in dir(torch.nn.Module()) if not name.startswith("_")} <= MODULE_MEMBERS
