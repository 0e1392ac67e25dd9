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


def spelled(size, steps=3):
    """An unrolled network whose reshapes spell out the batch: (batch, steps, 2) becomes time-major rows, and back."""
    s = Sketch()
    rows = s.add("Reshape", s.add("SwapAxis", s.var("data", (size, steps, 2)), dim1=0, dim2=1), shape=(steps * size, 2))
    scores = s.add(
        "Reshape", s.add("FullyConnected", rows, s.var("w"), num_hidden=4, no_bias=True), shape=(steps, size, 4)
    )
    s.add("Reshape", s.add("softmax", s.add("SwapAxis", scores, dim1=0, dim2=1)), shape=(size, -1), name="out")
    mxdc.save(mxdc.Model(s.model().graph, {"w": W}), "fixed-symbol.json")


W = np.random.default_rng(0).normal(size=(4, 2)).astype("float32")
SERIES = np.random.default_rng(1).normal(size=(5, 3, 2)).astype("float32")
SHARES = (np.exp(SERIES @ W.T) / np.exp(SERIES @ W.T).sum(-1, keepdims=True)).reshape(5, 12)


@pytest.mark.parametrize("size", [1, 3, 6])
def test_a_spelled_out_batch_is_freed_by_save_run_and_export(cli, size):
    import onnxruntime

    spelled(size)
    assert cli("save", "fixed", "--shape", "data=?,3,2", "-o", "free-symbol.json").status == 0
    np.testing.assert_allclose(output(mxdc.load("free"), data=SERIES), SHARES, rtol=1e-5)
    np.savetxt("rows.csv", SERIES.reshape(5, 6), delimiter=",")
    assert cli("run", "fixed", "--input", "data=rows.csv", "--batch-size", "4", "-o", "out.npz").status == 0
    np.testing.assert_allclose(np.load("out.npz")["out_output"], SHARES, rtol=1e-5)
    assert cli("export", "fixed", "--shape", "data=?,3,2", "-o", "free.onnx").status == 0
    np.testing.assert_allclose(
        onnxruntime.InferenceSession("free.onnx").run(None, {"data": SERIES})[0], SHARES, rtol=1e-5
    )


def test_a_batch_whose_samples_mix_is_not_freed(cli):
    s = Sketch()
    s.add("softmax", s.add("Reshape", s.var("data"), shape=(6, 2)), axis=0, name="across")
    s.save(Path("graph.json"))
    Path("rows.csv").write_text("1,2\n" * 5)
    for command in (["save", "--shape", "data=?,2", "-o", "free.json"], ["run", "--input", "data=rows.csv"]):
        done = cli(*command)
        assert done.status == 2 and "`across`" in done.err
    assert "`across`" in cli("export", "--shape", "data=?,2", "-o", "fixed.onnx").err


@pytest.mark.parametrize(("dtype", "of_batch_norm"), [("float16", "float32"), ("float64", "float64")])
def test_the_float_type_changes(cli, dtype, of_batch_norm):
    assert "agree" in cli("save", STROKES, "--dtype", f"data={dtype}", "-o", "new-symbol.json").err
    weights = mxdc.load_params("new-0000.params")
    assert (weights["arg:conv1_weight"].dtype, weights["aux:norm1_running_var"].dtype) == (dtype, of_batch_norm)
    result = output(mxdc.load("new"), data=X.astype(dtype))
    assert result.dtype == dtype
    np.testing.assert_allclose(result, output(mxdc.load(STROKES), data=X), atol=2e-2)


def lookup(scale=1):
    """A table of 3,000 rows that is stored sparse, read by index and in the way of a factorization machine."""
    s = Sketch()
    table = s.var("table")
    rows = s.add("_contrib_SparseEmbedding", s.var("data", (2,)), table, input_dim=3000, output_dim=2)
    total = s.add("sum", s.add("_square_sum", table, axis=1, keepdims=True))
    s.add("broadcast_mul", rows, total)
    weight = mxdc.RowSparse(scale * np.float32([[1, 2], [0, 1]]), [5, 2999], (3000, 2))
    mxdc.save(mxdc.Model(s.model().graph, {"table": weight}), "sparse-symbol.json")
    np.save("ids.npy", np.float32([2999, 5]))
    return "save", "sparse", "--input", "data=ids.npy", "--stype", "table=default", "-o", "dense-symbol.json"


