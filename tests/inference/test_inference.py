import numpy as np
import pytest

import mxdc
from support.graphs import Sketch
from support.networks import convnet, convnet_weights


def test_weights_follow_from_the_input():
    inference = mxdc.infer(convnet().model().given(shapes={"data": (2, 3, 8, 8)}))
    assert {name: inference[name].shape for name in convnet_weights()} == {
        name: value.shape for name, value in convnet_weights().items()
    }
    assert inference["softmax_label"].shape == (2,)


def test_shapes_flow_back_through_a_long_chain():
    s = Sketch()
    x = s.var("x")
    for _ in range(5000):
        x = s.add("relu", x)
    s.add("elemwise_add", x, s.var("late", (2, 3)))
    assert mxdc.infer(s.model())["x"].shape == (2, 3)


def test_partial_shapes_meet():
    s = Sketch()
    s.add("elemwise_mul", s.add("sin", s.var("a", (2, 0))), s.add("cos", s.var("b", (0, 3))))
    inference = mxdc.infer(s.model())
    assert inference["a"].shape == inference["b"].shape == (2, 3)


def test_an_unknown_batch_is_carried_through():
    inference = mxdc.infer(convnet().model().given(shapes={"data": (None, 3, 8, 8)}))
    assert (inference["pool0"].shape, inference["fc0_weight"].shape) == ((None, 4, 4, 4), (5, 64))


def test_totals_by_hand():
    totals = mxdc.infer(convnet().model().given(shapes={"data": (2, 3, 8, 8)})).to_json()["totals"]
    assert totals["parameters"] == (4 * 27 + 4) + 8 + (5 * 64 + 5)
    assert totals["multiply_adds"] == 2 * (4 * 64 * 27 + 5 * 64)
    assert totals["activation_bytes"] == 4 * 2 * (3 * 256 + 2 * 64 + 2 * 5)


def test_a_shared_weight_counts_once():
    s = Sketch()
    x, weight = s.var("x", (1, 4)), s.var("w")
    for _ in range(3):
        x = s.add("FullyConnected", x, weight, num_hidden=4, no_bias=True)
    assert mxdc.infer(s.model()).to_json()["totals"]["parameters"] == 16


def test_roles_are_told_apart():
    roles = {each["name"]: each["role"] for each in mxdc.infer(convnet().model()).to_json()["inputs"]}
    assert [roles[name] for name in ("data", "softmax_label", "bn0_gamma", "bn0_moving_var")] == [
        "input",
        "label",
        "weight",
        "aux",
    ]


def test_a_weight_takes_the_dtype_of_the_data_that_reaches_it():
    s = Sketch()
    s.add("FullyConnected", s.add("Cast", s.var("x", (1, 2)), dtype="float16"), s.var("w"), num_hidden=2, no_bias=True)
    inference = mxdc.infer(s.model())
    assert (inference["x"].dtype, inference["w"].dtype) == ("float32", "float16")


def test_a_float64_input_follows_float32_weights_and_otherwise_stays():
    data, notes = {"data": np.zeros((1, 3, 8, 8))}, []
    with mxdc.listening(notes.append):
        assert mxdc.infer(convnet().model(weights=convnet_weights()).given(data))["fc0"].dtype == "float32"
    assert "cast to float32" in notes[0].message
    assert mxdc.infer(convnet().model().given(data))["fc0"].dtype == "float64"


def test_inference_goes_on_around_unknown_operators_and_running_names_them_all():
    s = Sketch()
    forked = s.add("QB", s.add("QA", s.var("x", (2, 3))), name="q")
    s.add("elemwise_add", forked, s.var("y", (2, 5)))
    with pytest.warns(mxdc.MxdcWarning):
        model = s.model()
    assert mxdc.infer(model)["q"].shape == (2, 5)
    with pytest.raises(mxdc.MxdcError, match=r"(?s)2 operators.*QA.*QB"):
        mxdc.run(model)


def test_a_data_dependent_shape_is_marked_and_bound_late():
    s = Sketch()
    s.add("square", s.add("_contrib_boolean_mask", s.var("x"), s.var("keep")), name="y")
    model = s.model().given({"x": np.arange(6, dtype="float32").reshape(3, 2), "keep": np.float32([1, 0, 1])})
    assert mxdc.infer(model).to_json()["outputs"] == [
        {"name": "y_output", "shape": [None, 2], "dtype": "float32", "stype": "default", "data_dependent": True}
    ]
    gradients = mxdc.backward(mxdc.plan(model, static_alloc=True))
    np.testing.assert_array_equal(gradients["x"], [[0, 2], [0, 0], [8, 10]])


def test_a_float64_input_that_the_graph_promotes_to_is_not_cast():
    s = Sketch(version=20000, np_shape=True)
    s.add("_npi_add", s.var("a"), s.var("b"), name="y")
    assert mxdc.infer(s.model().given({"a": np.zeros(2, "float32"), "b": np.zeros(2)}))["y"].dtype == "float64"
