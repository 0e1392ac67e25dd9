"""Boxes, anchors, suppression and regions of interest."""

from __future__ import annotations

from math import prod

from mxdc.exporters.pytorch.draft import Operand, cast
from mxdc.exporters.pytorch.registry import Call, converts
from mxdc.exporters.pytorch.spelling import call_of, list_of_reals, real, tuple_of, unless
from mxdc.exporters.registry import Refusal
from mxdc.ops.vision.boxes import BipartiteMatching, BoxDecode, BoxNMS, BoxOverlap
from mxdc.ops.vision.detectors import MultiBoxDetection, MultiBoxPrior, MultiBoxTarget, MultiProposal
from mxdc.ops.vision.regions import PSROIPooling, ROIAlign, ROIPooling


@converts(BoxNMS, floats_only=True)
def box_nms(call: Call[BoxNMS], x: Operand) -> str:
    op = call.op
    if "center" in (op.in_format, op.out_format):
        raise Refusal("has boxes in the format `center`")
    if op.topk == 0:
        return str(x)
    has_classes = op.id_index >= 0
    return call_of(
        "box_nms",
        x,
        overlap=real(op.overlap_thresh),
        min_score=real(op.valid_thresh),
        topk=op.topk if op.topk > 0 else None,
        box_column=unless(op.coord_start, 2),
        score_column=unless(op.score_index, 1),
        class_column=op.id_index if has_classes else None,
        background=unless(op.background_id, -1),
        per_class=(has_classes and not op.force_suppress) or None,
    )


@converts(BoxDecode, floats_only=True)
def box_decode(call: Call[BoxDecode], offsets: Operand, anchors: Operand) -> str:
    op = call.op
    first = str(anchors) if anchors.shape[0] == 1 else f"{anchors}[:1]"
    centred = f"to_centres({first})" if op.format == "corner" else first
    stds = list_of_reals([op.std0, op.std1, op.std2, op.std3])
    return call_of("box_decode", offsets, centred, stds=stds, clip=real(op.clip) if op.clip > 0 else None)


@converts("_contrib_box_encode", floats_only=True)
def box_encode(call: Call, *inputs: Operand) -> list[str]:
    samples, matches, anchors, boxes, means, stds = inputs
    mask = call.let("mask", f"({samples} > 0.5)[..., None].expand_as({anchors})")
    matched = call.let("matched", f"{boxes}.gather(1, {matches}.long()[..., None] * {mask})")
    offsets = f"(box_encode({matched}, {anchors}) - {means}) / {stds}"
    return [f"torch.where({mask}, {offsets}, 0).detach()", cast(mask, call.dtype)]


@converts(BoxOverlap, floats_only=True)
def box_iou(call: Call[BoxOverlap], a: Operand, b: Operand) -> str:
    first, second = (f"to_corners({x})" if call.op.format == "center" else str(x) for x in (a, b))
    return call.with_rank(f"box_iou({first}[..., {'None, ' * (b.ndim - 1)}:], {second}).detach()", a.ndim + b.ndim - 2)


@converts(BipartiteMatching, floats_only=True)
def bipartite_matching(call: Call[BipartiteMatching], x: Operand) -> list[str]:
    op = call.op
    scores, threshold = (f"-{x}", -op.threshold) if op.is_ascend else (x, op.threshold)
    return call.unpack(call_of("greedy_matches", scores, real(threshold), op.topk + 1 if op.topk > 0 else None), 2)


@converts(MultiBoxPrior, floats_only=True)
def multibox_prior(call: Call[MultiBoxPrior], x: Operand) -> str:
    op = call.op
    steps = tuple_of(map(real, op.steps)) if min(op.steps) > 0 else None
    offsets = unless(tuple_of(map(real, op.offsets)), (0.5, 0.5))
    boxes = call_of(
        "multibox_prior", x, list_of_reals(op.sizes), list_of_reals(op.ratios), steps=steps, offsets=offsets
    )
    return f"{boxes}.clamp(0, 1)" if op.clip else boxes


@converts(MultiBoxDetection, floats_only=True)
def multibox_detection(call: Call[MultiBoxDetection], *inputs: Operand) -> str:
    op = call.op
    return call_of(
        "multibox_detection",
        *inputs,
        variances=list_of_reals(op.variances),
        min_score=real(op.threshold),
        overlap=real(op.nms_threshold),
        topk=op.nms_topk if op.nms_topk > 0 else None,
        clip=unless(op.clip, True),
        per_class=unless(not op.force_suppress, True),
    )


@converts(MultiBoxTarget, floats_only=True)
def multibox_target(call: Call[MultiBoxTarget], *inputs: Operand) -> list[str]:
    op = call.op
    targets = call_of(
        "multibox_target",
        *inputs,
        variances=list_of_reals(op.variances),
        overlap=real(op.overlap_threshold),
        ignored=unless(real(op.ignore_label), real(-1)),
        mining_ratio=real(op.negative_mining_ratio) if op.negative_mining_ratio > 0 else None,
        mining_overlap=unless(real(op.negative_mining_thresh), 0.5),
    )
    return call.unpack(targets, ["box_targets", "box_mask", "class_targets"])


@converts(MultiProposal, floats_only=True)
def proposal(call: Call[MultiProposal], *inputs: Operand) -> list[str]:
    op = call.op
    anchors = ", ".join(map(list_of_reals, op.anchor_boxes(1, 1).reshape(-1, 4).tolist()))
    regions = call_of(
        "proposal",
        *inputs,
        anchors=f"[{anchors}]",
        stride=op.feature_stride,
        min_size=op.rpn_min_size,
        overlap=real(op.threshold),
        before=op.rpn_pre_nms_top_n if op.rpn_pre_nms_top_n > 0 else "None",
        after=op.rpn_post_nms_top_n,
        iou_loss=op.iou_loss or None,
    )
    return call.unpack(regions, ["rois", "scores"])


@converts(ROIPooling, floats_only=True)
def roi_pooling(call: Call[ROIPooling], x: Operand, rois: Operand) -> str:
    return call_of("roi_pooling", x, rois, tuple_of(call.op.bins), scale=real(call.op.spatial_scale))


@converts(ROIAlign, floats_only=True)
def roi_align(call: Call[ROIAlign], x: Operand, rois: Operand) -> str:
    op = call.op
    options = {"scale": real(op.spatial_scale), "samples": op.sample_ratio, "aligned": op.aligned}
    pooled = call_of("roi_align", x, rois, tuple_of(op.bins), **options)
    if not op.position_sensitive:
        return pooled
    by_bin = call.let("bins", f"{pooled}.flatten(2).unflatten(1, (-1, {prod(op.bins)}))")
    return f"{by_bin}.diagonal(0, 2, 3).unflatten(2, {tuple_of(op.bins)})"


@converts(PSROIPooling, floats_only=True)
def position_sensitive_pooling(call: Call[PSROIPooling], x: Operand, rois: Operand) -> str:
    op = call.op
    groups = op.group_size or op.pooled_size
    return call_of("psroi_pooling", x, rois, size=op.pooled_size, groups=groups, scale=real(op.spatial_scale))
