"""Convolution, pooling, normalisation, activations, softmax, dense and recurrent layers."""

from support.examples import Example, positive, whole

IMAGES = (2, 4, 5, 6)
STRIDED = {"kernel": (3, 2), "stride": (2, 1), "pad": (1, 1), "dilate": (1, 2), "num_group": 2}
OVERLAPPING = {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}


def norm(name, data=IMAGES, channels=4, training=True, **attrs):
    vectors = [positive((channels,)), (channels,), (channels,), positive((channels,))]
    return Example(name, [data, *vectors], {"fix_gamma": False} | attrs, training=training)


def rnn(mode, parameters, layers=1, directions=1, width=2, training=False, **attrs):
    """3 steps of 2 sequences of 2 features, and states of 2 (`width` after a projection)."""
    states = [(layers * directions, 2, width)] + [(layers * directions, 2, 2)] * (mode == "lstm")
    lengths = [whole((2,), 4, 1)] * ("use_sequence_length" in attrs)
    attrs |= {"mode": mode, "state_size": 2, "num_layers": layers, "bidirectional": directions == 2}
    return Example("RNN", [(3, 2, 2), (parameters,), *states, *lengths], attrs, training=training)


EXAMPLES = [
    Example("FullyConnected", [(2, 3, 2), (4, 6), (4,)], {"num_hidden": 4}),
    Example("FullyConnected", [(2, 3, 2), (4, 2)], {"num_hidden": 4, "flatten": False, "no_bias": True}),
    Example("Convolution", [IMAGES, (4, 2, 3, 2), (4,)], STRIDED | {"num_filter": 4}),
    Example("Convolution", [(2, 6, 2), (3, 3, 2), (3,)], {"kernel": (3,), "num_filter": 3, "layout": "NWC"}),
    Example("Convolution", [(1, 2, 3, 3, 3), (2, 2, 2, 1, 2), (2,)], {"kernel": (2, 1, 2), "num_filter": 2}),
    Example("Convolution_v1", [(1, 2, 4, 4), (2, 2, 3, 3)], {"kernel": (3, 3), "num_filter": 2, "no_bias": True}),
    Example("Deconvolution", [(1, 4, 3, 3), (4, 1, 3, 2)], STRIDED | {"num_filter": 2, "adj": (1, 0)}),
    Example(
        "Deconvolution",
        [(2, 2, 3), (2, 3, 3), (3,)],
        {"kernel": (3,), "stride": (2,), "num_filter": 3, "target_shape": (6,), "no_bias": False},
    ),
    Example("_convolution_data_gradient", [(2, 4, 3, 6), (4, 2, 3, 2)], STRIDED | {"sizes": (5, 6)}),
    Example("_convolution_weight_gradient", [(2, 4, 3, 6), IMAGES], STRIDED),
    Example("Pooling", [(1, 2, 5, 6)], OVERLAPPING | {"pooling_convention": "full"}),
    Example("Pooling", [(1, 2, 5, 6)], OVERLAPPING | {"pool_type": "avg", "count_include_pad": False}),
    Example("Pooling", [(1, 4, 4, 2)], OVERLAPPING | {"pool_type": "sum", "layout": "NHWC"}),
    Example("Pooling", [(1, 2, 5)], {"kernel": (2,), "stride": (2,), "pooling_convention": "same"}),
    *(Example("Pooling", [positive((1, 2, 5))], {"kernel": (2,), "pool_type": "lp", "p_value": p}) for p in (1, 2, 3)),
    *(Example("Pooling", [(2, 2, 3, 2, 2)], {"global_pool": True, "pool_type": kind}) for kind in ("max", "avg")),
    *(Example("Pooling_v1", [(1, 2, 4, 4)], OVERLAPPING | {"pool_type": kind}) for kind in ("max", "avg")),
    Example("_pooling_spread", [(1, 2, 3, 3)], OVERLAPPING | {"pool_type": "avg", "sizes": (5, 6)}),
    Example("_pooling_to_maxima", [(1, 2, 3, 3), (1, 2, 5, 6)], OVERLAPPING),
    Example("_pooling_from_maxima", [(1, 2, 5, 6), (1, 2, 5, 6)], OVERLAPPING),
    norm("BatchNorm", (3, 4, 2)),
    norm("BatchNorm", (3, 4, 2), training=False, eps=0.1),
    norm("BatchNorm", (3, 2, 4), axis=-1, output_mean_var=True),
    norm("BatchNorm", (3, 4), fix_gamma=True),
    norm("BatchNorm_v1", (3, 4), output_mean_var=True),
    norm("_contrib_SyncBatchNorm", (3, 4, 2), key="layer"),
    norm("_contrib_BatchNormWithReLU", (3, 4, 2)),
    Example("LayerNorm", [(2, 3, 4), (4,), (4,)]),
    Example("LayerNorm", [(2, 3, 4), (3,), (3,)], {"axis": 1, "output_mean_var": True}),
    *(
        Example("Activation", [(3, 4)], {"act_type": kind})
        for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish")
    ),
    Example("softmax", [(2, 3, 4)], {"axis": 1, "temperature": 2.0}),
    Example("softmax", [(2, 3, 4), whole((2, 3), 5, dtype="int32")], {"use_length": True}),
    Example("softmin", [(3, 4)]),
    Example("log_softmax", [(3, 4)], {"axis": 0, "temperature": 0.5}),
    rnn("rnn_relu", 12),
    rnn("rnn_tanh", 36, layers=3, training=True, p=0.3),
    rnn("gru", 72, directions=2, state_outputs=True, use_sequence_length=True),
    rnn("lstm", 96, layers=2, state_outputs=True),
    rnn("lstm", 42, width=1, projection_size=1, lstm_state_clip_min=-0.5, lstm_state_clip_max=0.5),
]
