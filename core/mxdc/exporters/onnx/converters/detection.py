"""Boxes, anchors, non-maximum suppression and regions of interest."""

from __future__ import annotations

from itertools import product
from math import inf, prod, sqrt

from mxdc.exporters.onnx.converters.functions import isfinite, round_away
from mxdc.exporters.onnx.converters.indexing import ranked, take_along
from mxdc.exporters.onnx.registry import Call, converts
from mxdc.exporters.onnx.values import Dim, Value, concatenate, fixed, smaller, stack
from mxdc.exporters.registry import Refusal
from mxdc.ir.shapes import UNKNOWN, is_known
from mxdc.lazy import np
from mxdc.ops.vision.boxes import BoxDecode, BoxNMS, BoxOverlap
from mxdc.ops.vision.detectors import MultiBoxDetection, MultiBoxPrior
from mxdc.ops.vision.regions import PSROIPooling, ROIAlign, ROIPooling


def _to_corners(boxes: Value) -> Value:
    centre = boxes[..., :2]
    half = boxes[..., 2:] / 2
    return concatenate([centre - half, centre + half], -1)


def to_centres(boxes: Value) -> Value:
    low = boxes[..., :2]
    high = boxes[..., 2:]
    return concatenate([(low + high) / 2, high - low], -1)


def decoded(offsets: Value, anchors: Value, most: float = -1) -> Value:
    sizes = anchors[..., 2:]
    scales = offsets[..., 2:].minimum(most) if most > 0 else offsets[..., 2:]
    return _to_corners(concatenate([offsets[..., :2] * sizes + anchors[..., :2], scales.exp() * sizes], -1))


def encoded(boxes: Value, anchors: Value) -> Value:
    boxes = to_centres(boxes)
    anchors = to_centres(anchors)
    sizes = anchors[..., 2:]
    return concatenate([(boxes[..., :2] - anchors[..., :2]) / sizes, (boxes[..., 2:] / sizes).log()], -1)


def overlap(a: Value, b: Value) -> Value:
    """Return the intersection over union of corner boxes, which broadcast."""

    def area(low: Value, high: Value) -> Value:
        return (high - low).maximum(0).reduce("Prod", [-1], keepdims=False)

    shared = area(a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:]))
    return shared / (shared > 0).where(area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared, 1)


@converts(BoxDecode, floats_only=True)
def box_decode(call: Call[BoxDecode], offsets: Value, anchors: Value) -> Value:
    op = call.op
    anchors = to_centres(anchors[:1]) if op.format == "corner" else anchors[:1]
    return decoded(offsets * np.array([op.std0, op.std1, op.std2, op.std3]), anchors, op.clip)


@converts("_contrib_box_encode", floats_only=True)
def box_encode(
    call: Call, samples: Value, matches: Value, anchors: Value, refs: Value, means: Value, stds: Value
) -> list[Value]:
    positive = (samples > 0.5).expand_dims(2).broadcast_to(anchors.dims)
    offsets = encoded(take_along(refs, positive.where(matches.astype("int64").expand_dims(2), 0), 1), anchors)
    return [positive.where((offsets - means) / stds, 0), positive]


@converts(BoxOverlap, floats_only=True)
def box_iou(call: Call[BoxOverlap], a: Value, b: Value) -> Value:
    a, b = (_to_corners(boxes) if call.op.format == "center" else boxes for boxes in (a, b))
    return overlap(a.expand_dims(*range(a.ndim - 1, a.ndim + b.ndim - 2)), b)


def rows_at(rows: Value, order: Value) -> Value:
    return take_along(rows, order.expand_dims(2).broadcast_to((*order.dims, rows.dims[2])), 1)


def best_first(rows: Value, scores: Value, valid: Value, most: int) -> tuple[Value, Value]:
    """Return the `most` best rows (all, if it is negative) with the valid ones first, and a mask of those."""
    count = rows.dims[1] if most < 0 else smaller(rows.dims[1], most)
    order = ranked(valid.where(scores, -inf), count)[1]
    return rows_at(rows, order), take_along(valid, order, 1)


