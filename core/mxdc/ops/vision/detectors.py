"""The anchor, target and proposal layers of SSD and Faster R-CNN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import floor, sqrt

from mxdc.arrays import Array
from mxdc.ir.shapes import UNKNOWN, Shape
from mxdc.lazy import np
from mxdc.ops.base.attributes import Floats, attr
from mxdc.ops.base.op import Domain
from mxdc.ops.base.parallel import ParallelAxis
from mxdc.ops.base.scope import OpError, ShapeScope
from mxdc.ops.common.kernels import softmax
from mxdc.ops.common.shape_rules import exact_quotient, match, require_length
from mxdc.ops.vision.boxes import (
    Detecting,
    best_first,
    decode,
    encode,
    greedy_matches,
    overlap,
    survivors,
    survivors_by_class,
    to_centres,
)


class MultiBoxPrior(Detecting, name="_contrib_MultiBoxPrior", aliases=["_npx_multibox_prior"]):
    """Anchors around each pixel: every size at the first ratio, then the first size at the other ratios."""

    sizes: Floats = (1.0,)
    ratios: Floats = attr((1.0,), min=1e-30)
    clip: bool = False
    steps: Floats = (-1.0, -1.0)
    offsets: Floats = attr((0.5, 0.5), min=0, max=1)

    unread = ["data"]

    def prepare(self) -> None:
        require_length("steps", self.steps, 2)
        require_length("offsets", self.offsets, 2)
        if not self.sizes or not self.ratios:
            raise OpError("it needs at least one size and one ratio")
        self.kinds = [(size, self.ratios[0]) for size in self.sizes] + [(self.sizes[0], r) for r in self.ratios[1:]]

    def infer_shape(self, s: ShapeScope) -> None:
        _, _, height, width = s.rank(0, 4)
        s.output((1, height * width * len(self.kinds), 4))

    def parallel_axes(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> list[ParallelAxis]:
        return [(0, None)]

    def compute(self, data: Array) -> Array:
        height, width = data.shape[2:]
        steps = self.steps if min(self.steps) > 0 else (1 / height, 1 / width)
        centres = ((np.indices((height, width)).reshape(2, -1).T + self.offsets) * steps)[:, None, ::-1]
        halves = np.array([(size * sqrt(ratio) * height / width, size / sqrt(ratio)) for size, ratio in self.kinds]) / 2
        boxes = np.concatenate([centres - halves, centres + halves], axis=2).reshape(1, -1, 4)
        return (np.clip(boxes, 0, 1) if self.clip else boxes).astype(data.dtype)


class MultiBox(Detecting):
    variances: Floats = (0.1, 0.1, 0.2, 0.2)

    def prepare(self) -> None:
        require_length("variances", self.variances, 4)


class MultiBoxTarget(MultiBox, name="_contrib_MultiBoxTarget", aliases=["_npx_multibox_target"]):
    """SSD's training targets for each anchor, from labels (class, corners) that are padded with -1."""

    overlap_threshold: float = 0.5
    ignore_label: float = -1.0
    negative_mining_ratio: float = -1.0
    negative_mining_thresh: float = 0.5

    hints = ["minimum_negative_samples"]  # MXNet's CPU kernel never reads it
    inputs = ["anchor", "label", "cls_pred"]
    outputs = ["loc_target", "loc_mask", "cls_target"]

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, [(1, "a", 4), "b?w", "b?a"], ["bx", "bx", "ba"])
        if size["w"] < 5:
            raise OpError(f"its labels have {size['w']} values, but need a class and four corners")
        for index in (0, 1):
            s.output((UNKNOWN, size["a"] * 4), index)

    def _matches(self, overlaps: Array) -> Array:
        """Return each anchor's box, or -1. Every box first takes the free anchor that fits it best."""
        matches = greedy_matches(overlaps, 1e-6)[0]
        if self.overlap_threshold > 0:
            close = (matches < 0) & (np.max(overlaps, axis=1) > self.overlap_threshold)
            matches[close] = np.argmax(overlaps[close], axis=1)
        return matches

    def _negatives(self, overlaps: Array, positive: Array, predictions: Array) -> Array:
        if self.negative_mining_ratio <= 0:
            return ~positive
        far = np.flatnonzero(~positive & (np.max(overlaps, axis=1) < self.negative_mining_thresh))
        hardest = best_first(-softmax(predictions[:, far], 0)[0])
        return far[hardest[: int(np.float32(np.sum(positive)) * np.float32(self.negative_mining_ratio))]]

    def compute(self, anchor: Array, label: Array, cls_pred: Array) -> Array:
        anchors = anchor[0]
        batch = len(label)
        offsets, mask = np.zeros((2, batch, *anchors.shape), anchors.dtype)
        classes = np.full((batch, len(anchors)), self.ignore_label, anchors.dtype)
        for sample, rows in enumerate(label):
            objects = rows[np.logical_and.accumulate(rows[:, 0] != -1)]
            if len(objects):
                overlaps = overlap(anchors[:, None], objects[:, 1:5])
                matches = self._matches(overlaps)
                positive = matches >= 0
                matched = objects[matches[positive]]
                classes[sample, self._negatives(overlaps, positive, cls_pred[sample])] = 0
                classes[sample, positive] = matched[:, 0] + 1
                offsets[sample, positive] = encode(matched[:, 1:5], anchors[positive]) / self.variances
                mask[sample, positive] = 1
        return offsets.reshape(batch, anchors.size), mask.reshape(batch, anchors.size), classes


