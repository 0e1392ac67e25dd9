"""Examples that are only replayed against MXNet's recorded results: inputs on which defaults matter, and samples."""

import numpy as np

from support.examples import Example, positive, uniform, whole
from support.graphs import Sketch

SAMPLE_SIZE = 40_000
MANY = (SAMPLE_SIZE,)
ONES = np.ones(MANY, np.float32)

# The attributes of each distribution, with values that are not the defaults.
CLASSIC_SAMPLERS = {
    "uniform": {"low": -1, "high": 3},
    "normal": {"loc": 1, "scale": 2},
    "gamma": {"alpha": 2.5, "beta": 0.5},
    "exponential": {"lam": 2},
    "poisson": {"lam": 3},
    "binomial": {"n": 6, "p": 0.3},
    "negative_binomial": {"k": 3, "p": 0.4},
    "generalized_negative_binomial": {"mu": 3, "alpha": 0.4},
}
NUMPY_SAMPLERS = {
    "uniform uniform_n": {"low": -1, "high": 3},
    "normal normal_n gumbel logistic laplace": {"loc": 1, "scale": 2},
    "exponential rayleigh": {"scale": 2},
    "weibull powerd pareto": {"a": 2.5},
    "gamma": {"shape": 2.5, "scale": 0.5},
    "bernoulli": {"prob": 0.3, "logit": None, "is_logit": False},
    "choice": {"a": 7},
}

