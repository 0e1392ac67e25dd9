"""Samplers in onnxruntime, against the distributions of scipy and against our executor."""

import numpy as np
import pytest
from scipy import stats

import mxdc
from mxdc.compare.distributions import are_alike, random_entries
from mxdc.exporters.onnx.registry import CONVERTERS
from mxdc.exporters.onnx.running import OnnxFile
from support.examples import all_examples
from support.graphs import Sketch

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")
RANDOM = [each for each in all_examples() if CONVERTERS.find(type(each.op())) and random_entries(each.graph())]
DRAWS = 20_000


@pytest.mark.parametrize("example", RANDOM, ids=lambda example: example.label)
def test_every_example_has_our_distribution(example, tmp_path):
    model = mxdc.Model(example.graph()).given({f"x{index}": value for index, value in enumerate(example.values())})
    assert mxdc.export(model, tmp_path / "m.onnx", verify=True, opset=11).verified


@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        *(("gamma", (shape, 2), stats.gamma(shape, scale=2)) for shape in (0.2, 1, 2.5, 1e4)),
        *(("poisson", (rate,), stats.poisson(rate)) for rate in (0, 0.3, 9.9, 10, 47, 1e5)),
        ("normal", (3, 2), stats.norm(3, 2)),
        ("exponential", (4,), stats.expon(scale=0.25)),
        ("negative_binomial", (3, 0.2), stats.nbinom(3, 0.2)),
        ("generalized_negative_binomial", (12, 0.5), stats.nbinom(2, 1 / 7)),
    ],
)
def test_draws_follow_the_law_at_a_dynamic_size(name, parameters, law, tmp_path):
    s = Sketch()
    feed = {f"p{index}": np.full(DRAWS, value, "float32") for index, value in enumerate(parameters)}
    s.add(f"_sample_{name}", *map(s.var, feed))
    mxdc.export(s.model().given(shapes=dict.fromkeys(feed, (None,))), tmp_path / "m.onnx")
    (drawn,) = OnnxFile(str(tmp_path / "m.onnx")).run(feed).values()
    points = law.ppf(np.linspace(0.01, 0.99, 50))
    below = np.searchsorted(np.sort(drawn), points, side="right") / DRAWS
    assert np.abs(below - law.cdf(points)).max() < 0.022  # by chance, less than once in 10^8 times


def test_two_equal_samplers_draw_apart(tmp_path):
    s = Sketch()
    x = s.var("x")
    s.add("elemwise_sub", s.add("_random_normal_like", x), s.add("_random_normal_like", x))
    mxdc.export(s.model().given(shapes={"x": (None,)}), tmp_path / "m.onnx")
    (drawn,) = OnnxFile(str(tmp_path / "m.onnx")).run({"x": np.zeros(DRAWS)}).values()
    assert drawn.var() == pytest.approx(2, rel=0.1)


def test_diff_tells_a_slightly_wider_distribution(tmp_path):
    def noise(scale):
        s = Sketch()
        s.add("_random_normal_like", s.var("x"), scale=scale)
        return s.model().given(shapes={"x": (500,)})

    mxdc.export(noise(1), tmp_path / "m.onnx")
    assert mxdc.diff(noise(1), tmp_path / "m.onnx").same
    assert mxdc.diff(noise(1.1), tmp_path / "m.onnx").first.kind == "distribution"


def test_noise_that_is_shared_is_told_from_independent_noise():
    rng = np.random.default_rng(0)
    assert are_alike(rng.normal(size=(200, 30)), rng.normal(size=(200, 30)))
    assert not are_alike(rng.normal(size=(200, 30)), rng.normal(size=(200, 1)).repeat(30, 1))
