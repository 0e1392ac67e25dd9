"""What PyTorch lacks. This file is never imported: a generated file gets a copy of the functions that it calls."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def pad_for_pooling(x: Tensor, kernel: list[int], stride: list[int], pad: list[int], value: float = 0.0) -> Tensor:
    """Pads for MXNet's convention "full", which keeps a last window that `ceil_mode` would drop."""
    margins: list[int] = []
    for size, window, step, before in zip(x.shape[2:], kernel, stride, pad, strict=True):
        margins = [before, before + (window - size - 2 * before) % step, *margins]
    return F.pad(x, margins, value=value)


def masked_softmax(x: Tensor, lengths: Tensor, dim: int) -> Tensor:
    """The softmax of the first `lengths` values along `dim`, with zeros after them."""
    x = x.movedim(dim, -1)
    beyond = torch.arange(x.shape[-1], device=x.device) >= lengths.long().reshape(*x.shape[:-1], 1)
    weights = x.masked_fill(beyond, torch.finfo(x.dtype).min).softmax(-1)
    return weights.masked_fill(beyond, 0).movedim(-1, dim)


def sequence_mask(x: Tensor, lengths: Tensor, dim: int, value: float = 0) -> Tensor:
    """Fills the steps past each sequence's length. Steps lie along `dim`, which is 0 or 1."""
    beyond = torch.arange(x.shape[dim], device=x.device)[:, None] >= lengths.long()
    beyond = beyond if dim == 0 else beyond.T
    return x.masked_fill(beyond.reshape(beyond.shape + (1,) * (x.ndim - 2)), value)


def sequence_reverse(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverses each sequence of (steps, batch, ...) within its length."""
    steps = torch.arange(x.shape[0], device=x.device)[:, None]
    mirrored = lengths.long() - 1 - steps
    return x[torch.where(mirrored >= 0, mirrored, steps), torch.arange(x.shape[1], device=x.device)]


def max_with_ties(x: Tensor, dim: int | tuple[int, ...], keepdim: bool = False) -> Tensor:
    """`amax`, but as in MXNet each of several equal maxima gets the whole gradient."""
    top = x.detach().amax(dim, keepdim=True)
    top = top + torch.where(x == top, x - top, 0).nan_to_num().sum(dim, keepdim=True)
    return top if keepdim else top.squeeze(dim)


def attention_scores(qkv: Tensor, heads: int) -> Tensor:
    """Scaled queries times keys, from (steps, batch, heads * 3 * width) to (batch * heads, steps, steps)."""
    queries, keys, _ = qkv.reshape(qkv.shape[0], qkv.shape[1] * heads, 3, -1).permute(2, 1, 0, 3)
    return queries / math.sqrt(queries.shape[-1]) @ keys.mT


def attended_values(qkv: Tensor, attention: Tensor, heads: int) -> Tensor:
    """The values in `qkv`, mixed by `attention`, as (steps, batch, heads * width)."""
    steps, batch, _ = qkv.shape
    values = qkv.reshape(steps, batch * heads, 3, -1)[:, :, 2].transpose(0, 1)
    return (attention @ values).transpose(0, 1).reshape(steps, batch, -1)


def rnn_weights(flat: Tensor, shapes: list[tuple[int, int]], per_cell: int) -> list[Tensor]:
    """MXNet's flat parameters hold all matrices and then all biases; PyTorch takes them cell by cell."""
    cells = len(shapes) // per_cell
    pieces = flat.split([rows * columns for rows, columns in shapes] + [shapes[0][0]] * 2 * cells)
    matrices = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)]
    biases = pieces[len(shapes) :]
    weights = []
    for cell in range(cells):
        own = matrices[cell * per_cell : (cell + 1) * per_cell]
        weights += [*own[:2], *biases[2 * cell : 2 * cell + 2], *own[2:]]
    return weights


def box_decode(offsets: Tensor, anchors: Tensor, stds: list[float], clip: float = torch.inf) -> Tensor:
    """Corner boxes from offsets, and anchors given by centre and size. As in MXNet, no gradient passes."""
    offsets = offsets * offsets.new_tensor(stds)
    centres = offsets[..., :2] * anchors[:1, :, 2:] + anchors[:1, :, :2]
    halves = offsets[..., 2:].clamp(max=clip).exp() * anchors[:1, :, 2:] / 2
    return torch.cat([centres - halves, centres + halves], -1).detach()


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
    """Non-maximum suppression of corner boxes: the surviving rows, best first, and then rows of -1."""
    results = []
    for rows in x.reshape(-1, *x.shape[-2:]):
        valid = rows[:, score_column] > min_score
        if class_column is not None:
            valid &= rows[:, class_column] != background
        rows = rows[valid]
        rows = rows[rows[:, score_column].argsort(descending=True, stable=True)[:topk]]
        low, high = rows[:, box_column : box_column + 4].detach().split(2, dim=1)
        areas = (high - low).clamp(min=0).prod(1)
        alive = torch.ones_like(areas, dtype=torch.bool)
        for best in range(len(rows)):
            if alive[best]:
                shared = (high.minimum(high[best]) - low.maximum(low[best])).clamp(min=0).prod(1)
                clashes = shared / torch.where(shared > 0, areas + areas[best] - shared, 1) > overlap
                if per_class:
                    clashes &= rows[:, class_column].long() == rows[best, class_column].long()
                alive[best + 1 :] &= ~clashes[best + 1 :]
        results.append(F.pad(rows[alive], (0, 0, 0, x.shape[-2] - int(alive.sum())), value=-1))
    return torch.stack(results).reshape(x.shape)


def roi_align(x: Tensor, rois: Tensor, size: tuple[int, int], scale: float, samples: int, aligned: bool) -> Tensor:
    """The mean of bilinear samples in each bin of each region (image, left, top, right, bottom)."""

    def bin_means(planes: Tensor, start: Tensor, end: Tensor, bins: int) -> Tensor:
        length = planes.shape[-1]
        extent = (end - start).clamp(min=0 if aligned else 1)
        count = samples if samples > 0 else max(math.ceil(extent / bins), 1)
        places = start + (torch.arange(bins * count).to(x) + 0.5) / count * (extent / bins)
        inside = (places >= -1) & (places <= length)
        places = places.clamp(0, length - 1)
        values = torch.lerp(planes[..., places.floor().long()], planes[..., places.ceil().long()], places.frac())
        return values.masked_fill(~inside, 0).unflatten(-1, (bins, count)).mean(-1)

    regions = []
    for roi in rois.detach():
        left, top, right, bottom = roi[1:] * scale - (0.5 if aligned else 0)
        image = x[int(roi[0])] if roi[0] >= 0 else torch.zeros_like(x[0])
        regions.append(bin_means(bin_means(image, left, right, size[1]).mT, top, bottom, size[0]).mT)
    return torch.stack(regions)