class MultiBoxDetection(MultiBox, name="_contrib_MultiBoxDetection", aliases=["_npx_multibox_detection"]):
    """SSD's detections as rows (class, score, corners). The class is -1 where a box is suppressed."""

    clip: bool = True
    threshold: float = 0.01
    nms_threshold: float = 0.5
    force_suppress: bool = False
    nms_topk: int = -1

    hints = ["background_id"]  # MXNet takes class 0 for the background, whatever this says
    inputs = ["cls_prob", "loc_pred", "anchor"]
    per_sample = ["cls_prob", "loc_pred"]

    def infer_shape(self, s: ShapeScope) -> None:
        size = match(s, ["bca", "bx", (1, "a", 4)], [("b", "a", 6)])
        s.input(1, (UNKNOWN, size["a"] * 4))
        if size["c"] < 2:
            raise OpError("its `cls_prob` needs a class besides the background")

    def _suppress(self, rows: Array) -> None:
        order = best_first(rows[:, 1])[: self.nms_topk if self.nms_topk > 0 else None]
        best = rows[order]
        # Unlike box_nms, an overlap that equals the threshold suppresses.
        threshold = np.nextafter(rows.dtype.type(self.nms_threshold), rows.dtype.type(0))
        kept = survivors_by_class(best[:, 2:], threshold, None if self.force_suppress else best[:, 0])
        rows[: len(best)] = best
        rows[:, 0] = -1
        rows[kept, 0] = best[kept, 0]

    def compute(self, cls_prob: Array, loc_pred: Array, anchor: Array) -> Array:
        batch, _, anchors = cls_prob.shape
        boxes = decode(loc_pred.reshape(batch, anchors, 4) * np.array(self.variances, anchor.dtype), to_centres(anchor))
        found = np.empty((batch, anchors, 6), anchor.dtype)
        found[..., 0] = np.argmax(cls_prob[:, 1:], axis=1)
        found[..., 1] = np.max(cls_prob[:, 1:], axis=1)
        found[..., 2:] = np.clip(boxes, 0, 1) if self.clip else boxes
        output = np.full_like(found, -1)
        for rows, result in zip(found, output, strict=True):
            confident = rows[rows[:, 1] >= self.threshold]
            if 0 < self.nms_threshold <= 1:
                self._suppress(confident)
            result[: len(confident)] = confident
        return output