def non_max_suppression(boxes: Value, valid: Value, classes: Value | None, threshold: float) -> Value:
    """Return the mask that non-maximum suppression keeps of (batch, count) corner boxes, sorted best first."""
    if threshold < 0:
        raise Refusal("has a negative threshold of overlap")
    builder = boxes.builder
    batch, count = valid.dims
    # ONNX would turn an inverted box the right way round; in MXNet it is empty.
    boxes = concatenate([boxes[..., :2], boxes[..., 2:].maximum(boxes[..., :2])], -1).astype("float32")
    # An empty box overlaps nothing. It stays out of the contest, since OpenCV lets one empty box suppress another.
    has_area = (boxes[..., 2:] - boxes[..., :2]).reduce("Min", [2], keepdims=False) > 0
    competes = (valid & has_area).expand_dims(1)
    if classes is not None:
        classes = valid.where(classes.astype("int64"), 0)
        present = classes.reshape(-1).apply("Unique", shape=(UNKNOWN,))
        competes = competes & classes.expand_dims(1).equals(present.expand_dims(1))
    ranks = competes.where(count - builder.arange(count).astype("float32"), 0)  # so that ties cannot reorder
    limits = [count], np.array([min(threshold, 1.0)]), np.array([0.5])
    chosen = boxes.apply("NonMaxSuppression", ranks, *limits, shape=(UNKNOWN, 3))
    at = chosen.take(0, 1) * count + chosen.take(2, 1)
    marks = builder.full([batch * count], 0, "int32").apply("ScatterElements", at, builder.full(at.dims, 1, "int32"))
    kept: Value = (marks.reshape(batch, count) > 0) | (valid & ~has_area)
    return kept


def _packed(rows: Value, kept: Value) -> Value:
    """Return the kept rows in order, followed by rows of -1."""
    flags, order = ranked(kept.astype("int32"), rows.dims[1])
    return flags.expand_dims(2).where(rows_at(rows, order), -1)


@converts(BoxNMS, floats_only=True)
def box_nms(call: Call[BoxNMS], x: Value) -> Value:
    op = call.op
    if op.topk == 0:
        return x
    rows = x.reshape(prod(x.dims[:-2]), *x.dims[-2:])
    scores = rows.take(op.score_index, 2)
    valid = scores > op.valid_thresh
    if op.id_index >= 0:
        valid = valid & ~rows.take(op.id_index, 2).equals(op.background_id)
    best, valid = best_first(rows, scores, valid, op.topk)
    boxes = _to_corners(best[..., op.box]) if op.in_format == "center" else best[..., op.box]
    classes = None if op.force_suppress or op.id_index < 0 else best.take(op.id_index, 2)
    result = _packed(best, non_max_suppression(boxes, valid, classes, op.overlap_thresh))
    if op.converts:
        boxes = result[..., op.box]
        boxes = (boxes[..., :1] < 0).where(boxes, (to_centres if op.out_format == "center" else _to_corners)(boxes))
        result = concatenate([result[..., : op.box.start], boxes, result[..., op.box.stop :]], 2)
    return result.padded([(0, rows.dims[1] - result.dims[1]), (0, 0)], -1).reshape(x.dims)


@converts(MultiBoxPrior, floats_only=True)
def multibox_prior(call: Call[MultiBoxPrior], x: Value) -> Value:
    op = call.op
    builder = call.builder
    if is_known(x.shape[2:]):
        return builder.constant(op.compute(np.broadcast_to(np.zeros((), x.dtype), (1, 1, *x.shape[2:]))))
    height, width = (builder.scalar(size, "float64") for size in x.dims[2:])
    steps = op.steps if min(op.steps) > 0 else (1 / height, 1 / width)
    down, across = (
        (builder.arange(size, "float64") + offset) * step
        for size, offset, step in zip(x.dims[2:], op.offsets, steps, strict=True)
    )
    centres = stack([across.broadcast_to(x.dims[2:]), down.expand_dims(1).broadcast_to(x.dims[2:])], -1)
    wide, tall = np.array([(size * sqrt(ratio), size / sqrt(ratio)) for size, ratio in op.kinds]).T / 2
    halves = stack([height / width * wide, builder.constant(tall)], -1)
    centres = centres.expand_dims(2)
    boxes = concatenate([centres - halves, centres + halves], -1).reshape(1, -1, 4)
    return boxes.clip(0, 1) if op.clip else boxes


@converts(MultiBoxDetection, floats_only=True)
def multibox_detection(call: Call[MultiBoxDetection], probabilities: Value, offsets: Value, anchors: Value) -> Value:
    op = call.op
    batch, _, count = probabilities.dims
    boxes = decoded(offsets.reshape(batch, count, 4) * np.array(op.variances), to_centres(anchors))
    objects = probabilities[:, 1:].swapaxes(1, 2)
    classes = objects.apply("ArgMax", axis=2).astype(boxes.dtype)
    scores = objects.reduce("Max", [2])
    found = concatenate([classes, scores, boxes.clip(0, 1) if op.clip else boxes], 2)
    confident = scores.squeeze(2) >= op.threshold
    rows = _packed(found, confident)
    if not 0 < op.nms_threshold <= 1:
        return rows
    best, valid = best_first(found, scores.squeeze(2), confident, op.nms_topk if op.nms_topk > 0 else -1)
    threshold = float(np.nextafter(np.float32(op.nms_threshold), np.float32(0)))
    kept = non_max_suppression(best[..., 2:], valid, None if op.force_suppress else best.take(0, 2), threshold)
    # Past the best, MXNet leaves the rows as they were before sorting, all suppressed.
    classes = kept.expand_dims(2).where(best[..., :1], -1).padded([(0, count - best.dims[1]), (0, 0)], -1)
    others = concatenate([valid.expand_dims(2).where(best[..., 1:], -1), rows[:, best.dims[1] :, 1:]], 1)
    return concatenate([classes, others], 2)