def test_sparse_weights_become_dense_and_indices_keep_their_type(cli):
    assert cli(*lookup(), "--dtype", "*=float16").status == 0
    assert mxdc.load_params("dense-0000.params")["arg:table"].dtype == "float16"
    assert output(mxdc.load("dense"), data=np.load("ids.npy")).tolist() == [[0, 6], [6, 12]]


@pytest.mark.parametrize(("scale", "message"), [(1e5, "does not fit"), (100, "other outputs")])
def test_an_edit_that_changes_the_outputs_writes_nothing(cli, scale, message):
    done = cli(*lookup(scale), "--dtype", "table=float16")
    assert done.status == 2 and message in done.err and not Path("dense-symbol.json").exists()


def test_half_precision_with_a_zero_state_and_a_mask_made_from_indices(cli):
    s = Sketch()
    ids = s.var("data", (2, 1))
    rows = s.add("Embedding", ids, s.var("table"), input_dim=3000, output_dim=1)
    masked = s.add("broadcast_mul", s.add("Flatten", rows), s.add("_greater_scalar", ids, scalar=2998))
    s.add("elemwise_add", masked, s.add("_zeros", shape=(0, 1)))
    mxdc.save(mxdc.Model(s.model().graph, {"table": np.float32(np.arange(3000)[:, None] % 2 + 1)}), "net-symbol.json")
    np.save("ids.npy", np.float32([[2998], [2999]]))
    assert cli("save", "net", "--input", "data=ids.npy", "--dtype", "data=float16", "-o", "half.json").status == 0
    result = output(mxdc.load("half.json"), data=np.load("ids.npy"))
    assert (result.dtype, result.tolist()) == ("float16", [[0], [2]])


PREDICT = """
import mxnet as mx, numpy as np
for name in ("free", "half", "double", "dense"):
    symbol, args, aux = mx.model.load_checkpoint(name, 0)
    x = np.load(name + ".npy")
    executor = symbol.simple_bind(mx.cpu(), data=x.shape, grad_req="null")
    executor.copy_params_from(args, aux)
    np.save(name + "-out.npy", executor.forward(data=x)[0].asnumpy())
"""


@pytest.mark.oracle
def test_mxnet_runs_the_edited_checkpoints(cli):
    spelled(6)
    cli("save", "fixed", "--shape", "data=?,3,2", "-o", "free-symbol.json")
    cli("save", STROKES, "--dtype", "data=float64", "-o", "double-symbol.json")
    cli(*lookup())
    s = Sketch()  # MXNet has no float16 product on a CPU.
    s.add("BatchNorm", s.add("elemwise_mul", s.var("data", (5, 12)), s.var("w")), *map(s.var, "gbmv"))
    ones = np.ones(12, "float32")
    mxdc.save(mxdc.Model(s.model().graph, {"w": SHARES} | dict.fromkeys("gbmv", ones)), "norm-symbol.json")
    cli("save", "norm", "--dtype", "data=float16", "-o", "half-symbol.json")
    inputs = {"free": SERIES, "half": SHARES, "double": X, "dense": np.load("ids.npy")}
    for name, value in inputs.items():
        np.save(f"{name}.npy", value)
    run_in_mxnet(PREDICT, cwd=Path.cwd())
    np.testing.assert_allclose(np.load("free-out.npy"), SHARES, rtol=1e-5)
    np.testing.assert_allclose(np.load("half-out.npy"), SHARES**2, atol=3e-3)
    np.testing.assert_allclose(np.load("double-out.npy"), output(mxdc.load(STROKES), data=X), atol=1e-5)
    assert np.load("dense-out.npy").tolist() == [[0, 6], [6, 12]]
