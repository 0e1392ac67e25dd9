"""Loss heads, sequences, attention, small normalisations and the contributed layers."""

import numpy as np

from support.examples import Example, positive, uniform, whole

WINDOW = {"w": 2, "symmetric": True}
DILATION = np.array([1, 2], np.int32)
RANGE = [np.float32([-1.0]), np.float32([2.0])]
BYTES = whole((2, 4, 5, 5), 100, -100, "int8")
CALIBRATED = {"min_calib_range": -9.1, "max_calib_range": 8.3}


def integer_layer(name, inputs, ranges, **attrs):
    return Example(name, [*inputs, *RANGE * ranges], attrs)


EXAMPLES = [
    Example("SoftmaxOutput", [(4, 3), whole((4,), 3)], {"normalization": "batch", "smooth_alpha": 0.2}),
    Example("SoftmaxOutput", [(4, 3), positive((4, 3))], {"grad_scale": 2}),
    Example("SoftmaxOutput", [(4, 3), whole((4,), 3)], {"normalization": "valid", "ignore_label": 1}),
    Example("SoftmaxOutput", [(2, 4, 3), whole((2, 4), 3, -1)], {"preserve_shape": True, "use_ignore": True}),
    Example("SoftmaxOutput", [(2, 3, 2, 2), whole((2, 1, 2, 2), 3)], {"multi_output": True, "normalization": "batch"}),
    Example("LinearRegressionOutput", [(3, 2, 2), (3, 4)], {"grad_scale": 3}),
    Example("MAERegressionOutput", [(3, 1), (3,)]),
    Example("LogisticRegressionOutput", [(5,), whole((5,), 2)]),
    Example("SVMOutput", [(4, 3), whole((4,), 3)], {"margin": 0.5}),
    Example("SVMOutput", [(4, 3), whole((4,), 3)], {"use_linear": True}),
    Example("make_loss", [(2, 3)]),
    Example("MakeLoss", [(2, 3, 2)], {"normalization": "batch", "grad_scale": 2}),
    Example("MakeLoss", [(2, 3, 2)], {"normalization": "valid", "valid_thresh": 0.5}),
    Example("softmax_cross_entropy", [(4, 3), whole((4,), 3)]),
    Example("IdentityAttachKLSparseReg", [uniform((4, 3), 0.1, 0.9), uniform((3,), 0.1, 0.9)], training=True),
    Example("WarpCTC", [(10, 4), np.int32([1, 0, 1, 3, 2, 0])], {"input_length": 5, "label_length": 3}),
    Example("CTCLoss", [(5, 3, 4), np.float32([[1, 1, 0], [3, 2, 3], [0, 0, 0]])], training=True),
    Example("CTCLoss", [(5, 2, 4), np.int32([[0, 2, -1], [1, 1, 0]])], {"blank_label": "last"}, training=True),
    Example(
        "CTCLoss",
        [(5, 3, 4), whole((3, 2), 4, 1), np.float32([5, 3, 4]), np.float32([2, 1, 2])],
        {"use_data_lengths": True, "use_label_lengths": True},
        training=True,
    ),
    Example(
        "_contrib_hawkesll",
        [
            *(positive((2, 3)), uniform((3,), 0.1, 0.9), positive((3,)), positive((2, 3)), uniform((2, 4), 0.1, 1)),
            *(whole((2, 4), 3, dtype="int32"), np.float32([4, 2]), uniform((2,), 4, 5)),
        ],
    ),
    Example("Dropout", [(3, 4)]),
    Example("Dropout", [(3, 4, 2)], {"p": 0.3, "axes": (1,)}, training=True),
    Example("Dropout", [(3, 4)], {"mode": "always"}),
    *(Example("LeakyReLU", [(3, 4)], {"act_type": kind}) for kind in ("leaky", "elu", "selu", "gelu", "rrelu")),
    Example("LeakyReLU", [(3, 4)], {"slope": -0.5}),
    Example("LeakyReLU", [(3, 4)], {"act_type": "rrelu", "upper_bound": 0.9}, training=True),
    *(Example("LeakyReLU", [(2, 3, 2), slopes], {"act_type": "prelu"}) for slopes in [(3,), (1,), (2, 3)]),
    Example("SoftmaxActivation", [(2, 3, 4)]),
    Example("SoftmaxActivation", [(2, 3, 4)], {"mode": "channel"}),
    Example("masked_softmax", [(3, 3), np.tri(3, k=-1, dtype=bool)], {"temperature": 2}, numpy=True),
    Example("masked_log_softmax", [(2, 3), np.ones((1, 3), bool)], {"axis": 0}, numpy=True),
    Example("InstanceNorm", [(2, 3, 2, 2), (3,), (3,)]),
    Example("GroupNorm", [(2, 4, 3), (2,), (2,)], {"num_groups": 2}),
    Example("GroupNorm", [(2, 4, 3), (4,), (4,)], {"num_groups": 2, "output_mean_var": True}, numpy=True),
    *(Example("L2Normalization", [(2, 3, 2, 2)], {"mode": mode}) for mode in ("instance", "channel", "spatial")),
    Example("LRN", [(2, 4, 2, 2)], {"nsize": 3, "alpha": 0.5}),
    Example("LRN", [(1, 2, 2, 2)], {"nsize": 7, "alpha": 0.5, "beta": 0.6}),
    *(Example(name, [(3, 2, 2)]) for name in ("SequenceMask", "SequenceLast", "SequenceReverse")),
    *(
        Example(name, [(3, 3, 2), np.float32([1, 3, 2])], {"use_sequence_length": True, "axis": axis})
        for name, axis in [("SequenceMask", 1), ("SequenceLast", 0), ("SequenceLast", 1), ("SequenceReverse", 0)]
    ),
    *(
        Example("Pad", [(1, 2, 3, 4)], {"mode": mode, "pad_width": (0, 0, 0, 0, 2, 1, 0, 3), "constant_value": 2})
        for mode in ("constant", "edge", "reflect")
    ),
    *(
        Example("_npi_pad", [(3, 4)], {"mode": mode, "pad_width": ((1, 2), (3, 0))})
        for mode in ("constant", "edge", "reflect", "symmetric", "maximum", "minimum")
    ),
    Example("Crop", [(1, 2, 4, 5)], {"num_args": 1, "h_w": (2, 3), "offset": (2, 1)}),
    Example("Crop", [(1, 2, 5, 5), (1, 1, 2, 3)], {"num_args": 2, "center_crop": True}),
    Example("_contrib_div_sqrt_dim", [(2, 3)]),
    Example("_contrib_interleaved_matmul_selfatt_qk", [(3, 2, 12)], {"heads": 2}),
    Example("_contrib_interleaved_matmul_selfatt_valatt", [(3, 2, 12), (4, 3, 3)], {"heads": 2}),
    Example("_contrib_interleaved_matmul_encdec_qk", [(2, 2, 4), (3, 2, 8)], {"heads": 2}),
    Example("_contrib_interleaved_matmul_encdec_valatt", [(3, 2, 8), (4, 2, 3)], {"heads": 2}),
    Example("_npx_sldwin_atten_score", [(1, 5, 2, 2), (1, 5, 2, 2), DILATION], WINDOW),
    Example("_npx_sldwin_atten_context", [(1, 5, 2, 3), (1, 5, 2, 2), DILATION], WINDOW | {"symmetric": False}),
    Example("_npx_sldwin_atten_mask_like", [(2, 6, 2, 5), DILATION, np.int32([6, 4])], WINDOW),
    Example("_contrib_quadratic", [(2, 3)], {"a": 2, "b": -1, "c": 0.5}),
    Example("_contrib_gradientmultiplier", [(2, 3)], {"scalar": -2}),
    Example("_contrib_count_sketch", [(2, 5), whole((1, 5), 3), np.float32([[1, -1, 1, 1, -1]])], {"out_dim": 3}),
    Example("_contrib_fft", [(2, 5)]),
    Example("_contrib_ifft", [(2, 6)]),
    Example("_contrib_quantize", [uniform((3, 4), 0, 2), np.float32([0]), RANGE[1]]),
    Example("_contrib_quantize", [(3, 4), *RANGE]),
    Example("_contrib_quantize", [(3, 4), *RANGE], {"out_type": "int8"}),
    Example("_contrib_quantize_v2", [(3, 4)]),
    Example(
        "_contrib_quantize_v2", [positive((3, 4))], {"out_type": "auto", "min_calib_range": 0, "max_calib_range": 1.7}
    ),
    Example("_contrib_quantize_v2", [BYTES]),
    Example("_contrib_quantize_asym", [(3, 4)]),
    Example("_contrib_dequantize", [BYTES, *RANGE]),
    Example("_contrib_dequantize", [whole((3, 4), 256, dtype="uint8"), np.float32([0]), RANGE[1]]),
    Example("_contrib_requantize", [whole((3, 4), 1 << 30, -(1 << 30), "int32"), *RANGE]),
    integer_layer(
        "_contrib_quantized_conv",
        [BYTES, whole((4, 4, 3, 3), 9, dtype="int8")],
        2,
        kernel=(3, 3),
        num_filter=4,
        no_bias=True,
    ),
    integer_layer(
        "_contrib_quantized_fully_connected", [BYTES, whole((3, 100), 9, dtype="int8")], 2, num_hidden=3, no_bias=True
    ),
    integer_layer("_contrib_quantized_act", [BYTES], 1, act_type="relu"),
    integer_layer("_contrib_quantized_pooling", [BYTES], 1, kernel=(2, 2)),
    integer_layer("_contrib_quantized_batch_norm", [BYTES, *[positive((4,))] * 4], 1, fix_gamma=False, **CALIBRATED),
    integer_layer("_contrib_quantized_flatten", [BYTES], 1),
    integer_layer("_contrib_quantized_reshape", [BYTES], 1, shape=(0, -1)),
    integer_layer("_npx_quantized_reshape", [BYTES], 1, newshape=(-2, -1)),
    integer_layer("_contrib_quantized_transpose", [BYTES], 1),
    integer_layer(
        "_contrib_quantized_embedding", [whole((2,), 3), whole((3, 2), 9, dtype="int8")], 1, input_dim=3, output_dim=2
    ),
    integer_layer("_contrib_quantized_concat", [BYTES, BYTES], 2, num_args=2),
    integer_layer("_contrib_quantized_elemwise_add", [BYTES, BYTES], 2),
    integer_layer("_contrib_quantized_elemwise_mul", [BYTES, BYTES], 2),
    integer_layer("_contrib_quantized_elemwise_mul", [BYTES, BYTES], 2, enable_float_output=True),
    integer_layer("_contrib_quantized_elemwise_mul", [BYTES, BYTES], 2, **CALIBRATED),
    integer_layer("_contrib_quantized_elemwise_add", [BYTES, BYTES], 2, **CALIBRATED),
    integer_layer("_contrib_quantized_pooling", [BYTES], 1, kernel=(2, 2), pool_type="avg"),
    integer_layer(
        "_contrib_quantized_rnn",
        [whole((3, 2, 2), 9, dtype="uint8"), (48,), (1, 2, 2), (1, 2, 2)],
        1,
        mode="lstm",
        state_size=2,
        num_layers=1,
    ),
]