def real_regions(rois: Value) -> tuple[Value, Value]:
    """Zero the padding rows, which have a negative image or are not finite. Also return a mask of the others."""
    is_real = (rois[:, :1] > -1) & (~isfinite(rois)).astype("int32").reduce("Sum", [1]).equals(0)
    return is_real.where(rois, 0), is_real.expand_dims(2, 3)


@converts(ROIPooling, floats_only=True)
def roi_pooling(call: Call[ROIPooling], x: Value, rois: Value) -> Value:
    op = call.op
    rois, is_real = real_regions((rois[:, :1] < x.dims[0]).where(rois, -1))
    return is_real.where(x.apply("MaxRoiPool", rois, pooled_shape=op.bins, spatial_scale=float(op.spatial_scale)), 0)


@converts(ROIAlign, floats_only=True)
def roi_align(call: Call[ROIAlign], x: Value, rois: Value) -> Value:
    op = call.op
    rois, is_real = real_regions(rois)
    boxes = rois[:, 1:]
    if op.aligned:  # an empty region still has one sample
        low = boxes[:, :2]
        high = boxes[:, 2:]
        boxes = concatenate([low, (high > low).where(high, low + 1e-4 / (op.spatial_scale or 1))], 1)
    pooled = x.apply(
        "RoiAlign",
        boxes,
        rois.take(0, 1).astype("int64"),
        output_height=op.bins[0],
        output_width=op.bins[1],
        sampling_ratio=max(op.sample_ratio, 0),
        spatial_scale=float(op.spatial_scale),
        coordinate_transformation_mode="half_pixel" if op.aligned else "output_half_pixel",
    )
    if op.position_sensitive:
        (channels,) = fixed(x.dims[1:2], "channels")
        bins = prod(op.bins)
        own = pooled.reshape(rois.dims[0], channels // bins, bins * bins).take(np.arange(bins) * (bins + 1), 2)
        pooled = own.reshape(rois.dims[0], channels // bins, *op.bins)
    return is_real.where(pooled, 0)


def _bin_edges(op: PSROIPooling, low: Value, high: Value, size: Dim) -> tuple[Value, Value]:
    """Return the first pixel of each region's bins along one axis, and the pixel after the last."""
    start = round_away(low) * float(op.spatial_scale)
    extent = ((round_away(high) + 1) * float(op.spatial_scale) - start).maximum(0.1)
    edges = extent / op.pooled_size * low.builder.arange(op.pooled_size + 1, low.dtype) + start
    starts = edges[:, :-1].floor().clip(0, size)
    ends = edges[:, 1:].apply("Ceil").clip(0, size)
    return starts.astype("int64"), ends.astype("int64")


@converts(PSROIPooling, floats_only=True)
def position_sensitive_pooling(call: Call[PSROIPooling], x: Value, rois: Value) -> Value:
    """Each bin's sum comes from its four corners in a summed-area table."""
    op = call.op
    builder = call.builder
    rois, is_real = real_regions(rois)
    _, channels, height, width = x.dims
    top, bottom = (edge.expand_dims(1, 3) for edge in _bin_edges(op, rois[:, 2:3], rois[:, 4:5], height))
    left, right = (edge.expand_dims(1, 2) for edge in _bin_edges(op, rois[:, 1:2], rois[:, 3:4], width))
    own = builder.constant(np.arange(op.output_dim)[:, None, None] * prod(op.groups or ()) + op.group_of_bin(), "int64")
    planes = rois[:, :1].astype("int64").expand_dims(2, 3) * channels + own

    def bin_sums(values: Value) -> Value:
        sums = values.astype("float64").padded([(1, 0), (1, 0)])
        for axis in (2, 3):
            sums = sums.apply("CumSum", builder.scalar(axis, "int64"))
        corners = product((top, bottom), (left, right))
        a, b, c, d = (sums.reshape(-1).take((planes * (height + 1) + y) * (width + 1) + x) for y, x in corners)
        return d - c - b + a

    # A NaN or an infinity would spoil every running sum after it, so those are counted apart.
    totals = bin_sums(isfinite(x).where(x, 0))
    for is_beyond, extreme in ((~(x < inf), inf), (~(x > -inf), -inf)):
        totals = (bin_sums(is_beyond) > 0).where(totals + extreme, totals)
    areas = ((bottom - top) * (right - left)).astype("float64")
    return (is_real & (areas > 0)).where(totals / areas, 0)
