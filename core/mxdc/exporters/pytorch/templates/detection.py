"""Boxes, anchors and regions of interest. Boxes are (left, top, right, bottom)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mxdc.exporters.pytorch.templates.functions import round_away


def to_centres(boxes: Tensor) -> Tensor:
    low, high = boxes.split(2, dim=-1)
    return torch.cat([(low + high) / 2, high - low], -1)


def to_corners(boxes: Tensor) -> Tensor:
    centres, sizes = boxes.split(2, dim=-1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    """Return the intersection over union of boxes that broadcast."""
    sides = a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    area_a = (a[..., 2:] - a[..., :2]).clamp(min=0).prod(-1)
    area_b = (b[..., 2:] - b[..., :2]).clamp(min=0).prod(-1)
    return shared / torch.where(shared > 0, area_a + area_b - shared, 1)


def box_encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    """Return the offsets of boxes from their anchors."""
    centres, sizes = to_centres(boxes).split(2, dim=-1)
    origins, units = to_centres(anchors).split(2, dim=-1)
    return torch.cat([(centres - origins) / units, (sizes / units).log()], -1).detach()


def box_decode(
    offsets: Tensor, anchors: Tensor, stds: list[float], clip: float = torch.inf
) -> Tensor:
    """Apply offsets to anchors of centre and size. As in MXNet, no gradient passes."""
    offsets = offsets * torch.tensor(stds, dtype=offsets.dtype, device=offsets.device)
    centres = offsets[..., :2] * anchors[..., 2:] + anchors[..., :2]
    sizes = offsets[..., 2:].clamp(max=clip).exp() * anchors[..., 2:]
    return to_corners(torch.cat([centres, sizes], -1)).detach()


def suppress(
    boxes: Tensor, overlap: float, classes: Tensor | None = None, at_least: bool = False
) -> Tensor:
    """Return which boxes, sorted best first, survive non-maximum suppression."""
    alive = torch.ones_like(boxes[:, 0], dtype=torch.bool)
    for best in range(len(boxes)):
        if alive[best]:
            shares = box_iou(boxes[best + 1 :], boxes[best])
            clashes = shares >= overlap if at_least else shares > overlap
            if classes is not None:
                clashes = clashes & (classes[best + 1 :].long() == classes[best].long())
            alive[best + 1 :] = alive[best + 1 :] & ~clashes
    return alive


def box_nms(
    x: Tensor,
    overlap: float,
    min_score: float,
    topk: int | None = None,
    box_column: int = 2,
    score_column: int = 1,
    class_column: int | None = None,
    background: int = -1,
    per_class: bool = False,
) -> Tensor:
    """Return the rows that survive suppression, best first, and then rows of -1."""
    results = []
    for rows in x.reshape(-1, x.shape[-2], x.shape[-1]):
        valid = rows[:, score_column] > min_score
        if class_column is not None:
            valid = valid & (rows[:, class_column] != background)
        rows = rows[valid]
        rows = rows[rows[:, score_column].argsort(descending=True, stable=True)[:topk]]
        classes = (
            None if class_column is None or not per_class else rows[:, class_column]
        )
        boxes = rows[:, box_column : box_column + 4].detach()
        rows = rows[suppress(boxes, overlap, classes)]
        results.append(F.pad(rows, (0, 0, 0, x.shape[-2] - len(rows)), value=-1.0))
    return torch.stack(results).reshape(x.shape)


def multibox_prior(
    x: Tensor,
    sizes: list[float],
    ratios: list[float],
    steps: tuple[float, float] | None = None,
    offsets: tuple[float, float] = (0.5, 0.5),
) -> Tensor:
    """Return SSD's anchors for a feature map, as (1, pixels * kinds, 4)."""
    height, width = x.shape[2:]
    if steps is None:
        steps = 1 / height, 1 / width
    down = (torch.arange(height).to(x) + offsets[0]) * steps[0]
    across = (torch.arange(width).to(x) + offsets[1]) * steps[1]
    centres = torch.cartesian_prod(down, across).flip(1)[:, None]
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], r) for r in ratios[1:]]
    sides = [[s * r**0.5 * height / width, s / r**0.5] for s, r in kinds]
    halves = torch.tensor(sides, dtype=x.dtype, device=x.device) / 2
    return torch.cat([centres - halves, centres + halves], 2).reshape(1, -1, 4)


