"""Where the specialised operators differ from what one would guess. Values come from the mathematics, or as noted."""

import colorsys
from itertools import groupby, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mxdc
from mxdc.inference.solver import Rules
from mxdc.inference.solving import SHAPES
from mxdc.ops.base.registry import make
from mxdc.ops.vision.boxes import overlap, survivors
from support.examples import all_examples
from support.single import forward, gradient, single_model

RNG = np.random.default_rng(0)
SCORES = RNG.normal(size=(4, 3)).astype(np.float32)
# These need a condition on a whole array, which a range of values cannot express.
NEED_GIVEN_INPUTS = {"_linalg_potrf", "_npi_cholesky", "_contrib_box_encode", "_contrib_MultiBoxTarget"}


@pytest.mark.parametrize(
    ("attrs", "counted", "divisor"),
    [
        ({}, [1, 1, 1, 1], 1),
        ({"normalization": "batch", "grad_scale": 2}, [1, 1, 1, 1], 2),
        ({"normalization": "valid", "use_ignore": True, "ignore_label": 2}, [1, 0, 0, 1], 2),
        ({"normalization": "valid", "ignore_label": 2}, [1, 1, 1, 1], 2),
    ],
)
def test_softmax_output_ignores_the_head_gradient(attrs, counted, divisor):
    expected = (special.softmax(SCORES, axis=1) - np.eye(3)[[0, 2, 2, 1]]) * np.c_[counted] / divisor
    assert_allclose(gradient("SoftmaxOutput", SCORES, [0, 2, 2, 1], head=SCORES, **attrs), expected, atol=1e-6)


def test_softmax_output_with_out_grad_does_what_mxnet_does():
    found = gradient("SoftmaxOutput", [[1, 2, 3]], [1], head=[[10, 100, 1000]], out_grad=True)
    assert_allclose(found, [[0.0081055, -0.18483646, 0.4425455]], atol=1e-6)  # from MXNet 1.9.1


def test_regression_divides_by_the_values_per_sample():
    assert_allclose(gradient("LinearRegressionOutput", SCORES, np.ones_like(SCORES)), (SCORES - 1) / 3, atol=1e-6)


@pytest.mark.parametrize(
    ("op", "slots", "expected"),
    [
        (make("SoftmaxOutput"), [(4, 3), None, None], [(4, 3), (4,), (4, 3)]),
        (make("SoftmaxOutput"), [(mxdc.UNKNOWN, 3), (4,), None], [(4, 3), (4,), (4, 3)]),
        (make("SoftmaxOutput", multi_output=True), [(2, 3, 4, 5), None, None], [(2, 3, 4, 5), (2, 20), (2, 3, 4, 5)]),
        (make("LinearRegressionOutput"), [(4, 1), None, None], [(4, 1), (4,), (4, 1)]),
        (make("Pad", mode="edge", pad_width=(0, 0, 0, 0, 1, 2)), [None, (1, 2, 7)], [(1, 2, 4), (1, 2, 7)]),
        (make("_linalg_gemm2"), [(2, 3, 4), None, (2, 3, 5)], [(2, 3, 4), (2, 4, 5), (2, 3, 5)]),
        (make("_linalg_extracttrian"), [None, (2, 6)], [(2, 3, 3), (2, 6)]),
    ],
)
def test_shapes_flow_both_ways(op, slots, expected):
    for position, shape in Rules(SHAPES).derive(op, list(slots)):
        slots[position] = shape
    assert slots == expected


@pytest.mark.parametrize(("numpy", "scales"), [(False, (2,)), (True, (6,))])
def test_group_norm_has_scales_by_group_in_mxnet_1_and_by_channel_in_2(numpy, scales):
    model = single_model("GroupNorm", [(1, 6, 3), None, None], {"num_groups": 2}, numpy)
    assert mxdc.backward(mxdc.plan(model))["x1"].shape == scales


def test_ctc_sums_over_all_alignments():
    scores = RNG.normal(size=(4, 3, 3)).astype(np.float32)
    chances, labels = special.softmax(scores, axis=2), [[1, 1], [2], []]
    totals = np.zeros(3)
    for path in product(range(3), repeat=4):
        if (spelled := [symbol for symbol, _ in groupby(path) if symbol]) in labels:
            totals[labels.index(spelled)] += np.prod(chances[range(4), labels.index(spelled), path])
    assert_allclose(forward("CTCLoss", scores, [[1, 1], [2, 0], [0, 0]]), -np.log(totals), rtol=1e-5)


def test_a_ctc_label_that_cannot_fit_costs_nothing():
    scores = SCORES[:2, None]
    assert forward("CTCLoss", scores, [[1, 1]]) == 0
    assert not gradient("CTCLoss", scores, [[1, 1]]).any()


