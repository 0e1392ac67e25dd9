"""Samplers and Dropout follow their distributions. scipy.stats is the reference."""

import numpy as np
import pytest
from scipy import stats

import mxdc
from support.graphs import Sketch
from support.single import forward, gradient, single_model

COUNT = 4000
CLASSIC = [
    ("uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4)),
    ("normal", {"loc": 1, "scale": 2}, stats.norm(1, 2)),
    ("gamma", {"alpha": 3, "beta": 2}, stats.gamma(3, scale=2)),
    ("exponential", {"lam": 4}, stats.expon(scale=0.25)),
    ("poisson", {"lam": 3}, stats.poisson(3)),
    ("binomial", {"n": 6, "p": 0.3}, stats.binom(6, 0.3)),
    ("negative_binomial", {"k": 3, "p": 0.4}, stats.nbinom(3, 0.4)),
    ("generalized_negative_binomial", {"mu": 2, "alpha": 0.25}, stats.nbinom(4, 2 / 3)),
    ("generalized_negative_binomial", {"mu": 2, "alpha": 0}, stats.poisson(2)),
]
NUMPY = [
    ("uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4)),
    ("normal", {"loc": 1, "scale": 2}, stats.norm(1, 2)),
    ("gumbel", {"loc": 1, "scale": 2}, stats.gumbel_r(1, 2)),
    ("logistic", {"loc": 1, "scale": 2}, stats.logistic(1, 2)),
    ("laplace", {"loc": 1, "scale": 2}, stats.laplace(1, 2)),
    ("exponential", {"scale": 4}, stats.expon(scale=4)),
    ("rayleigh", {"scale": 2}, stats.rayleigh(scale=2)),
    ("weibull", {"a": 2}, stats.weibull_min(2)),
    ("pareto", {"a": 3}, stats.lomax(3)),
    ("powerd", {"a": 3}, stats.powerlaw(3)),
    ("gamma", {"shape": 3, "scale": 2}, stats.gamma(3, scale=2)),
]


def assert_follows(samples, distribution):
    """The Dvoretzky-Kiefer-Wolfowitz bound, which also holds for discrete values, at a chance of one in a million."""
    values, counts = np.unique(samples, return_counts=True)
    gap = np.max(np.abs(np.cumsum(counts) / samples.size - distribution.cdf(values)))
    assert gap < np.sqrt(np.log(2e6) / (2 * samples.size))


def with_chances(*chances):
    return stats.rv_discrete(values=(range(len(chances)), chances))


@pytest.mark.parametrize(("name", "parameters", "distribution"), CLASSIC)
def test_classic_samplers(name, parameters, distribution):
    assert_follows(forward(f"_random_{name}", shape=COUNT, **parameters), distribution)
    assert_follows(forward(f"_sample_{name}", *([value] for value in parameters.values()), shape=COUNT), distribution)
    if name != "binomial":
        assert_follows(forward(f"_random_{name}_like", (COUNT,), **parameters), distribution)


@pytest.mark.parametrize(("name", "parameters", "distribution"), NUMPY)
def test_numpy_samplers(name, parameters, distribution):
    assert_follows(forward(f"_npi_{name}", size=COUNT, **parameters), distribution)
    as_inputs = [[value] for value in parameters.values()]
    assert_follows(forward(f"_npi_{name}", *as_inputs, size=COUNT, **dict.fromkeys(parameters)), distribution)


def test_integer_samplers():
    assert_follows(forward("_random_randint", low=-2, high=3, shape=COUNT), stats.randint(-2, 3))
    assert_follows(forward("_npi_bernoulli", prob=0.2, is_logit=False, size=COUNT), stats.bernoulli(0.2))
    assert_follows(forward("_npi_bernoulli", [np.log(3)], is_logit=True, size=COUNT), stats.bernoulli(0.75))
    assert_follows(forward("_npi_choice", [0.1, 0, 0.9], a=3, weighted=True, size=COUNT), with_chances(0.1, 0, 0.9))
    assert_follows(forward("_npi_multinomial", n=5, pvals=(0.3, 0.7), size=COUNT)[:, 0], stats.binom(5, 0.3))
    assert_follows(forward("_sample_multinomial", [5], [[0.3, 0.7]], shape=COUNT)[0, :, 0], stats.binom(5, 0.3))


def test_each_row_draws_from_its_own_probabilities():
    rows = [[0.5, 0.5, 0], [0, 0.2, 0.8]]
    for drawn, chances in zip(forward("_sample_multinomial", rows, shape=COUNT), rows, strict=True):
        assert_follows(drawn, with_chances(*chances))
        assert chances.index(0) not in drawn


def test_draws_without_replacement_are_distinct():
    assert sorted(forward("_npi_choice", a=6, size=6, replace=False)) == list(range(6))
    assert [len(set(row)) for row in forward("_sample_unique_zipfian", range_max=9, shape=(3, 8))] == [8] * 3
    rows = np.arange(40, dtype=np.float32).reshape(20, 2)
    shuffled = forward("_shuffle", rows)
    assert sorted(shuffled.tolist()) == rows.tolist() != shuffled.tolist()


@pytest.mark.parametrize("attrs", [{"shape": (0, 3)}, {}])
def test_a_sampler_takes_its_batch_size_from_its_reader(attrs):
    sketch = Sketch()
    sketch.add("elemwise_add", sketch.var("data"), sketch.add("_random_normal", **attrs))
    (noisy,) = mxdc.run(sketch.model().given({"data": np.zeros((500, 3), np.float32)})).values()
    assert noisy.shape == (500, 3)
    assert_follows(noisy, stats.norm())


def test_the_seed_decides_and_nodes_differ():
    sketch = Sketch()
    model = sketch.model(*(sketch.add("_random_normal", shape=5) for _ in range(2)))
    first, again, other = (np.array(list(mxdc.run(model, seed=seed).values())) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()
    assert (first[0] != first[1]).all()


@pytest.mark.parametrize(
    ("name", "attrs"),
    [("_random_normal", {"scale": -1}), ("_random_exponential", {"lam": 0}), ("_npi_normal", {"loc": 0, "scale": -1})],
)
def test_invalid_parameters_are_an_error(name, attrs):
    with pytest.raises(mxdc.MxdcError, match="parameter"):
        mxdc.run(single_model(name, [], attrs))


def test_dropout_keeps_the_mean_and_backward_uses_the_same_mask():
    ones = np.ones(COUNT, np.float32)
    dropped = forward("Dropout", ones, p=0.2, train=True, seed=3)
    assert set(dropped) == {0, 1.25}
    assert_follows(dropped / 1.25, stats.bernoulli(0.8))
    np.testing.assert_array_equal(gradient("Dropout", ones, p=0.2, seed=3), dropped)


def test_dropout_modes_and_axes():
    ones = np.ones((30, 4), np.float32)
    assert forward("Dropout", ones).all()
    assert not forward("Dropout", ones, mode="always").all()
    assert not forward("Dropout", ones, p=1, train=True).any()
    assert {tuple(row) for row in forward("Dropout", ones, axes=(1,), train=True)} == {(0,) * 4, (2,) * 4}


def test_random_slopes_are_uniform_in_training_and_their_mean_otherwise():
    data, bounds = -np.ones(COUNT, np.float32), {"act_type": "rrelu", "lower_bound": 0.25, "upper_bound": 0.75}
    assert_follows(-forward("LeakyReLU", data, train=True, **bounds), stats.uniform(0.25, 0.5))
    assert set(forward("LeakyReLU", data, **bounds)) == {-0.5}
