"""Images, resampling, regions and boxes."""

import numpy as np

from support.examples import Example, positive, uniform, whole

ROIS = np.float32([[0, 0.3, 1.2, 4.4, 3.7], [1, -2.2, 2.1, 9.3, 4.2], [1, 2.1, 2.2, 2.4, 2.3]])
IMAGE = uniform((4, 5, 3), 0, 255)
PHOTO = whole((7, 9, 3), 256, dtype="uint8")
BOXES = np.float32([[0.1, 0.1, 0.5, 0.6], [0.15, 0.1, 0.5, 0.65], [0.5, 0.4, 0.9, 0.8], [0.01, 0.6, 0.3, 0.95]])
SCORED = np.concatenate([np.float32([[0.5, 0.5], [0.5, 0.9], [1.5, 0.7], [1.5, 0.6]]), BOXES], axis=1)
LABELS = np.float32(
    [[[1, 0.12, 0.1, 0.5, 0.6], [0, 0.55, 0.4, 0.9, 0.9]], [[0, 0, 0.6, 0.3, 0.9], [-1] * 5], [[-1] * 5] * 2]
)
PROPOSING = {"scales": (1, 2), "ratios": (0.7,), "rpn_post_nms_top_n": 5, "rpn_min_size": 4, "output_score": True}
FACTORS = {"min_factor": 0.7, "max_factor": 0.7}


def proposal(name, batch, **attrs):
    info = np.float32([[40, 48, 1.5]] * batch)
    return Example(name, [positive((batch, 4, 3, 3)), uniform((batch, 8, 3, 3), -0.5, 0.5), info], PROPOSING | attrs)


