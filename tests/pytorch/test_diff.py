"""Ports that are written by hand, held against the MXNet model."""

import runpy

import numpy as np
import pytest

import mxdc
from support.porting import Net, recurrent, resnet

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")

# Its layers are declared in another order than they are used, and its shortcut runs before the rest of the unit.
RESNET = """
import torch
from torch import nn

class Unit(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.bn2, self.bn1 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.act = nn.ReLU(inplace=True)
        self.down = nn.Identity()
        if inputs != outputs:
            self.down = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        kept = self.down(x)
        x = self.bn2(self.conv2(self.act(self.bn1(self.conv1(x)))))
        x += kept
        return torch.relu(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 5)
        self.units = nn.Sequential(Unit(4, 4, 1), Unit(4, 4, 1), Unit(4, 4, 1), Unit(4, 8, 2), Unit(8, 8, 1))
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU())

    def forward(self, x):
        return self.head(self.units(self.stem(x)).mean((2, 3)))
"""
LSTM = """
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 7, bias=False)
        self.rnn = nn.LSTM(4, 4, batch_first=True)
        self.words = nn.Embedding(7, 4)
        self.out.weight = self.words.weight

    def forward(self, ids):
        x, _ = self.rnn(self.words(ids.T))
        return self.out(F.dropout(x.float(), 0.5, self.training)).transpose(0, 1)
"""


@pytest.fixture
def diff(tmp_path):
    def run(model, text, **options):
        (tmp_path / "mine.py").write_text(text)
        return mxdc.diff(model, f"{tmp_path}/mine.py:Net", **options)

    return run


@pytest.mark.parametrize(
    "build, text, dtype", [(resnet, RESNET, "float32"), (recurrent, LSTM, "int64")], ids=["resnet", "lstm"]
)
def test_a_right_port_agrees_and_gets_the_weights(build, text, dtype, diff, tmp_path):
    from safetensors.torch import load_file

    model = build()
    result = diff(model, text, path=tmp_path / "mine.safetensors")
    assert (result.differences, result.compared["gradients"] > 4) == ([], True)
    module = runpy.run_path(str(tmp_path / "mine.py"))["Net"]().eval()
    module.load_state_dict(load_file(tmp_path / "mine.safetensors"))
    ((name, (shape, _)),) = model.inner.bindings.shapes.items()
    data = np.random.default_rng(0).integers(7, size=shape)
    (expected,) = mxdc.run(model.given({name: data.astype("float32")})).values()
    np.testing.assert_allclose(module(torch.from_numpy(data.astype(dtype))).detach(), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "right, wrong, layer, module",
    [
        ("Unit(4, 8, 2)", "Unit(4, 8, 1)", "stage2_conv0", "`units.3.conv1` (Conv2d)"),  # The sum then fails.
        ("nn.Conv2d(3, 4, 3,", "nn.Conv2d(3, 4, 3, 2,", "conv0", "`stem.0` (Conv2d)"),
        (
            "1, 2, bias=False), nn.BatchNorm2d(outputs",
            "1, 2, bias=False), nn.BatchNorm2d(outputs, 1e-4",
            "stage2_norm2",
            "`units.3.down.1`",
        ),
        ("nn.ReLU(inplace=True)", "nn.LeakyReLU(0.01)", "stage1_relu1", "`units.0.act` (LeakyReLU)"),
        ("torch.relu(x)", "torch.tanh(x)", "stage1_relu2", "`units.0` (Unit), where it calls `tanh`"),
        ("x += kept", "x += kept.detach()", "stage2_norm", "the gradient of"),
    ],
    ids=["stride", "first stride", "eps", "activation", "function", "gradient"],
)
def test_a_mistake_is_located(right, wrong, layer, module, diff):
    result = diff(resnet(), RESNET.replace(right, wrong))
    assert result.verdict == "differs"
    assert result.first.name.startswith(layer)
    assert module in result.first.detail


def test_what_is_left_over_is_named_and_nothing_is_written(diff, tmp_path):
    text = RESNET.replace("nn.Linear(8, 5)", "nn.Linear(8, 5, bias=False)\n        self.spare = nn.PReLU()")
    result = diff(resnet(), text, path=tmp_path / "mine.safetensors")
    assert [each.name for each in result.differences] == ["fc", "fc_bias", "spare.weight"]
    assert not (tmp_path / "mine.safetensors").exists()


def test_our_own_source_is_compared_after_editing(tmp_path):
    path = tmp_path / "port.py"
    mxdc.export_torch(resnet(), path)
    assert mxdc.diff(resnet(), f"{path}:Model").same
    path.write_text(path.read_text().replace("y + self.shortcut(x)", "y - self.shortcut(x)"))
    assert mxdc.diff(resnet(), f"{path}:Model").first.op == "elemwise_add"


class Parallel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.k, self.q = torch.nn.Linear(3, 3, bias=False), torch.nn.Linear(3, 3, bias=False)

    def forward(self, x):
        return -self.k(x) + self.q(x)


def test_parallel_layers_go_by_name_and_logits_stand_for_a_loss_head():
    net = Net()
    x = net.input("data", 2, 3)
    layers = [
        net.add("FullyConnected", x, net.weight(f"{name}_weight", 3, 3), num_hidden=3, no_bias=True)
        for name in ("query", "key")
    ]
    model = net.model(net.add("SoftmaxOutput", net.add("elemwise_sub", *layers), net.input("label", 2)))
    module = Parallel()
    before = module.k.weight.clone()
    said = []
    with mxdc.listening(said.append):
        assert mxdc.diff(model, module).same
    assert [each.code for each in said] == ["random-values", "ambiguous", "logits"]
    assert module.k.weight.equal(before)


@pytest.mark.parametrize(
    "text, message",
    [
        ("x = 1", "defines no `Net`"),
        ("Net = dict", "no `nn.Module`"),
        ("import nothing_at_all", "ModuleNotFoundError"),
        (
            RESNET.replace("def forward(self, x):\n        return", "def forward(self, x, y):\n        return"),
            "TypeError",
        ),
    ],
    ids=["no name", "no module", "import", "arguments"],
)
def test_a_bad_file_is_a_clear_error(text, message, diff):
    with pytest.raises(mxdc.MxdcError, match=message):
        diff(resnet(), text)


class TwoCells(torch.nn.Module):
    """The second of the graph's cells runs first, from a state of zeros."""

    def __init__(self):
        super().__init__()
        self.left, self.right = torch.nn.RNNCell(3, 3, bias=False), torch.nn.RNNCell(3, 3, bias=False)

    def forward(self, x):
        right = self.right(x.cos(), self.right(x.sin()))
        return self.left(x * 2, self.left(x)) - right


def test_the_weights_of_one_cell_stay_together():
    net = Net()
    x = net.input("data", 2, 3)
    ends = []
    for name, steps in (("a", [x, net.add("_mul_scalar", x, scalar=2)]), ("b", [net.add("sin", x), net.add("cos", x)])):
        weights = [net.weight(f"{name}_{part}_weight", 3, 3) for part in ("h2h", "i2h")]
        state = net.add("zeros_like", x)
        for step in steps:
            pairs = zip((state, step), weights, strict=True)
            state = net.add(
                "tanh",
                net.add("add_n", *(net.add("FullyConnected", *pair, num_hidden=3, no_bias=True) for pair in pairs)),
            )
        ends.append(state)
    assert mxdc.diff(net.model(net.add("elemwise_sub", *ends)), TwoCells()).same
