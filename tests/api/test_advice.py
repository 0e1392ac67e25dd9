"""What `infer` says of an input that has no shape is true, and its proposal is called a guess."""

import numpy as np

from mxdc.model.missing import needed_inputs
from support.graphs import Sketch


def needed(model):
    return needed_inputs(model.inner, model.inner.facts)


def test_a_size_tried_for_one_input_is_not_stated_of_the_next():
    s = Sketch()
    joined = s.add("Concat", s.var("past"), s.var("extra"), s.var("more"), dim=2, num_args=3)
    s.add("Convolution", s.add("SwapAxis", joined, dim1=1, dim2=2), s.var("w"), kernel=(1,), num_filter=2, no_bias=True)
    first, *later = needed(s.model(weights={"w": np.ones((2, 40, 1), "float32")}))
    assert first.must_be.startswith("(?, ?, ?)")
    assert {each.must_be for each in later} == {"(?, ?, ?)"}


def test_the_rank_that_was_tried_is_not_stated(cli, tmp_path):
    def dense(flatten):
        s = Sketch()
        s.add("FullyConnected", s.var("data"), s.var("w", (2, 7)), num_hidden=2, no_bias=True, flatten=flatten)
        return s

    assert needed(dense(True).model())[0].must_be == "7 values for each sample"
    assert "for each sample" not in needed(dense(False).model())[0].must_be
    assert "a guess" in cli("infer", dense(False).save(tmp_path / "graph.json")).out


def test_a_channels_last_net_is_proposed_an_image():
    s = Sketch()
    planes = s.add("transpose", s.add("broadcast_sub", s.var("data"), s.var("mean")), axes=(0, 3, 1, 2))
    s.add("Convolution", planes, s.var("w"), kernel=(1, 1), num_filter=4, no_bias=True)
    weights = {"mean": np.ones((1, 1, 1, 3), "float32"), "w": np.ones((4, 3, 1, 1), "float32")}
    assert needed(s.model(weights=weights))[0].fitting == (1, 224, 224, 3)
