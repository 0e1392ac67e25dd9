"""Errors point at their cause."""

from pathlib import Path

import numpy as np
import pytest

import mxdc
from support.graphs import Sketch
from support.networks import convnet, convnet_weights


@pytest.fixture
def saved(cli):
    mxdc.save(convnet().model(weights=convnet_weights()), "graph.json")


def test_a_wrong_image_size_is_reported_at_the_input(cli, saved):
    status, out, err = cli("infer", "--shape", "data=1,3,12,12")
    assert status == 2
    assert "error[shape-conflict]: the shape of `data`, (1, 3, 12, 12), does not fit" in err
    assert "graph.json, node 0" in err
    assert "from --shape" in err
    assert "`fc0_weight`, from graph.params" in err
    assert "any size from 8 to 9" in err
    assert "--shape data=1,3,8,8" in err
    assert "1x4x6x6" in out  # what was inferred before the conflict


@pytest.mark.parametrize("shape", ["1,8,8,3", "3,8,8", "1,1,8,8", "1,3,1,1"])
def test_the_usual_mistakes_get_the_shape_that_fits(cli, saved, shape):
    assert "a shape that fits: --shape data=1,3,8,8" in cli("infer", "--shape", f"data={shape}").err


def test_a_weight_that_no_input_can_fit_is_blamed_itself(cli):
    mxdc.save(convnet().model(weights=convnet_weights() | {"fc0_bias": np.zeros(7, "float32")}), "graph.json")
    err = cli("infer", "--shape", "data=1,3,8,8").err
    assert "`fc0_bias` does not fit `fc0` (FullyConnected)" in err
    assert "to be (5,), not (7,)" in err


def test_a_dtype_conflict_shows_both_facts(cli, saved):
    err = cli("infer", "--shape", "data=1,3,8,8", "--dtype", "data=float16").err
    assert "error[dtype-conflict]" in err
    assert "float16  `data`, from --dtype" in err
    assert "float32  `conv0_weight`, from graph.params" in err
    assert "--dtype data=float32" in err


def test_without_a_shape_the_next_command_is_printed(cli, saved):
    status, out, _ = cli("infer", "graph.json")
    assert status == 0
    assert "(?, 3, ?, ?); axes 2 and 3 can have any size from 8 to 9" in out
    assert out.endswith("mxdc infer graph.json --shape data=1,3,8,8\n")
    assert "add --shape data=1,3,8,8" in cli("run").err


def test_a_dense_network_names_its_width(cli):
    s = Sketch()
    s.add("FullyConnected", s.add("Flatten", s.var("data")), s.var("w"), num_hidden=2, no_bias=True)
    mxdc.save(s.model(weights={"w": np.zeros((2, 784), "float32")}), "graph.json")
    assert "--shape data=1,784" in cli("infer").out


def test_elemwise_suggests_broadcast(cli):
    s = Sketch()
    s.add("_Mul", s.var("a", (4, 3)), s.var("b", (1, 3)))
    s.save(Path("graph.json"))
    assert "use broadcast_mul" in cli("infer").err


@pytest.mark.parametrize(
    ("args", "meant"),
    [
        (["infer", "--shape", "dtaa=1"], "data"),
        (["infer", "--output", "pol0"], "pool0"),
        (["backward", "--grad-req", "fc0_wieght=add"], "fc0_weight"),
        (["backward", "--plan-only", "--explain", "rleu0"], "relu0"),
        (["infer", "grahp.json"], "graph.json"),
        (["check", "--explain", "nul-shared"], "null-shared"),
        (["optimize", "--backend", "inferance"], "inference"),
        (["infre"], "infer"),
    ],
)
def test_a_misspelt_name_suggests_the_right_one(cli, saved, args, meant):
    status, _, err = cli(*args)
    assert (status, f"did you mean `{meant}`" in err) == (2, True)


def test_an_error_inside_a_subgraph_names_the_path():
    body, s = Sketch(), Sketch()
    body.add("dot", body.var("a"), body.var("b"), name="product")
    s.add("_CachedOp", s.var("a", (2, 3)), s.var("b", (4, 5)), name="call", subgraphs=[body.document()])
    with pytest.raises(mxdc.MxdcError, match="`call/product`"):
        mxdc.infer(s.model())