EXAMPLES = [
    Example("_contrib_BilinearResize2D", [(1, 2, 3, 4)], {"height": 5, "width": 3}),
    Example("_contrib_BilinearResize2D", [(1, 2, 3, 4)], {"height": 1, "width": 7, "align_corners": False}),
    Example("_contrib_BilinearResize2D", [(1, 1, 10, 3)], {"scale_height": 0.7, "scale_width": 1.5}),
    Example("_contrib_BilinearResize2D", [(1, 1, 3, 4), (1, 1, 2, 6)], {"mode": "like"}),
    Example("_contrib_BilinearResize2D", [(1, 1, 3, 4)], {"mode": "to_odd_down"}),
    *(Example("_contrib_AdaptiveAvgPooling2D", [(1, 2, 5, 3)], {"output_size": size}) for size in [(1,), (3, 4)]),
    Example("UpSampling", [(1, 2, 2, 3), (1, 1, 4, 6)], {"scale": 2, "sample_type": "nearest", "num_args": 2}),
    Example(
        "UpSampling",
        [(1, 2, 2, 3), (2, 1, 5, 5)],
        {"scale": 3, "sample_type": "bilinear", "num_args": 2, "num_filter": 2},
    ),
    Example("BilinearSampler", [(2, 2, 3, 4), (2, 2, 2, 3)]),
    Example("GridGenerator", [(2, 6)], {"transform_type": "affine", "target_shape": (2, 3)}),
    Example("GridGenerator", [(1, 2, 3, 4)], {"transform_type": "warp"}),
    Example(
        "SpatialTransformer",
        [(2, 2, 3, 4), uniform((2, 6), -0.7, 0.7)],
        {"transform_type": "affine", "sampler_type": "bilinear", "target_shape": (3, 2)},
    ),
    Example("Correlation", [(1, 2, 4, 4)] * 2, {"pad_size": 2, "kernel_size": 3, "stride1": 2}),
    Example("Correlation", [(1, 2, 4, 5)] * 2, {"is_multiply": False, "max_displacement": 1}),
    Example("im2col", [(2, 2, 5)], {"kernel": (2,), "dilate": (2,), "pad": (1,)}),
    Example("im2col", [(1, 1, 3, 3, 4)], {"kernel": (2, 1, 2), "stride": (1, 2, 2)}),
    Example("col2im", [(1, 8, 6)], {"kernel": (2, 2), "output_size": (4, 3)}),
    Example(
        "_contrib_DeformableConvolution",
        [(2, 4, 3, 4), (2, 8, 2, 2), (2, 2, 2, 1), (2,)],
        {"kernel": (2, 1), "stride": (1, 2), "num_filter": 2, "num_group": 2, "num_deformable_group": 2},
    ),
    Example(
        "_contrib_ModulatedDeformableConvolution",
        [(2, 2, 3, 3), (2, 8, 3, 3), (2, 4, 3, 3), (2, 2, 2, 2)],
        {"kernel": (2, 2), "dilate": (2, 2), "pad": (1, 1), "num_filter": 2, "no_bias": True},
    ),
    Example("ROIPooling", [(2, 2, 5, 6), ROIS], {"pooled_size": (2, 3), "spatial_scale": 0.9}),
    Example("_contrib_ROIAlign", [(2, 2, 5, 6), ROIS], {"pooled_size": (2, 3), "spatial_scale": 1}),
    Example(
        "_contrib_ROIAlign",
        [(2, 4, 4, 4), ROIS],
        {"pooled_size": (2, 1), "spatial_scale": 0.5, "sample_ratio": 2, "aligned": True, "position_sensitive": True},
    ),
    Example(
        "_contrib_RROIAlign",
        [(2, 2, 5, 5), np.float32([[1, 2, 2.5, 5, 3, 30]])],
        {"pooled_size": (2, 2), "spatial_scale": 1},
    ),
    Example(
        "_contrib_PSROIPooling",
        [(2, 4, 4, 5), ROIS],
        {"pooled_size": 3, "group_size": 2, "output_dim": 1, "spatial_scale": 0.8},
    ),
    Example(
        "_contrib_DeformablePSROIPooling",
        [(2, 8, 3, 4), ROIS, (3, 4, 2, 2)],
        {
            "pooled_size": 2,
            "group_size": 2,
            "output_dim": 2,
            "spatial_scale": 0.6,
            "sample_per_part": 2,
            "trans_std": 0.1,
        },
    ),
    Example("_contrib_box_iou", [BOXES, BOXES[None, :3]], {"format": "center"}),
    Example("_contrib_box_nms", [SCORED[None]], {"id_index": 0, "out_format": "corner", "in_format": "center"}),
    Example("_contrib_box_nms", [SCORED], {"topk": 3, "valid_thresh": 0.1}),
    Example("_contrib_bipartite_matching", [(2, 4, 5)], {"threshold": -1, "topk": 1}),
    Example(
        "_contrib_box_encode",
        [np.float32([[1, 0, -1, 1]]), whole((1, 4), 3), BOXES[None], BOXES[None, 1:], (4,), positive((4,))],
    ),
    Example("_contrib_box_decode", [(2, 4, 4), BOXES[None]], {"clip": 0.5, "format": "corner"}),
    Example("_contrib_MultiBoxPrior", [(1, 1, 2, 3)], {"sizes": (0.2, 0.5), "ratios": (2, 0.5), "clip": True}),
    Example("_contrib_MultiBoxTarget", [BOXES[None], LABELS, (3, 3, 4)]),
    Example(
        "_contrib_MultiBoxTarget", [BOXES[None], LABELS, (3, 3, 4)], {"negative_mining_ratio": 1, "ignore_label": -3}
    ),
    Example(
        "_contrib_MultiBoxDetection",
        [uniform((2, 3, 4), 0, 1), (2, 16), BOXES[None]],
        {"nms_topk": 2, "threshold": 0.3},
    ),
    Example("_contrib_MultiBoxDetection", [uniform((2, 3, 4), 0, 1), (2, 16), BOXES[None]], {"nms_threshold": 0}),
    proposal("_contrib_Proposal", 1, iou_loss=True, rpn_pre_nms_top_n=3),
    proposal("_contrib_MultiProposal", 2),
    Example("_image_to_tensor", [uniform((2, 2, 3, 3), 0, 255)]),
    Example("_image_normalize", [(3, 2, 2)], {"mean": (0.1, 0.2, 0.3), "std": (2,)}),
    # Even sizes, since MXNet leaves the middle of an odd one unwritten.
    *(
        Example(f"_image_{kind}flip_{way}", [(2, 4, 3)])
        for kind in ("", "random_")
        for way in ("left_right", "top_bottom")
    ),
    *(
        Example("_image_resize", [image], {"size": size, "interp": method})
        for image in (IMAGE, PHOTO)
        for size in [(3, 2), (11, 8)]
        for method in range(5)
    ),
    Example("_image_resize", [(2, 3, 5, 1)], {"size": 2, "keep_ratio": True}),
    Example("_image_crop", [IMAGE], {"x": 1, "y": 2, "width": 3, "height": 2}),
    Example("_image_random_crop", [IMAGE], {"width": 6, "height": 2}, numpy=True),
    Example("_image_random_resized_crop", [IMAGE], {"width": 3, "height": 2}, numpy=True),
    Example("_image_adjust_lighting", [PHOTO], {"alpha": (0.5, -1, 2)}),
    Example("_image_random_lighting", [IMAGE]),
    *(Example(f"_image_random_{kind}", [IMAGE], FACTORS) for kind in ("brightness", "contrast", "saturation", "hue")),
    Example("_image_random_color_jitter", [IMAGE], dict.fromkeys(("brightness", "contrast", "saturation", "hue"), 0.3)),
]
