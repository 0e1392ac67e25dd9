"""`mxdc scan`, and the stand-in's own errors, which give the same advice."""

import json
import pickle
from pathlib import Path

import pytest

import mxdc
from mxdc.frontend.engine.advice import ABSENT_METHODS
from mxdc.frontend.tracing.importing import standing_in
from support.notebooks import notebook


def lacking(text):
    Path("code.py").write_text(text)
    return [(each.name.removeprefix("mxnet."), each.line) for each in mxdc.scan("code.py").missing]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import mxnet as m\nm.library.load('x.so')", [("library", 2)]),
        ("import mxnet.contrib.onnx as o", [("contrib.onnx", 1)]),
        ("from mxnet.gluon import nn, zoo\nnn.Dense(1).weight\nnn.Denser", [("gluon.zoo", 1), ("gluon.nn.Denser", 3)]),
        ("from mxnet.rtc import *", [("rtc", 1)]),
        ("from common import mx\nS = mx.sym\nS.relu, S.QConv", [("symbol.QConv", 3)]),
        ("def f():\n    mx.notebook\nimport mxnet as mx", [("notebook", 2)]),
        ("def hybrid_forward(self, F, x):\n    return F.relu(F.contrib.odd(x))", [("ndarray.contrib.odd", 2)]),
        ("import mxnet\nnet.register_op_hook(print)", [("Block.register_op_hook", 2)]),
        ("import mxnet as mx\nmx.gluon.Block.save", [("Block.save", 2)]),
        ("from mxnet import nd\ndef f(nd):\n    nd.anything", []),
        ("import numpy as np\ndef f():\n    from mxnet import np\nnp.polynomial.Chebyshev", []),
        ("import torch.nn.functional as F\nF.glu(1)\nmodel.save()", []),
        ("try:\n    import mxnet as mx\nexcept ImportError:\n    mx = None\nmx.rtc", [("rtc", 5)]),
        ("from mxnet import init\ninit = init.Odd()\ninit.anything", [("initializer.Odd", 2)]),
        ("import matrix as mx\nmx.anything", []),
        ("import mxnet as mx\nmx.mine = 1  # mx.library\n'mx.rtc'", []),
    ],
)
def test_names_are_followed_through_imports_and_aliases(cli, text, expected):
    assert lacking(text) == expected


def test_a_folder_is_read_and_never_run(cli):
    Path("project/.hidden").mkdir(parents=True)
    Path("project/.hidden/a.py").write_text("mx.rtc")
    Path("project/train.py").write_text("open('ran', 'w')\nmx.library")
    Path("project/old.py").write_text("x = 1\nprint 'two'")
    Path("project/broken.ipynb").write_text("{")
    notebook("project/a.ipynb", "%matplotlib inline\nimport mxnet as m", "def (", "\nm.library")
    outcome = cli("scan", "project")
    assert (outcome.status, Path("ran").exists()) == (1, False)
    for part in ("--> project/a.ipynb:2 in cell 3", "--> project/train.py:2", "CustomOp", "project/old.py: line 2"):
        assert part in outcome.out
    report = json.loads(cli("scan", "project", "--json").out)
    assert [each["file"] for each in report["unread"]] == [
        "project/a.ipynb#2",
        "project/broken.ipynb",
        "project/old.py",
    ]
    assert (report["files"], len(report["missing"])) == (4, 2)


def test_clean_code_exits_with_0_and_no_code_is_an_error(cli):
    assert (cli("scan", ".").status, cli("scan", "missing.py").status) == (2, 2)
    assert cli("scan", Path(__file__).parents[2] / "samples").status == 0


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("import mxnet; mxnet.library", AttributeError),
        ("from mxnet import library", ImportError),
        ("import mxnet.contrib.onnx", ImportError),
        ("from mxnet.symbol import CaffeOp", ImportError),
        ("from mxnet import gluon; gluon.nn.Dense(1).register_op_hook(print)", AttributeError),
    ],
)
def test_an_error_gives_the_advice_of_the_scan(cli, text, kind):
    with standing_in(), pytest.raises(kind) as caught:
        exec(text, {})
    Path("code.py").write_text(text + "\nnet.register_op_hook")
    found = mxdc.scan("code.py").missing[0]
    assert f"has no `{found.name}`\n   = help: {found.advice}" in str(pickle.loads(pickle.dumps(caught.value)))


def test_every_method_in_the_table_is_absent_and_says_so():
    from mxdc import mxnet as mx

    for name, owner in ABSENT_METHODS.items():
        modules = mx.gluon, mx.executor, mx.mod, mx.model, mx.kv, mx.metric, mx.init, mx.optimizer
        cls = next(getattr(module, owner) for module in modules if hasattr(module, owner))
        with pytest.raises(AttributeError, match=f"has no `{owner}.{name}`"):
            getattr(cls, name)
