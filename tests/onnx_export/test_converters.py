"""Every example of an operator that exports, in onnxruntime against our executor."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import mxdc
from mxdc.api.export import export
from mxdc.arrays import to_dense
from mxdc.compare.distributions import random_entries
from mxdc.exporters.onnx.registry import CONVERTERS
from mxdc.exporters.onnx.running import OnnxFile
from mxdc.ops.base.registry import find
from support.examples import Example, all_examples, uniform
from support.graphs import Sketch
from support.random_examples import DRAWS, random_example

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.diagnostics.MxdcWarning")
EXPORTED = [example for example in all_examples() if CONVERTERS.find(type(example.op())) and not example.op().refusal]
EXAMPLES = [example for example in EXPORTED if not random_entries(example.graph())]
ONE_FOR_EACH_OPERATOR = list({example.op().name: example for example in EXAMPLES}.values())
NEVER = ("random numbers", "singular values", "stored values", "onnxruntime lacks")
# The labels of the examples that export at fixed sizes only. Any other that is refused at dynamic sizes fails.
NEED_FIXED_SIZES = Path(__file__).with_name("need_fixed_sizes.txt").read_text(encoding="utf-8").splitlines()


def check(example, values, path, shapes=None, tolerance=2e-5, opset=18):
    """Returns why the export was refused, if it was."""
    model = mxdc.Model(example.graph()).given({f"x{index}": value for index, value in enumerate(values)})
    expected = mxdc.run(model, threads=1)
    try:
        export(model.given(shapes=shapes), path, opset=opset)
    except mxdc.MxdcError as error:
        assert error.diagnostic.code == "cannot-export", error
        return error.diagnostic.labels[0][1]
    onnx.checker.check_model(path, full_check=True)
    got = OnnxFile(str(path)).run({f"x{index}": to_dense(value) for index, value in enumerate(values)})
    assert list(got) == list(expected)
    for name, value in expected.items():
        want = to_dense(value)
        assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype)
        limit = max(tolerance, 2e-3 * (want.dtype == np.float16))
        np.testing.assert_allclose(got[name].astype(float), want.astype(float), rtol=limit, atol=limit / 10)
    return None


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.label)
def test_at_fixed_sizes(example, tmp_path):
    refusal = check(example, example.values(), tmp_path / "m.onnx")
    assert refusal is None or any(reason in refusal for reason in NEVER), refusal


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.label)
def test_at_dynamic_sizes(example, tmp_path):
    values = example.values()
    shapes = {f"x{index}": [None] * value.ndim for index, value in enumerate(values)}
    refusal = check(example, values, tmp_path / "m.onnx", shapes)
    if example.label in NEED_FIXED_SIZES:
        assert refusal is not None, "it exports now, so take it off the list"
        assert refusal.startswith(("needs fixed", "has a rank")), refusal
    elif refusal is not None:
        assert refusal == check(example, values, tmp_path / "m.onnx"), "only what never exports may be refused"


@pytest.mark.parametrize("example", ONE_FOR_EACH_OPERATOR, ids=lambda example: example.label)
def test_at_another_opset(example, tmp_path):
    """Starts at the oldest, and follows the advice of a refusal, which must be exact."""
    path = tmp_path / "m.onnx"
    refusal = check(example, example.values(), path, opset=11)
    if refusal is None or any(reason in refusal for reason in NEVER):
        return
    least = int(re.match(r"needs opset (\d+) or later", refusal)[1])
    assert check(example, example.values(), path, opset=least - 1) is not None
    assert check(example, example.values(), path, opset=least) is None
    assert check(example, example.values(), path, opset=21) is None


def test_the_list_of_refusals_names_examples():
    assert set(NEED_FIXED_SIZES) <= {example.label for example in EXAMPLES}


HALF_EXTREMES = np.float16([[-200, -20, -1, 0, 1, 12, 50, 90, 200, 60000]])


@pytest.mark.parametrize(
    "example",
    [
        *(Example("Activation", [HALF_EXTREMES], {"act_type": kind}) for kind in ("softrelu", "log_sigmoid", "mish")),
        *(Example("Activation", [HALF_EXTREMES], {"act_type": kind}) for kind in ("sigmoid", "tanh", "softsign")),
        *(Example("LeakyReLU", [HALF_EXTREMES], {"act_type": kind}) for kind in ("elu", "gelu", "selu")),
        *(Example(name, [HALF_EXTREMES]) for name in ("softmax", "log_softmax", "SoftmaxActivation", "sigmoid")),
    ],
    ids=lambda example: example.label,
)
def test_float16_does_not_overflow_on_the_way(example, tmp_path):
    assert check(example, [HALF_EXTREMES], tmp_path / "m.onnx") is None


@pytest.mark.parametrize("name", sorted(DRAWS))
def test_with_random_attributes(name, tmp_path):
    example = random_example(name, 0)
    refusal = check(example, example.values(), tmp_path / "m.onnx", tolerance=2e-4)
    reasons = ("has no converter",) if name in ("_contrib_DeformablePSROIPooling", "CTCLoss", "_linalg_trsm") else ()
    assert refusal is None or any(reason in refusal for reason in (*reasons, *NEVER)), refusal


def lstm(parameters, width=3, **attrs):
    states = [(4, 3, width), (4, 3, 3), np.array([4, 0, 2], "int32")]
    attrs |= {"mode": "lstm", "state_size": 3, "num_layers": 2, "bidirectional": True, "state_outputs": True}
    return Example("RNN", [(4, 3, 5), (parameters,), *states], attrs | {"use_sequence_length": True})


CORNERS = [
    Example("_contrib_box_nms", [uniform((9, 6), -0.1, 1)], {"out_format": "center"}),
    lstm(504),
    lstm(432, 2, projection_size=2),
    lstm(504, lstm_state_clip_min=-0.2, lstm_state_clip_max=0.3),
    Example("slice", [(5, 4)], {"begin": (-1, -6), "end": (1, None), "step": (-2, -1)}),
    Example("softmax", [np.linspace(-2, 2, 40, dtype="float16").reshape(2, 20)], {"dtype": "float32"}),
    Example("_contrib_box_nms", [uniform((2, 40, 6), -0.1, 1)], {"overlap_thresh": 0.1, "topk": 30, "id_index": 0}),
    *(
        Example(name, [uniform((1, 2, 5, 7), -2, -1)], {"kernel": (2, 2), "pooling_convention": "full"} | attrs)
        for name in ("Pooling", "Pooling_v1")
        for kind in ("max", "avg")
        for attrs in ({"pool_type": kind, "stride": (3, 2), "pad": (1, 2)}, {"pool_type": kind, "stride": (2, 2)})
    ),
    *(Example(name, [np.array([1e-12, -1e-7, 0.3], "float32")]) for name in ("log1p", "expm1")),
    *(Example(name, [uniform((40,), -6, 30)]) for name in ("gamma", "gammaln", "digamma")),
]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("example", CORNERS, ids=lambda example: example.label)
def test_corners(example, is_dynamic, tmp_path):
    values = example.values()
    shapes = {"x0": [None] * values[0].ndim} if is_dynamic else None
    assert check(example, values, tmp_path / "m.onnx", shapes) is None


@pytest.mark.parametrize("between", [{}, {"Cast": {"dtype": "float32"}}, {"_mul_scalar": {"scalar": 1}}])
def test_zero_padding_takes_part_in_the_pooling_after_it(between, tmp_path):
    s = Sketch()
    padded = s.add("Pad", s.var("x"), mode="constant", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
    for name, attrs in between.items():  # onnxruntime removes these, and then sees the Pad
        padded = s.add(name, padded, **attrs)
    s.add("Pooling", padded, kernel=(2, 2), stride=(2, 2), pool_type="max")
    x = -np.ones((1, 1, 4, 4), "float32")
    export(s.model().given({"x": x}), tmp_path / "m.onnx")
    (y,) = OnnxFile(str(tmp_path / "m.onnx")).run({"x": x}).values()
    assert y[0, 0].tolist() == [[0, 0, 0], [0, -1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("name", "dtype", "reason"), [("L2Normalization", "int32", "floats only"), ("arctan", "float64", "lacks")]
)
def test_a_dtype_without_a_faithful_form_is_refused(name, dtype, reason, tmp_path):
    assert reason in check(Example(name, [(2, 2)]), [np.ones((2, 2), dtype)], tmp_path / "m.onnx")


def test_every_converter_names_an_operator():
    names = [key for key in CONVERTERS.built_in if isinstance(key, str)]
    assert [name for name in names if getattr(find(name), "name", None) != name] == []


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize(("kind", "level"), [("lp", 300), ("avg", 40000), ("sum", 1000)])
def test_float16_pooling_does_not_overflow_on_the_way(kind, level, is_global, tmp_path):
    data = np.full((1, 1, 5, 5), level, "float16")
    attrs = {"pool_type": kind, "kernel": (2, 2), "stride": (2, 2), "pooling_convention": "full", "p_value": 2}
    assert check(Example("Pooling", [data], attrs | {"global_pool": is_global}), [data], tmp_path / "m.onnx") is None


@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["AdaptiveAvgPooling2D", "PSROIPooling", "ModulatedDeformableConvolution"])
def test_a_value_that_is_not_finite_reaches_only_the_outputs_that_read_it(name, extreme, tmp_path):
    for example in (each for each in EXAMPLES if each.op_name == f"_contrib_{name}"):
        feed = {f"x{index}": value for index, value in enumerate(example.values())}
        export(mxdc.Model(example.graph()).given(feed), tmp_path / "m.onnx")
        outputs = []
        for value in (0, 1000, extreme):
            feed["x0"].flat[0] = value
            outputs += OnnxFile(str(tmp_path / "m.onnx")).run(feed).values()
        np.testing.assert_array_equal(~np.isfinite(outputs[2]), abs(outputs[1] - outputs[0]) > 1e-3)
