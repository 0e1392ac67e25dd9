"""Splitting samples into batches gives what one batch of all gives, and happens only where that is proven."""

import numpy as np
import pytest

import mxdc
from support.graphs import Sketch

COUNT = 12


def recurrent(s, x):
    state = s.add("_zeros", shape=(1, 0, 3))
    return s.add("RNN", x, s.var("parameters"), state, mode="rnn_tanh", state_size=3, num_layers=1)


def swapped(s, x):
    return s.add("SwapAxis", x, dim1=0, dim2=1)


def merged_with_time(s, x):
    flat = s.add("Reshape", swapped(s, x), shape=(-1, 6))
    return s.add("Reshape", s.add("softmax", flat), shape=(4, -1, 6))


def attention(s, x):
    scores = s.add("_contrib_interleaved_matmul_selfatt_qk", swapped(s, x), heads=2)
    return swapped(s, s.add("_contrib_interleaved_matmul_selfatt_valatt", swapped(s, x), scores, heads=2))


INDEPENDENT = {
    "rnn over the second axis": lambda s, x: swapped(s, recurrent(s, swapped(s, x))),
    "batch merged with time": lambda s, x: swapped(s, merged_with_time(s, x)),
    "attention": attention,
    "squeeze": lambda s, x: s.add("softmax", s.add("squeeze", x), axis=1),
    "positions": lambda s, x: s.add("broadcast_add", x, s.add("_contrib_arange_like", x, axis=2)),
}
DEPENDENT = {
    "rnn over the first axis": recurrent,
    "softmax": lambda s, x: s.add("softmax", x, axis=0),
    "centred": lambda s, x: s.add("broadcast_sub", x, s.add("mean", x, axis=0, keepdims=True)),
    "reversed": lambda s, x: s.add("reverse", x, axis=0),
    "own position": lambda s, x: s.add("elemwise_add", x, s.add("_contrib_arange_like", x)),
    "own count": lambda s, x: s.add("broadcast_div", x, s.add("Cast", s.add("size_array", x), dtype="float32")),
    "halves": lambda s, x: s.add("reshape_like", s.add("softmax", s.add("Reshape", x, shape=(2, -1))), x),
    "transposed by a reshape": lambda s, x: s.add("reshape_like", swapped(s, x), x),
    "all pairs": lambda s, x: s.add("max", s.add("dot", *[s.add("Flatten", x)] * 2, transpose_b=True), axis=1),
}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).standard_normal((COUNT, 4, 6)).astype("float32")
    np.save("data.npy", values)
    return values


def model_of(build):
    s = Sketch()
    build(s, s.var("data"))
    model = mxdc.Model(s.model().graph)
    has_parameters = "parameters" in model.variable_names
    return model.given({"parameters": np.linspace(-1, 1, 33, dtype="float32")}) if has_parameters else model


def in_batches(model, paths=None, **options):
    with mxdc.listening(lambda _: None):
        mxdc.run_samples(mxdc.load_samples(model, paths or {"data": "data.npy"}), "out.npz", **options)
    (value,) = np.load("out.npz").values()
    return value


@pytest.mark.parametrize("name", INDEPENDENT)
@pytest.mark.parametrize("size", [1, 5, 11])
def test_independent_samples_are_split(data, name, size):
    model = model_of(INDEPENDENT[name])
    (whole,) = mxdc.run(model.given({"data": data})).values()
    np.testing.assert_allclose(in_batches(model, batch_size=size), whole, atol=1e-5)


@pytest.mark.parametrize("name", DEPENDENT)
def test_dependent_samples_run_as_one_batch_or_not_at_all(data, name, monkeypatch):
    monkeypatch.setattr("mxdc.samples.batch_size._USUAL_SAMPLES", 4)
    model = model_of(DEPENDENT[name])
    (whole,) = mxdc.run(model.given({"data": data})).values()
    np.testing.assert_allclose(in_batches(model), whole, atol=1e-5)
    for size in (2, 4):
        with pytest.raises(mxdc.MxdcError, match="not known to keep"):
            in_batches(model, batch_size=size)


def test_batch_statistics_tie_the_samples_together(data):
    model = model_of(lambda s, x: s.add("BatchNorm", x, *map(s.var, ("gamma", "beta", "mean", "var"))))
    assert len(in_batches(model, batch_size=4)) == COUNT
    with pytest.raises(mxdc.MxdcError, match="BatchNorm"):
        in_batches(model, batch_size=4, train=True)


def test_an_output_that_has_the_samples_on_another_axis_gets_its_rows(data):
    np.testing.assert_array_equal(in_batches(model_of(swapped), batch_size=5), data[:, :, None])


def test_an_array_as_long_as_the_samples_is_split_only_if_it_holds_samples(data):
    keys = data[::-1, 0]
    np.save("data.npy", data[:, 0])
    np.save("other.npy", keys)
    paths = {"data": "data.npy", "other": "other.npy"}
    matching = model_of(lambda s, x: s.add("dot", x, s.var("other"), transpose_b=True))
    np.testing.assert_allclose(in_batches(matching, paths, batch_size=5), data[:, 0] @ keys.T, atol=1e-5)
    adding = model_of(lambda s, x: s.add("elemwise_add", x, s.var("other")))
    np.testing.assert_array_equal(in_batches(adding, paths, batch_size=5), data[:, 0] + keys)
