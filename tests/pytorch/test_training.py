"""The written module in PyTorch: it trains as the graph does, and a wrong one is caught."""

import json
import runpy

import numpy as np
import pytest

import mxdc
from mxdc.exporters.pytorch import losses, registry
from mxdc.exporters.pytorch.spelling import MODULE_MEMBERS
from mxdc.exporters.registry import Converter
from mxdc.ops.base.registry import find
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
    before = [layer.running_mean.clone() for layer in (module.fixed, module.still)]
    module(torch.randn(4, 2, 6, 6))
    assert [module.fixed.running_mean.equal(before[0]), module.still.running_mean.equal(before[1])] == [False, True]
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
    ("SVMOutput", (4, 3), (4,), {"margin": 0.3, "regularization_coefficient": 2}),
    ("SVMOutput", (4, 3), (4,), {"use_linear": True}),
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
    result = mxdc.export_torch(model, tmp_path / "model.py", verify=True)
    assert (result.gradients[-1].of_loss, result.gradients[-1].first) == (True, None)
    file = runpy.run_path(str(tmp_path / "model.py"))
    module = file["load"]()
    file["loss"](module(return_logits=True), *map(torch.from_numpy, labels.values())).backward()
    np.testing.assert_allclose(module.logits.grad, expected[inputs[0]], atol=1e-6)


def two_heads():
    net = Net()
    x = net.add(
        "FullyConnected",
        net.input("data", 2, 1),
        net.weight("fc_weight", 1, 1),
        net.weight("fc_bias", 1),
        name="fc",
        num_hidden=1,
    )
    net.weights |= {"fc_weight": np.float32([[1]]), "fc_bias": np.float32([0])}
    kind = net.add("LogisticRegressionOutput", x, net.input("kind_label", 2), name="kind")
    return net.model(net.add("BlockGrad", x), kind, net.add("LinearRegressionOutput", x, net.input("size_label", 2)))


def test_the_loss_learns_from_a_confident_mistake(ported):
    file = ported(two_heads())
    data = torch.tensor([[200.0], [-200.0]], requires_grad=True)
    file["loss"](file["load"]()(data, return_logits=True), torch.tensor([0.0, 1.0]), data.detach() - 3).backward()
    assert data.grad.tolist() == [[1 + 3], [-1 + 3]]


def test_a_loss_that_saturates_is_not_verified(verified, monkeypatch):
    saturating = 'F.binary_cross_entropy(logits.sigmoid(), label.view_as(logits), reduction="sum")'
    assert verified(two_heads()).verified
    monkeypatch.setitem(losses._REGRESSIONS, find("LogisticRegressionOutput"), saturating)
    assert "`kind`" in failed_proof(verified(two_heads())).message


def test_the_optimizers_groups_decay_what_module_decays(ported):
    net = Net()
    x = net.norm(net.conv(net.input("data", 2, 2, 3, 3), "conv", 2, 2, __lr_mult__=2), "norm", 2, fix_gamma=False)
    x = net.add("broadcast_add", x, net.weight("shift", 1))
    x = net.add(
        "FullyConnected", x, net.weight("fc_weight", 1, 18), net.weight("fc_bias", 1, __wd_mult__=1), num_hidden=1
    )
    file = ported(net.model(x))
    module = file["load"]()
    keys = {parameter: key for key, parameter in module.named_parameters()}
    groups = torch.optim.SGD(file["parameter_groups"](module, 0.5, 0.25)).param_groups
    assert {keys[each]: (group["lr"], group["weight_decay"]) for group in groups for each in group["params"]} == {
        "conv.weight": (1, 0.25), "norm.weight": (0.5, 0.25), "norm.bias": (0.5, 0), "shift": (0.5, 0),
        "fc.weight": (0.5, 0.25), "fc.bias": (0.5, 0.25),
    }  # fmt: skip


def test_the_module_follows_its_dtype_and_device(ported):
    module = ported(recurrent())["load"]()
    assert module.double()(torch.zeros(2, 6, dtype=torch.int64)).dtype == torch.float64
    assert module.to("meta")(torch.zeros(2, 6, device="meta")).is_meta


def test_a_larger_embedding_gets_its_new_rows(ported):
    net = Net()
    x = net.add("Embedding", net.input("data", 1), net.weight("embed_weight", 5, 1), input_dim=5, output_dim=1)
    module = ported(net.model(x))["load"]()
    module.embed.weight = torch.nn.Parameter(torch.arange(8.0)[:, None])
    assert module(torch.tensor([7, 9])).tolist() == [[7], [7]]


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


def test_a_users_converter_is_used_and_must_return_an_expression(verified, monkeypatch):
    monkeypatch.setattr(registry.CONVERTERS, "_users", {})
    net = Net()
    model = net.model(net.add("_linalg_syevd", net.weight("matrix", 1, 1)) + 1)
    mxdc.converts_to_torch("_linalg_syevd")(lambda call, x: [f"torch.ones_like({x})", f"{x}[0]"])
    assert verified(model).verified
    mxdc.converts_to_torch("_linalg_syevd")(lambda call, x: f"{x} +")
    with pytest.raises(mxdc.MxdcError, match="the converter of `_linalg_syevd`"):
        verified(model)


def test_a_label_that_is_also_an_output_has_no_loss_of_its_own(verified):
    net = Net()
    label = net.input("label", 2)
    head = net.add("SoftmaxOutput", net.add("broadcast_mul", net.input("data", 2, 3), net.weight("scale", 1, 3)), label)
    result = verified(net.model(head, net.add("MakeLoss", label, grad_scale=0), net.add("MakeLoss", label)))
    assert (result.verified, result.gradients[-1].parameters) == (True, 2)
