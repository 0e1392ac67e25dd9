"""`check` and `repair` on a script, as the script runs."""

import json
from pathlib import Path

import pytest

TRAINING = """
from mxnet import autograd, gluon, nd

class Net(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="")
        self.w = self.params.get("w", shape=(3,))

    def hybrid_forward(self, F, x, w):
        return F.square(F.sin(w) + x)

net = Net()
net.initialize()
net.hybridize(static_alloc=True)
with autograd.record():
    y = net(nd.ones((3,)))
y.backward()
print("trained")
net(nd.ones((3,)))
"""

BLOCK = """
from mxnet import gluon, nd
class Net(gluon.HybridBlock):
    def {signature}:
        h = x * 2
        {line}
        return h
net = Net()
net.hybridize()
net(nd.ones((2, 2)))
"""


@pytest.fixture
def script(cli):
    Path("script.py").write_text(TRAINING)
    return "script.py"


def test_check_takes_the_defaults_of_the_last_recorded_call(cli, script):
    status, out, err = cli("check", script, "--json")
    report = json.loads(out)
    assert (status, [each["rule"] for each in report["findings"]]) == (1, ["null-shared"])
    assert "as in the script: static allocation, the req null for `data`" in " ".join(err.split())
    reqs = {"write": ["w"], "null": ["data"]}
    holds_for = {"release": "1.9.1", "alloc": "static", "mode": "training", "reqs": reqs, "not_measured": []}
    assert report["holds_for"] == holds_for | {"executor": "gluon", "onednn": True, "observed": None}


@pytest.mark.parametrize("options", [["--dynamic-alloc"], ["--grad-req", "d*=write"]])
def test_an_option_wins_over_the_script(cli, script, options):
    status, out, _ = cli("check", script, *options)
    assert status == 0
    assert "This holds for a hybridized block in MXNet 1.9.1" in " ".join(out.split())


def test_backward_keeps_its_defaults_and_says_where_the_script_differs(cli, script):
    cli("trace", script)
    _, out, err = cli("backward", "--json")
    report = json.loads(out)
    assert (report["alloc"], {each["req"] for each in report["gradients"]}) == ("dynamic", {"write"})
    assert "--static-alloc --grad-req data=null" in " ".join(err.split())
    assert "script differs" not in cli("backward", "--static-alloc", "--grad-req", "data=null").err


def test_repair_names_the_line_and_what_to_write(cli, script):
    status, out, _ = cli("repair", script, "-o", "mended.json")
    assert status == 0
    assert "at script.py:10, use `F.identity(data)` for `data`" in " ".join(out.split())
    assert cli("check", "mended.json").status == 0


def test_a_script_without_a_model_or_with_an_error_is_bad_input(cli):
    for source in ("import mxnet", "raise ValueError"):
        Path("script.py").write_text(source)
        assert cli("check", "script.py").status == 2


@pytest.mark.parametrize(
    ("line", "api", "warns"),
    [
        ("F.negative(h, out=h)", 1, True),
        ("h += 1", 1, True),
        ("h = h[0]", 1, True),
        ("h = F.split(h, 2)[0]", 1, False),
        ("h = h.reshape((x.shape[0], -1))", 2, True),
        ("h = h.reshape((-1,))", 2, False),
    ],
)
def test_a_line_that_means_something_else_once_hybridized(cli, line, api, warns):
    signature = "hybrid_forward(self, F, x)" if api == 1 else "forward(self, x)"
    Path("script.py").write_text(BLOCK.format(signature=signature, line=line))
    status, _, err = cli("trace", "script.py", "--api", str(api))
    assert (status, "once-hybridized" in err, "script.py:6" in err) == (0, warns, warns)
