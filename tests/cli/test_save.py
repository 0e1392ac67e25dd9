"""`mxdc save`, and the release that `infer` names."""

import json
from pathlib import Path

import numpy as np
import pytest

import mxdc
from support.graphs import Sketch
from support.oracle import run_in_mxnet

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")
STROKES = Path(__file__).parents[2] / "samples" / "strokes"
X = np.random.default_rng(0).normal(size=(2, 1, 16, 16)).astype("float32")


def output(model, **inputs):
    (value,) = mxdc.run(model.given(inputs)).values()
    return value


def test_it_cuts_and_renames_and_keeps_batch_norm(cli):
    renames = ("--rename", "data=image", "--rename", "conv1_weight=filters", "--rename", "norm1_fwd=features")
    assert cli("save", STROKES, "--output", "norm1_fwd", *renames, "-o", "part-symbol.json").status == 0
    part = mxdc.load("part")
    assert part.output_names == ["features_output"]
    assert {"arg:filters", "aux:norm1_running_var"} <= mxdc.load_params("part-0000.params").keys()
    assert len(mxdc.load_params("part-0000.params")) == len(part.variable_names) - 1
    np.testing.assert_array_equal(output(part, image=X), output(mxdc.load(STROKES).cut(["norm1_fwd"]), data=X))


TRAIN = """
import mxnet as mx, numpy as np
symbol, args, aux = mx.model.load_checkpoint("part", 0)
module = mx.mod.Module(mx.sym.SoftmaxOutput(symbol, name="softmax"), data_names=["image"])
x = np.load("x.npy")
module.bind([("image", x.shape)], [("softmax_label", (2,))])
module.set_params(args, aux)
np.save("before.npy", module.predict(mx.io.NDArrayIter({"image": x}, batch_size=2)).asnumpy())
module.fit(mx.io.NDArrayIter({"image": x}, np.array([0, 0]), 2), num_epoch=10)
np.save("moved.npy", (module.get_params()[0]["norm1_gamma"] - args["norm1_gamma"]).asnumpy())
"""


@pytest.mark.oracle
def test_mxnet_loads_and_trains_it(cli):
    cli("save", STROKES, "--output", "dense_fwd", "--rename", "data=image", "-o", "part-symbol.json")
    np.save("x.npy", X)
    run_in_mxnet(TRAIN, cwd=Path.cwd())
    np.testing.assert_allclose(np.load("before.npy"), output(mxdc.load(STROKES), data=X), atol=1e-5)
    assert np.load("moved.npy").any()


def test_repeated_names_become_unique_and_the_output_keeps_its_own(cli):
    s = Sketch()
    first = s.add("elemwise_mul", s.var("x"), s.var("w"), name="layer")
    s.add("elemwise_mul", s.add("relu", first, name="layer_1"), s.var("w"), name="layer")
    mxdc.save(mxdc.Model(s.model().graph, {"w": np.float32([3])}), "graph.json")
    assert cli("save", "-o", "out.json").status == 0
    model = mxdc.load("out.json")
    assert [node.name for node in model.graph.nodes] == ["x", "w", "layer_2", "layer_1", "layer"]
    assert output(model, x=np.float32([2])) == 18


def test_fused_layers_are_opened(cli):
    cli("optimize", STROKES, "--backend", "fuse", "-o", "fused.json")
    assert cli("save", "fused.json", "-o", "out.json").status == 0
    assert set(mxdc.load("out.json").variable_names) == set(mxdc.load(STROKES).variable_names)


@pytest.mark.parametrize("renames", [["dat=x"], ["data=conv1_weight"], ["data="], ["data=a", "data=b"]])
def test_a_bad_rename_writes_nothing(cli, renames):
    assert cli("save", STROKES, *(f"--rename={each}" for each in renames), "-o", "out.json").status == 2
    assert not Path("out.json").exists()


@pytest.mark.parametrize(("attrs", "release"), [({"mxnet_version": ["int", 10301]}, "1.3.1"), ({}, None)])
def test_infer_names_the_release_that_wrote_the_file(cli, attrs, release):
    nodes = [{"op": "null", "name": "x", "inputs": []}]
    Path("graph.json").write_text(json.dumps({"nodes": nodes, "heads": [[0, 0, 0]], "attrs": attrs}))
    assert json.loads(cli("infer", "--json").out)["mxnet_version"] == release
    assert (release or "not stated") in cli("infer").out