def multibox_detection(
    probabilities: Tensor,
    offsets: Tensor,
    anchors: Tensor,
    variances: list[float],
    min_score: float,
    overlap: float,
    topk: int | None = None,
    clip: bool = True,
    per_class: bool = True,
) -> Tensor:
    """Return SSD's rows of (class, score, box). A suppressed row has the class -1."""
    boxes = box_decode(offsets.unflatten(1, (-1, 4)), to_centres(anchors), variances)
    scores, classes = probabilities[:, 1:].detach().mT.max(2, keepdim=True)
    found = torch.cat(
        [classes.to(boxes), scores, boxes.clamp(0, 1) if clip else boxes], 2
    )
    results = torch.full_like(found, -1)
    for image in range(len(found)):
        rows = found[image][found[image, :, 1] >= min_score]
        if 0 < overlap <= 1:
            best = rows[rows[:, 1].argsort(descending=True, stable=True)[:topk]]
            kept = suppress(
                best[:, 2:], overlap, best[:, 0] if per_class else None, True
            )
            rows[:, 0] = -1
            rows[: len(best)] = best
            rows[: len(best), 0] = torch.where(kept, best[:, 0], -1)
        results[image, : len(rows)] = rows
    return results


def greedy_matches(
    scores: Tensor, threshold: float, most: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return each row's column and each column's row, or -1. The best go first."""
    rows, columns = scores.shape[-2:]
    left = scores.detach().reshape(-1, rows, columns)
    row_ids = torch.arange(rows, device=scores.device)
    column_ids = torch.arange(columns, device=scores.device)
    of_row = torch.full_like(left[:, :, 0], -1)
    of_column = torch.full_like(left[:, 0], -1)
    for _ in range(min(rows, columns, rows if most is None else most)):
        best, at = left.flatten(1).max(1, keepdim=True)
        in_row = (row_ids == at // columns) & (best > threshold)
        in_column = (column_ids == at % columns) & (best > threshold)
        of_row = torch.where(in_row, at % columns, of_row)
        of_column = torch.where(in_column, at // columns, of_column)
        left = left.masked_fill(in_row[:, :, None] | in_column[:, None], -torch.inf)
    return of_row.reshape_as(scores[..., 0]), of_column.reshape_as(scores[..., 0, :])


def multibox_target(
    anchors: Tensor,
    label: Tensor,
    predictions: Tensor,
    variances: list[float],
    overlap: float,
    ignored: float = -1.0,
    mining_ratio: float = -1.0,
    mining_overlap: float = 0.5,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return SSD's targets for the offsets, their mask, and each anchor's class."""
    anchors, label = anchors.detach(), label.detach()
    padding = (label[:, :, 0] == -1).cumsum(1) > 0
    overlaps = box_iou(anchors[:, :, None], label[:, None, :, 1:5])
    overlaps = overlaps.masked_fill(padding[:, None], -1)
    matches = greedy_matches(overlaps, 1e-6)[0].long()
    best, nearest = overlaps.max(2)
    if overlap > 0:
        matches = torch.where((matches < 0) & (best > overlap), nearest, matches)
    positive = matches >= 0
    negative = ~positive & ~padding[:, :1]  # An image without objects is ignored.
    if mining_ratio > 0:
        negative = negative & (best < mining_overlap)
        background = predictions.softmax(1)[:, 0].masked_fill(~negative, torch.inf)
        ranks = background.argsort(dim=1, stable=True).argsort(1)
        wanted = (positive.sum(1, keepdim=True) * mining_ratio).long()
        negative = negative & (ranks < wanted)
    matched = label.take_along_dim(matches.clamp(min=0)[..., None], 1)
    units = torch.tensor(variances, dtype=label.dtype, device=label.device)
    offsets = box_encode(matched[..., 1:5], anchors) / units
    mask = positive[..., None].expand_as(offsets)
    classes = (matched[..., 0] + 1).masked_fill(~positive, ignored)
    offsets = offsets.masked_fill(~mask, 0).flatten(1)
    return offsets, mask.flatten(1).to(label), classes.masked_fill(negative, 0)


def proposal(
    probabilities: Tensor,
    offsets: Tensor,
    info: Tensor,
    anchors: list[list[float]],
    stride: int,
    min_size: int,
    overlap: float,
    before: int | None,
    after: int,
    iou_loss: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return Faster R-CNN's regions as (image, box), and their scores."""
    height, width = offsets.shape[2:]
    cells = torch.cartesian_prod(torch.arange(height), torch.arange(width)).to(offsets)
    cells = cells.flip(1)[:, None]
    base = torch.tensor(anchors, dtype=offsets.dtype, device=offsets.device)
    base = base + cells.repeat(1, 1, 2) * stride
    grow = torch.tensor([-0.5, -0.5, 0.5, 0.5]).to(offsets)
    results = []
    for image in range(len(offsets)):
        shifts = offsets[image].flatten(1).T.unflatten(1, (-1, 4))
        boxes = base + shifts
        if not iou_loss:
            boxes = box_decode(shifts, to_centres(base + grow), [1.0] * 4) - grow
        limits, least = info[image, :2].flip(0), info[image, 2] * min_size
        boxes = boxes.minimum(limits.repeat(2) - 1).clamp(min=0)
        small = (boxes[..., 2:] - boxes[..., :2] + 1 < least).any(2)
        boxes = torch.where(small[..., None], boxes + grow * least, boxes).flatten(0, 1)
        outside = (cells >= (limits.clamp(min=0) / stride).floor()).any(2)
        scores = probabilities[image, len(anchors) :].flatten(1).T
        scores = scores.masked_fill(small | outside, -1).flatten()
        order = scores.argsort(descending=True, stable=True)[:before]
        order = order[suppress(boxes[order] + grow, overlap)]
        order = order[torch.arange(after) % len(order)]
        rows = torch.cat([boxes[order], scores[order, None]], 1)
        results.append(F.pad(rows, (1, 0), value=float(image)))
    rows = torch.cat(results).detach()
    return rows[:, :5], rows[:, 5:]


def roi_pooling(x: Tensor, rois: Tensor, size: tuple[int, int], scale: float) -> Tensor:
    """Return the maximum in each bin of each region (image, box)."""
    regions = []
    for roi in rois.detach():
        if not (-1 < roi[0] < len(x) and roi.isfinite().all()):
            regions.append(x.new_zeros(x.shape[1], size[0], size[1]))
            continue
        left, top, right, bottom = [int(edge) for edge in round_away(roi[1:] * scale)]
        rows = torch.arange(top, max(top, bottom) + 1, device=x.device)[:, None]
        columns = torch.arange(left, max(left, right) + 1, device=x.device)
        y, z = rows.clamp(0, x.shape[2] - 1), columns.clamp(0, x.shape[3] - 1)
        outside = (y != rows) | (z != columns)
        pixels = x[int(roi[0])][:, y, z].masked_fill(outside, -torch.inf)
        maxima = F.adaptive_max_pool2d(pixels, size)
        regions.append(maxima.masked_fill(maxima == -torch.inf, 0))
    return torch.stack(regions)


def bin_means(
    x: Tensor, start: Tensor, extent: Tensor, bins: int, samples: int
) -> Tensor:
    """Average linear samples in each bin along the last axis."""
    length = x.shape[-1]
    count = samples if samples > 0 else max(math.ceil(float(extent / bins)), 1)
    at = start + (torch.arange(bins * count).to(x) + 0.5) / count * (extent / bins)
    outside = (at < -1) | (at > length)
    at = at.clamp(0, length - 1)
    low, high = x.index_select(-1, at.long()), x.index_select(-1, at.ceil().long())
    values = low.lerp(high, at.frac()).masked_fill(outside, 0)
    return values.unflatten(-1, (bins, count)).mean(-1)


def roi_align(
    x: Tensor,
    rois: Tensor,
    size: tuple[int, int],
    scale: float,
    samples: int,
    aligned: bool,
) -> Tensor:
    """Return the mean of bilinear samples in each bin of each region (image, box)."""
    regions = []
    for roi in rois.detach():
        low, high = (roi[1:] * scale - (0.5 if aligned else 0.0)).split(2)
        extent = (high - low).clamp(min=0 if aligned else 1)
        image = x[int(roi[0])] if roi[0] >= 0 else torch.zeros_like(x[0])
        image = bin_means(image, low[0], extent[0], size[1], samples).mT
        regions.append(bin_means(image, low[1], extent[1], size[0], samples).mT)
    return torch.stack(regions)


def psroi_pooling(
    x: Tensor, rois: Tensor, size: int, groups: int, scale: float
) -> Tensor:
    """Return the mean of each bin of each region, from channels of the bin's own."""
    planes = x.unflatten(1, (-1, groups, groups))
    result = x.new_zeros(len(rois), planes.shape[1], size, size)
    for index, roi in enumerate(rois.detach()):
        if not (roi[0] > -1 and roi.isfinite().all()):
            continue
        low = round_away(roi[1:3]) * scale
        extent = ((round_away(roi[3:]) + 1) * scale - low).clamp(min=0.1)
        edges = torch.arange(size + 1).to(x)[:, None] * (extent / size) + low
        starts, ends = edges.floor().clamp(min=0).int(), edges.ceil().clamp(min=0).int()
        for row in range(size):
            for column in range(size):
                own = planes[
                    int(roi[0]), :, row * groups // size, column * groups // size
                ]
                own = own[:, starts[row, 1] : ends[row + 1, 1]]
                own = own[:, :, starts[column, 0] : ends[column + 1, 0]]
                if own.numel():
                    result[index, :, row, column] = own.mean((1, 2))
    return result