@pytest.mark.parametrize("name", ["_npi_svd", "_npi_eig", "_npi_eigh"])
def test_empty_matrices_have_empty_factors(name):
    assert forward(name, np.zeros((2, 0, 0), np.float32)).size == 0


@pytest.mark.parametrize("name", ["_npi_fmax", "_npi_fmin"])
def test_the_operand_that_wins_over_a_nan_gets_the_gradient(name):
    model = single_model(name, [[1, np.nan], [np.nan, 1]], {})
    assert [grad.tolist() for grad in mxdc.backward(mxdc.plan(model)).values()] == [[1, 0], [0, 1]]


def test_a_percentile_of_values_with_a_nan_is_nan():
    x = np.float32([[1, np.nan, 3], [1, 2, 3]])
    assert_array_equal(forward("_npi_percentile", x, [50, 0], axis=(1,)), np.percentile(x, [50, 0], 1))


def test_a_corner_just_below_a_half_rounds_down():
    image, box = np.float32([[[[9, 1]]]]), [[0, np.nextafter(np.float32(0.5), np.float32(0)), 0, 1, 0]]
    assert forward("ROIPooling", image, box, pooled_size=(1, 1), spatial_scale=1).item() == 9


@pytest.mark.parametrize(
    ("name", "attrs"),
    [("_contrib_AdaptiveAvgPooling2D", {"output_size": 2}), ("_contrib_BilinearResize2D", {"height": 3, "width": 3})],
)
def test_resampling_refuses_integers_as_mxnet_does(name, attrs):
    with pytest.raises(mxdc.MxdcError, match="floating-point"):
        forward(name, np.ones((1, 1, 4, 4), "int32"), **attrs)


def test_ctc_ignores_what_the_padding_holds():
    padded = np.concatenate([SCORES[:3, None], np.full((1, 1, 3), np.nan, np.float32)])
    found = gradient("CTCLoss", padded, [[1, 2]], [3], use_data_lengths=True)
    assert_allclose(found[:3], gradient("CTCLoss", padded[:3], [[1, 2]]), rtol=1e-6)
    assert not found[3].any()


def test_the_fast_gelu_is_as_exact_as_float32_allows():
    x = np.linspace(-12, 12, 70001, dtype=np.float32)
    cdf = special.ndtr(x.astype(np.float64))
    assert np.all(np.abs(forward("LeakyReLU", x, act_type="gelu") - x * cdf) <= 3e-7 * np.abs(x))
    assert_allclose(gradient("LeakyReLU", x, act_type="gelu"), cdf + x * stats.norm.pdf(x), rtol=0, atol=4e-7)


def test_a_fully_masked_row_gives_zeros():
    assert_array_equal(
        forward("masked_softmax", [[1, 1], [1, 2]], np.array([[1, 1], [0, 0]], bool)), [[0.5, 0.5], [0, 0]]
    )


def test_resizing_aligns_corners_and_scales_in_single_precision():
    assert_allclose(forward("_contrib_BilinearResize2D", [[[[0, 3]]]], width=4)[0, 0], [[0, 1, 2, 3]], atol=1e-6)
    assert forward("_contrib_BilinearResize2D", (1, 1, 10, 1), scale_height=0.7, scale_width=1).shape[2] == 7


def test_deformable_convolution_with_whole_offsets_is_a_shifted_convolution():
    data, weight = (RNG.normal(size=shape).astype(np.float32) for shape in [(1, 2, 4, 4), (3, 2, 2, 2)])
    down = np.zeros((1, 8, 3, 3), np.float32)
    down[:, ::2] = 1
    attrs, shifted = (
        {"kernel": (2, 2), "num_filter": 3, "no_bias": True},
        np.pad(data, [(0, 0), (0, 0), (0, 1), (0, 0)])[:, :, 1:],
    )
    expected = forward("Convolution", shifted, weight, **attrs)
    assert_allclose(forward("_contrib_DeformableConvolution", data, down, weight, **attrs), expected, atol=1e-5)


def test_regions_of_a_negative_image_are_padding():
    pooled = forward(
        "_contrib_ROIAlign",
        np.ones((1, 1, 4, 4), np.float32),
        [[-1, 0, 0, 3, 3], [0, 0, 0, 3, 3]],
        pooled_size=(1, 1),
        spatial_scale=1,
    )
    assert_allclose(pooled.ravel(), [0, 1], atol=1e-6)


def test_suppression_in_blocks_equals_suppression_one_by_one():
    corners = RNG.random((300, 2))
    boxes, kept = np.concatenate([corners, corners + RNG.uniform(0.05, 0.3, (300, 2))], axis=1), []
    for index, box in enumerate(boxes):
        if not (overlap(boxes[kept], box) > 0.3).any():
            kept.append(index)
    assert survivors(boxes, 0.3).tolist() == kept
    assert survivors(boxes, 0.3, most=70).tolist() == kept[:70]


