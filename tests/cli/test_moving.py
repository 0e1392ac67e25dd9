"""`mxdc export`, `mxdc diff` and `mxdc params`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.formats.weights import load_params, save_params
from support.graphs import Sketch
from support.networks import convnet, convnet_weights

SHAPE = ("--shape", "data=?,3,8,8")


@pytest.fixture(autouse=True)
def _checkpoint(cli):
    mxdc.save(convnet().model(weights=convnet_weights()), "net-symbol.json")


def document(outcome, status=0):
    found = json.loads(outcome.out)
    assert (outcome.status, found["schema"]) == (status, 1)
    return found


def test_export_and_verify(cli):
    found = document(cli("export", "net", *SHAPE, "-o", "net.onnx", "--verify", "--json"))
    assert found["inputs"] == [{"name": "data", "shape": [None, 3, 8, 8], "dtype": "float32"}]
    assert (found["verified"], len(found["trials"]), found["files"]) == (True, 3, ["net.onnx"])
    assert document(cli("diff", "net", "net.onnx", "--json"))["same"]


def test_a_difference_exits_1(cli):
    outcome = cli("export", "net", *SHAPE, "-o", "net.onnx", "--verify", "--tolerance", "0")
    assert (outcome.status, "differs" in outcome.out, "is the first layer" in outcome.err) == (1, True, True)


def test_a_cut_graph(cli):
    found = document(cli("export", "net", *SHAPE, "--output", "pool0", "-o", "net.onnx", "--json"))
    assert found["outputs"] == [{"name": "pool0_output", "shape": [None, 4, 4, 4], "dtype": "float32"}]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["export", "net", *SHAPE, "-o", "net-symbol.json"], "end it in .onnx"),
        (["export", "net", *SHAPE, "-o", "net.onnx", "--tolerance", "nan"], "tolerance"),
        (["params", "net", "-o", "net.pt"], ".safetensors"),
        (["params", "absent.params"], "no such file"),
        (["diff", "net", "absent.onnx"], "no such file"),
        (["diff", "net-0000.params", "other.onnx"], "only with a checkpoint"),
    ],
)
def test_bad_usage_writes_nothing(cli, args, cause):
    outcome = cli(*args)
    assert (outcome.status, cause in outcome.err, len(list(Path().iterdir()))) == (2, True, 2)


def test_without_a_shape_sizes_stay_dynamic_if_the_rank_is_known(cli):
    assert document(cli("export", "net", "-o", "m.onnx", "--json"))["inputs"][0]["shape"] == [None, 3, None, None]
    s = Sketch()
    s.add("FullyConnected", s.var("data"), s.var("w", (2, 7)), num_hidden=2, no_bias=True)
    outcome = cli("export", s.save(Path("dense.json")), "-o", "m.onnx")
    assert (outcome.status, "--shape data=1,7" in outcome.err) == (2, True)


def test_a_damaged_onnx_file(cli):
    Path("bad.onnx").write_bytes(b"\x08\x08\x3a\xff\xff")
    outcome = cli("diff", "net", "bad.onnx")
    assert (outcome.status, "damaged" in outcome.err) == (2, True)


def test_converted_weights_load_and_a_change_is_named(cli):
    found = document(cli("params", "net-0000.params", "-o", "w.safetensors", "--json"))
    assert found["totals"] == {"arrays": 8, "values": 453, "bytes": 453 * 4}
    assert found["arrays"][-1]["max"] == convnet_weights()["fc0_bias"].max()
    assert cli("diff", "net-0000.params", "w.safetensors").status == 0
    save_params("w.npz", load_params("w.safetensors") | {"arg:bn0_gamma": np.ones(4, "float32")})
    assert cli("diff", "net", "net", "--params-b", "w.safetensors").status == 0
    assert document(cli("diff", "net", "net", "--params-b", "w.npz", "--json"), 1)["first"]["name"] == "bn0"


def test_against_the_activations_that_run_saves(cli):
    assert cli("run", "net", "--shape", "data=2,3,8,8", "--all", "-o", "layers.npz").status == 0
    assert cli("diff", "net", "layers.npz", "--shape", "data=2,3,8,8").status == 0
    assert "`conv0`" in cli("diff", "net", "layers.npz", "--shape", "data=2,3,8,8", "--seed", "1").out


def test_everything_fits_80_columns(cli):
    save_params("zeros.npz", {name: value * 0 for name, value in convnet_weights().items()})
    calls = [["export", "net", *SHAPE, "-o", "m.onnx", "--verify"], ["params", "net"], ["diff", "net", "zeros.npz"]]
    for args in calls + [[call[0], "--help"] for call in calls]:
        assert max(map(len, cli(*args).out.splitlines())) <= 80


def test_ops_shows_what_exports_without_onnx():
    code = "import sys; sys.modules['onnx'] = None; from mxdc_cli.main import main; main(['ops', '--json'])"
    listed = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    support = {each["name"]: each["export"] for each in listed["operators"]}
    assert [support[name] for name in ("RNN", "diag", "_linalg_potrf")] == ["yes", "fixed", "no"]