GLUON_NAMES = ["0.weight", "0.bias", "1.gamma", "1.beta", "1.running_mean", "1.running_var", "5.weight", "5.bias"]


@pytest.mark.parametrize("names", [GLUON_NAMES, list(convnet_weights("old_"))])
def test_weights_under_other_names_are_matched_on_request(cli, saved, names):
    np.savez("other.npz", **dict(zip(names, convnet_weights().values(), strict=True)))
    args = ["run", "--shape", "data=1,3,8,8"]
    status, _, err = cli(*args, "--params", "other.npz")
    assert status == 2
    assert f"<- {names[0]}" in err
    assert "--match-weights" in err
    assert cli(*args, "--params", "other.npz", "--match-weights").out == cli(*args).out


def test_a_missing_weight_is_an_error_but_a_missing_label_is_not_asked_for(cli):
    weights = convnet_weights()
    del weights["bn0_moving_var"]
    mxdc.save(convnet().model(weights=weights), "graph.json")
    assert "lacks 1 weight: `bn0_moving_var`" in cli("run", "--shape", "data=1,3,8,8").err
    mxdc.save(convnet().model(weights=convnet_weights()), "graph.json")
    status, _, err = cli("run", "--shape", "data=1,3,8,8")
    assert (status, "softmax_label" in err) == (0, False)


def test_check_finite_names_the_first_node_forward_and_backward(cli):
    s = Sketch()
    s.add("tanh", s.add("sqrt", s.add("relu", s.var("x")), name="root"))
    s.save(Path("graph.json"))
    np.save("x.npy", np.float32([0, 4]))
    assert cli("run", "--input", "x=x.npy", "--check-finite").status == 0
    status, _, err = cli("backward", "--input", "x=x.npy", "--check-finite")
    assert (status, "`root_backward` (_backward_sqrt) is the first node" in err) == (1, True)
    s.nodes[1]["op"] = "negative"
    s.save(Path("graph.json"))
    status, _, err = cli("run", "--input", "x=x.npy", "--check-finite")
    assert (status, "`root` (sqrt) is the first node to make a NaN or an infinity: 1 NaN of 2" in err) == (1, True)


def test_a_run_too_large_is_refused_beforehand_and_planning_still_works(cli, saved):
    shape = ("--shape", "data=10000000000,3,8,8")
    status, _, err = cli("run", *shape)
    assert (status, "this run needs" in err, "conv0_output" in err) == (2, True, True)
    assert cli("infer", *shape).status == cli("backward", *shape, "--plan-only").status == 0


def test_channels_that_nothing_fixes_are_suggested_as_a_photos(cli):
    convnet().save(Path("graph.json"))
    assert cli("infer").out.endswith("--shape data=1,3,224,224\n")


def test_an_unknown_operators_weight_is_not_asked_for_as_an_input(cli):
    s = Sketch()
    s.add("QConvolution", s.var("data", (1, 3, 8, 8)), s.var("q0_weight"), name="q0")
    assert "Next:" not in cli("infer", s.save(Path("graph.json"))).out


@pytest.mark.parametrize(("version", "explained"), [(800, True), (10901, False)])
def test_a_conflict_in_an_old_file_recalls_that_pooling_rounded_up(version, explained):
    s = Sketch(version=version)
    x, window = s.var("data", (1, 2, 8, 8)), {"kernel": (3, 3), "stride": (2, 2)}
    s.add("Concat", s.add("Pooling", x, **window), s.var("other", (1, 2, 4, 4)), num_args=2)
    with pytest.raises(mxdc.MxdcError) as raised:
        mxdc.infer(s.model())
    assert ('"pooling_convention": "full"' in str(raised.value)) == explained


def test_check_finite_looks_at_the_initial_gradients(cli):
    s = Sketch()
    s.add("sin", s.var("x", (2,)))
    s.save(Path("graph.json"))
    np.savez("initial.npz", x=np.float32([0, np.nan]))
    status, _, err = cli("backward", "--grad-req", "x=add", "--initial-grads", "initial.npz", "--check-finite")
    assert (status, "the initial gradient of `x` is not finite" in err) == (1, True)