def test_box_nms_moves_survivors_up_and_fills_with_minus_one():
    rows = [[0, 0.5, 0, 0, 2, 2], [0, 0.9, 0, 0, 2, 2.5], [1, 0.75, 0, 0, 2, 2]]
    assert_allclose(forward("_contrib_box_nms", rows, id_index=0), [rows[1], rows[2], [-1] * 6])


def test_hue_turns_as_in_the_hls_model():
    image = RNG.uniform(0, 255, (2, 6, 3)).astype(np.float32)
    turned = [
        (hue + 0.3, *rest) for hue, *rest in (colorsys.rgb_to_hls(*pixel) for pixel in image.reshape(-1, 3) / 255)
    ]
    expected = np.reshape([colorsys.hls_to_rgb(*pixel) for pixel in turned], image.shape) * 255
    assert_allclose(forward("_image_random_hue", image, min_factor=0.3, max_factor=0.3), expected, atol=1e-2)


def test_fft_interleaves_and_ifft_does_not_divide():
    spectrum = forward("_contrib_fft", [[1, 2, 3, 4]])
    assert_allclose(spectrum, [[10, 0, -2, 2, -2, 0, -2, -2]], atol=1e-6)
    assert_allclose(forward("_contrib_ifft", spectrum), [[4, 8, 12, 16]], atol=1e-5)


def test_count_sketch_adds_signed_features():
    assert_array_equal(
        forward("_contrib_count_sketch", [[1, 2, 4]], [[1, 0, 1]], [[1, 1, -1]], out_dim=3), [[2, -3, 0]]
    )


def test_the_gamma_density_takes_a_rate():
    assert_allclose(
        forward("_random_pdf_gamma", [[0.5, 2]], [3], [2]), [stats.gamma(3, scale=0.5).pdf([0.5, 2])], rtol=1e-5
    )


def test_a_singular_matrix_has_cofactors_as_the_gradient_of_its_determinant():
    assert_allclose(gradient("_linalg_det", [[1, 2], [2, 4]]), [[4, -2], [-2, 1]], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "message"),
    [
        ("_linalg_potrf", [[[1, 2], [2, 1]]], {}, "not positive definite"),
        ("_linalg_inverse", [[[1, 2], [2, 4]]], {}, "singular"),
        ("SequenceLast", [(3, 2), [1, 4]], {"use_sequence_length": True}, "length is 4"),
        ("CTCLoss", [(3, 1, 4), [[7]]], {}, "label is 7"),
        (
            "_contrib_ROIAlign",
            [(1, 1, 4, 4), [[2, 0, 0, 1, 1]]],
            {"pooled_size": (1, 1), "spatial_scale": 1},
            "image 2",
        ),
        ("Pad", [(1, 1, 2, 2)], {"mode": "edge", "pad_width": (1, 0, 0, 0, 0, 0, 0, 0)}, "first two axes"),
        ("_npi_lstsq", [[[np.nan]], [1]], {}, "not finite"),
        ("_random_pdf_normal", [(3,), (2, 3), (2, 3)], {}, "x1"),
        ("LRN", [(1, 4, 2, 2)], {"nsize": 2}, "odd"),
        ("_contrib_quantized_batch_norm", [(2, 3), *[None] * 6], {}, "no calibrated range"),
    ],
)
def test_bad_input_names_its_cause(name, inputs, attrs, message):
    with pytest.raises(mxdc.MxdcError, match=message):
        forward(name, *inputs, **attrs)


RUNNABLE = {e.op_name: e for e in all_examples("layers*") if not e.op().refusal}


@pytest.mark.parametrize("name", sorted(RUNNABLE.keys() - NEED_GIVEN_INPUTS))
def test_random_inputs_are_valid(name):
    example = RUNNABLE[name]
    shapes = [value.shape for value in example.values()]
    model = single_model(name, shapes, example.attrs, example.numpy, example.op().visible_outputs)
    assert not any(np.isnan(value).any() for value in mxdc.run(model, train=example.training).values())


@pytest.mark.parametrize("name", sorted(name for name, example in RUNNABLE.items() if example.inputs))
def test_an_empty_batch_runs_or_is_refused_by_the_shape_rule(name):
    example = RUNNABLE[name]
    values = example.values()
    batch = values[1 if "ROI" in name else 0].shape[:1]
    emptied = [value[:0] if value.shape[:1] == batch else value for value in values]
    model = single_model(name, emptied, example.attrs, True, example.op().visible_outputs)
    try:
        plan = mxdc.plan(model)
    except mxdc.MxdcError as error:
        assert "shape" in error.diagnostic.code
        return
    grads = mxdc.backward(plan)
    assert all(grad.shape == emptied[int(key[1:])].shape for key, grad in grads.items())


def test_a_determinant_that_is_not_a_number_has_such_a_gradient():
    assert np.isnan(gradient("_linalg_det", [[1, np.nan], [2, 4]])).all()