SAMPLES = [
    # A diagonal covariance, since MXNet multiplies by the transpose of its Cholesky factor.
    Example(
        "Custom",
        [np.float32([1, -2]), np.float32([[2, 0], [0, 0.5]])],
        {"op_type": "mvn_fallback", "size": MANY},
        numpy=True,
    ),
    Example("Dropout", [ONES], {"p": 0.2}, training=True),
    Example("LeakyReLU", [-ONES], {"act_type": "rrelu"}, training=True),
    Example("_random_randint", [], {"low": -2, "high": 5, "shape": MANY}),
    Example("_sample_multinomial", [np.float32([0.2, 0.5, 0.3])], {"shape": MANY}),
    Example("_sample_categorical", [np.float32([0.2, 0.5, 0.3])], {"shape": MANY}, numpy=True),
    Example("_sample_unique_zipfian", [], {"range_max": 100, "shape": (SAMPLE_SIZE // 4, 4)}),
    Example("_npi_multinomial", [], {"n": 6, "pvals": (0.2, 0.8), "size": MANY}),
    Example("_npi_bernoulli", [], {"prob": None, "logit": 1, "is_logit": True, "size": MANY}),
    Example("_npi_choice", [np.float32([0.2, 0.5, 0.3])], {"a": 3, "weighted": True, "size": MANY}),
]
for name, attrs in CLASSIC_SAMPLERS.items():
    parameters = [np.float32([value]) for value in attrs.values()]
    SAMPLES.append(Example(f"_sample_{name}", parameters, {"shape": MANY}))
    SAMPLES.append(Example(f"_random_{name}", [], attrs | {"shape": MANY}))
    SAMPLES.append(Example(f"_random_{name}", [], {"shape": MANY}))
    if name != "binomial":
        SAMPLES.append(Example(f"_random_{name}_like", [ONES], attrs))
for names, attrs in NUMPY_SAMPLERS.items():
    SAMPLES += [Example(f"_npi_{name}", [], attrs | {"size": MANY}) for name in names.split()]


def faint(shape, size):
    """Values whose variance is near the default `eps`, which is lost in the rounding of ordinary ones."""
    return uniform(shape, -size, size)


STATISTICS = [positive((3,)), (3,), faint((3,), 0.05), uniform((3,), 0.0005, 0.002)]
BATCH_NORMS = ("BatchNorm", "BatchNorm_v1", "_contrib_BatchNormWithReLU")

# Rows of class, score and corners. The second box overlaps the first by 0.4, and the third by 0.6.
BOXES = np.float32([[0, 0.9, 0, 0, 1, 1], [1, 0.8, 0, 0, 1, 0.4], [1, 0.7, 0, 0.4, 1, 1], [0, 0.1, 2, 2, 3, 3]])
ANCHORS = BOXES[None, :, 2:]
CLASS_SHARES = np.float32([[[0, 0, 0, 0], [0.9, 0.8, 0, 0.02], [0, 0, 0.7, 0]]])
REGION = np.float32([[0, 0.3, 0.6, 6.4, 6.7]])
PROPOSAL_INPUTS = [positive((1, 24, 2, 2)), uniform((1, 48, 2, 2), -0.5, 0.5), np.float32([[32, 32, 0.1]])]
SQUARES = [(3, 3), (3, 3)]

SENSITIVE = [
    Example("_contrib_box_nms", [BOXES]),
    Example("_contrib_box_nms", [BOXES], {"id_index": 0}),
    Example("_contrib_MultiBoxDetection", [CLASS_SHARES, np.zeros((1, 16), np.float32), ANCHORS]),
    Example("_contrib_MultiBoxTarget", [ANCHORS, np.float32([[[1, 0, 0, 1, 1]]]), (1, 3, 4)]),
    *(
        Example(name, PROPOSAL_INPUTS, {"rpn_post_nms_top_n": 6})
        for name in ("_contrib_Proposal", "_contrib_MultiProposal")
    ),
    Example("_contrib_ROIAlign", [(1, 1, 8, 8), REGION], {"pooled_size": (2, 2), "spatial_scale": 1}),
    Example("_contrib_PSROIPooling", [(1, 4, 8, 8), REGION], {"pooled_size": 2, "output_dim": 1, "spatial_scale": 1}),
    Example(
        "_contrib_DeformableConvolution",
        [(1, 2, 3, 3), (1, 8, 2, 2), (2, 2, 2, 2), (2,)],
        {"kernel": (2, 2), "num_filter": 2},
    ),
    Example("Deconvolution", [(1, 2, 3, 3), (2, 1, 2, 2)], {"kernel": (2, 2), "num_filter": 1}),
    Example("Pooling", [(1, 1, 4, 4)], {"kernel": (3, 3), "pad": (1, 1), "pool_type": "avg"}),
    Example("MakeLoss", [(3, 4)], {"normalization": "valid"}),
    Example("_linalg_gemm", [*SQUARES, (3, 3)]),
    Example("_linalg_gemm2", SQUARES),
    Example("_npi_nan_to_num", [np.float32([np.nan, 1])]),
    Example("_npi_rot90", [(2, 3)], {"axes": (0, 1)}),
    Example("_npi_concatenate", SQUARES, {"num_args": 2}),
    Example("_contrib_allclose", [np.float32([1, 2]), np.float32([1.0001, 2])]),
    Example("_contrib_allclose", [np.float32([0]), np.float32([1e-7])]),
    *(Example(name, [(3, 3)]) for name in ("_npi_eigvalsh", "_npi_norm")),
    Example("LayerNorm", [faint((2, 3, 4), 0.005), (4,), (4,)]),
    Example("GroupNorm", [faint((2, 4, 3), 0.005), (1,), (1,)]),
    Example("GroupNorm", [faint((2, 4, 3), 0.005), (4,), (4,)], numpy=True),
    Example("InstanceNorm", [faint((2, 3, 4), 0.05), (3,), (3,)]),
    Example("L2Normalization", [faint((2, 3, 2), 1e-5)]),
    Example("LRN", [uniform((1, 4, 2, 2), -100, 100)], {"nsize": 3}),
    *(
        Example(name, [faint((2, 3, 2, 2), 0.05), *STATISTICS], training=training)
        for name in BATCH_NORMS
        for training in (False, True)
    ),
    Example("_contrib_SyncBatchNorm", [faint((2, 3, 2, 2), 0.05), *STATISTICS], {"key": "layer"}),
]


def one_layer(name, **attrs):
    s = Sketch()
    s.add(name, s.var("x"), s.var("w"), s.var("b"), **attrs)
    return (s.graph(),)


# Forms that MXNet runs on a CPU, of operators whose other examples it refuses.
RUNNABLE = [
    Example("amp_cast", [(3, 4)], {"dtype": "float32"}),
    Example("amp_multicast", [(3, 4), (2,)], {"num_outputs": 2}, numpy=True),
    Example("_zeros_without_dtype", [], {"shape": (3, 4), "dtype": 0}),
    Example("_npi_full", [], {"shape": (2,), "int_value": 0, "uint_value": 0, "double_value": 2.5, "value_type": 2}),
    Example(
        "_sg_mkldnn_conv",
        [(1, 2, 4, 4), (3, 2, 2, 2), (3,)],
        subgraphs=one_layer("Convolution", kernel=(2, 2), num_filter=3),
    ),
    Example("_sg_mkldnn_fully_connected", [(2, 4), (3, 4), (3,)], subgraphs=one_layer("FullyConnected", num_hidden=3)),
    Example("_npi_insert_slice", [(3, 4), (1, 4)], {"start": 0, "stop": 2, "step": 1, "axis": 0}),
    Example("im2col", [(1, 2, 4, 5)], {"kernel": (2, 3)}),
    Example("_npi_advanced_indexing", [(3, 4), whole((2,), 3, dtype="int64")]),
]

EXAMPLES = [*SAMPLES, *SENSITIVE, *RUNNABLE]
