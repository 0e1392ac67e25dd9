"""Layers that PyTorch lacks. No template is imported: a generated file gets a copy of
what it uses.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class GlobalStatsBatchNorm(nn.BatchNorm2d):
    """Uses its running statistics in training too (MXNet's `use_global_stats`)."""

    def forward(self, x: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        return F.batch_norm(x, mean, var, self.weight, self.bias, eps=self.eps)


def pad_for_pooling(
    x: Tensor, kernel: list[int], stride: list[int], pad: list[int], value: float = 0.0
) -> Tensor:
    """Pad for the convention "full", which keeps a window that `ceil_mode` drops."""
    margins: list[int] = []
    for axis, before in enumerate(pad):
        extra = (kernel[axis] - x.shape[axis + 2] - 2 * before) % stride[axis]
        margins = [before, before + extra] + margins
    return F.pad(x, margins, value=value)


def masked_softmax(x: Tensor, lengths: Tensor) -> Tensor:
    """Return the softmax of the first `lengths` values of each row, then zeros."""
    beyond = torch.arange(x.shape[-1], device=x.device) >= lengths.long()[..., None]
    return x.masked_fill(beyond, -torch.inf).softmax(-1).masked_fill(beyond, 0)


def half_softmax(x: Tensor, dim: int, scale: float) -> Tensor:
    """MXNet 1.x rounds each partial sum to float16. `F.softmax` is more exact."""
    x = x if scale > 0 else -x
    powers = ((x - x.amax(dim, keepdim=True)).float() * abs(scale)).exp()
    total = torch.zeros_like(x.select(dim, 0))
    for term in powers.unbind(dim):
        total = (total + term).to(x.dtype)
    return (powers / total.unsqueeze(dim)).to(x.dtype)


def sequence_mask(x: Tensor, lengths: Tensor, value: float = 0.0) -> Tensor:
    """Fill the steps of (steps, batch, ...) past each sequence's length."""
    beyond = torch.arange(x.shape[0], device=x.device)[:, None] >= lengths.long()
    return x.masked_fill(beyond.reshape(list(beyond.shape) + [1] * (x.ndim - 2)), value)


def sequence_reverse(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each sequence of (steps, batch, ...) within its length."""
    steps = torch.arange(x.shape[0], device=x.device)[:, None]
    mirrored = lengths.long() - 1 - steps
    samples = torch.arange(x.shape[1], device=x.device)
    return x[torch.where(mirrored >= 0, mirrored, steps), samples]


def split_heads(x: Tensor, heads: int, parts: int) -> Tensor:
    """Turn (steps, batch, features) into (parts, batch * heads, steps, width)."""
    return x.reshape(x.shape[0], x.shape[1] * heads, parts, -1).permute(2, 1, 0, 3)


def rnn_weights(
    flat: Tensor, shapes: list[tuple[int, int]], per_cell: int
) -> list[Tensor]:
    """MXNet stores all matrices and then all biases. PyTorch takes them by cell."""
    cells = len(shapes) // per_cell
    sizes = [rows * columns for rows, columns in shapes]
    pieces = flat.split(sizes + [shapes[0][0]] * 2 * cells)
    matrices = [pieces[index].reshape(shape) for index, shape in enumerate(shapes)]
    biases = list(pieces[len(shapes) :])
    weights: list[Tensor] = []
    for cell in range(cells):
        own = matrices[cell * per_cell : (cell + 1) * per_cell]
        weights += own[:2] + biases[2 * cell : 2 * cell + 2] + own[2:]
    return weights


def depth_to_space(x: Tensor, side: int) -> Tensor:
    """This is `F.pixel_shuffle`, with the channels in MXNet's order."""
    channels = x.unflatten(1, (side * side, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(channels, side)


def space_to_depth(x: Tensor, side: int) -> Tensor:
    """This is `F.pixel_unshuffle`, with the channels in MXNet's order."""
    channels = F.pixel_unshuffle(x, side).unflatten(1, (-1, side * side))
    return channels.transpose(1, 2).flatten(1, 2)


def interpolation_taps(
    at: Tensor, size: int, fades: bool
) -> list[tuple[Tensor, Tensor]]:
    """Return the pixels on both sides of each position, with their weights."""
    inside = (at >= 0) & (at < size)
    if not fades:
        at = torch.where(at < size - 1, at.clamp(min=0), size - 1)
    low = at.floor()
    taps: list[tuple[Tensor, Tensor]] = []
    for pixel, weight in [(low, 1 - (at - low)), (low + 1, at - low)]:
        counts = (pixel >= 0) & (pixel < size) if fades else inside
        taps.append((pixel.clamp(0, size - 1).long(), weight * counts))
    return taps


def deformable_convolution(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    mask: Tensor | None = None,
) -> Tensor:
    """Convolve at shifted positions. With a `mask`, it is the modulated form."""
    batch, channels, height, width = x.shape
    rows, columns = offset.shape[2:]
    offset = offset.unflatten(1, (-1, weight.shape[2], weight.shape[3], 2))
    taps: list[list[tuple[Tensor, Tensor]]] = []
    for axis in range(2):
        kernel = torch.arange(weight.shape[2 + axis], device=x.device) * dilation[axis]
        starts = torch.arange(offset.shape[5 + axis], device=x.device) * stride[axis]
        grid = (kernel[:, None] + starts - padding[axis])[:, None, :, None]
        at = offset.select(4, axis) + (grid if axis == 0 else grid.permute(1, 0, 3, 2))
        at = at.flatten(2)[:, :, None]
        taps.append(interpolation_taps(at, x.shape[2 + axis], mask is not None))
    pixels = x.reshape(batch, offset.shape[1], -1, height * width)
    samples = x.new_zeros(1)
    for row, down in taps[0]:
        for column, across in taps[1]:
            values = pixels.take_along_dim(row * width + column, 3)
            samples = samples + values * (down * across)
    if mask is not None:
        samples = samples * mask.reshape(batch, offset.shape[1], 1, -1)
    samples = samples.reshape(batch, -1, rows, columns)
    filters = weight.flatten(1)[:, :, None, None]
    return F.conv2d(samples, filters, bias, groups=channels // weight.shape[1])


def flow_grid(flow: Tensor) -> Tensor:
    """Turn an optical flow into a grid from -1 to 1, as (batch, 2, height, width)."""
    height, width = flow.shape[2:]
    across = (flow[:, 0] + torch.arange(width).to(flow)) / (width - 1)
    down = (flow[:, 1] + torch.arange(height).to(flow)[:, None]) / (height - 1)
    return torch.stack([across, down], 1) * 2 - 1


def correlation(
    a: Tensor, b: Tensor, reach: int, step: int, pad: int, multiply: bool
) -> Tensor:
    """Compare each pixel of `a` with those of `b` at each displacement, as FlowNet."""
    a, b = F.pad(a, [pad] * 4), F.pad(b, [pad] * 4)
    height, width = a.shape[2] - 2 * reach, a.shape[3] - 2 * reach
    a = a[:, :, reach : reach + height, reach : reach + width]
    terms = []
    for top in range(reach % step, 2 * reach + 1, step):
        for left in range(reach % step, 2 * reach + 1, step):
            other = b[:, :, top : top + height, left : left + width]
            terms.append((a * other if multiply else (a - other).abs()).mean(1))
    return torch.stack(terms, 1)


def ctc_loss(
    x: Tensor,
    label: Tensor,
    blank: int,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
) -> Tensor:
    """Return each sample's loss. `blank` is 0 or -1, and also pads the labels."""
    if data_lengths is None:
        data_lengths = torch.full([x.shape[1]], x.shape[0])
    if label_lengths is None:
        label_lengths = (label != blank).cumprod(1).sum(1)
    return F.ctc_loss(
        x.log_softmax(2),
        label.long().clamp(min=0),
        data_lengths.long(),
        label_lengths.long(),
        blank % x.shape[2],
        reduction="none",
        zero_infinity=True,
    )