class MultiProposal(Detecting, name="_contrib_MultiProposal"):
    """Faster R-CNN's regions for each image, repeated if too few survive. `im_info` has height, width and scale."""

    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = attr(300, min=1)
    threshold: float = 0.7
    rpn_min_size: int = 16
    scales: Floats = attr((4.0, 8.0, 16.0, 32.0), min=0, max=1e30)
    ratios: Floats = attr((0.5, 1.0, 2.0), min=1e-30, max=1e30)
    feature_stride: int = attr(16, min=1)
    output_score: bool = False
    iou_loss: bool = False

    inputs = ["cls_prob", "bbox_pred", "im_info"]

    def prepare(self) -> None:
        self.outputs = ["output", "score"] if self.output_score else ["output"]

    def infer_shape(self, s: ShapeScope) -> None:
        kinds = len(self.scales) * len(self.ratios)
        size = match(s, [("n", 2 * kinds, "h", "w"), ("n", 4 * kinds, "h", "w"), ("n", 3)])
        for index, columns in enumerate((5, 1)[: len(self.outputs)]):
            rows = (s.output((size["n"] * self.rpn_post_nms_top_n, columns), index) or ())[0]
            s.input(2, (exact_quotient(rows, self.rpn_post_nms_top_n, "the number of regions"), 3))

    def domains(self, shapes: Sequence[Shape]) -> Mapping[int, Domain]:
        return {0: "positive", 2: range(self.feature_stride, self.feature_stride * min(shapes[0][2:]) + 1)}

    def anchor_boxes(self, height: int, width: int) -> Array:
        """Return the anchors as (rows, columns, kinds, 4), with corners in integer pixels."""
        sizes = []
        for ratio in self.ratios:
            across = floor(sqrt(floor(self.feature_stride**2 / ratio)) + 0.5)
            sizes += [(across * scale, floor(across * ratio + 0.5) * scale) for scale in self.scales]
        cells = np.moveaxis(np.indices((height, width))[::-1], 0, -1)[:, :, None]
        centres = cells * self.feature_stride + (self.feature_stride - 1) / 2
        halves = (np.array(sizes) - 1) / 2
        return np.concatenate([centres - halves, centres + halves], axis=-1)

    def _candidates(self, scores: Array, offsets: Array, info: Array) -> tuple[Array, Array]:
        """Return boxes and scores. Boxes that are in the padding or too small stay, with a score of -1."""
        kinds, height, width = scores.shape
        anchors = self.anchor_boxes(height, width).astype(scores.dtype)
        offsets = offsets.reshape(kinds, 4, height, width).transpose(2, 3, 0, 1)
        scores = scores.transpose(1, 2, 0).copy()
        grow = np.array([-0.5, -0.5, 0.5, 0.5], scores.dtype)
        boxes = anchors + offsets if self.iou_loss else decode(offsets, to_centres(anchors + grow)) - grow
        boxes = np.maximum(np.minimum(boxes, info[[1, 0, 1, 0]] - 1), 0)
        rows, columns = (np.maximum(info[:2], 0) / self.feature_stride).astype(np.int64)
        scores[rows:] = -1
        scores[:, columns:] = -1
        least = self.rpn_min_size * info[2]
        small = np.any(boxes[..., 2:] - boxes[..., :2] + 1 < least, axis=-1)
        boxes[small] += grow * least
        scores[small] = -1
        return boxes.reshape(-1, 4), scores.ravel()

    def compute(self, cls_prob: Array, bbox_pred: Array, im_info: Array) -> Array:
        count = self.rpn_post_nms_top_n
        found = np.empty((len(cls_prob), count, 6), cls_prob.dtype)
        for image, result in enumerate(found):
            boxes, scores = self._candidates(
                cls_prob[image, cls_prob.shape[1] // 2 :], bbox_pred[image], im_info[image]
            )
            order = best_first(scores)[: self.rpn_pre_nms_top_n if self.rpn_pre_nms_top_n > 0 else None]
            kept = np.resize(order[survivors(boxes[order], self.threshold, edge=1, most=count)], count)
            result[:, 0] = image
            result[:, 1:5] = boxes[kept]
            result[:, 5] = scores[kept]
        rows = found.reshape(-1, 6)
        return (rows[:, :5], rows[:, 5:])[: len(self.outputs)]


class Proposal(MultiProposal, name="_contrib_Proposal"):
    """`MultiProposal` for one image."""

    def infer_shape(self, s: ShapeScope) -> None:
        s.input(2, (1, 3))
        super().infer_shape(s)
