"""Functions whose value or gradient in MXNet is not that of PyTorch's own."""

import torch
from torch import Tensor


def max_with_ties(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    """This is `amax`, but as in MXNet each equal maximum gets the whole gradient."""
    top = x.detach().amax(dim, keepdim=True)
    top = top + torch.where(x == top, x - top, 0).nan_to_num().sum(dim, keepdim=True)
    return top if keepdim else top.squeeze(dim)


def round_away(x: Tensor) -> Tensor:
    """Round halves away from zero, where `torch.round` takes the even neighbour."""
    return torch.where(x.frac().abs() >= 0.5, x.trunc() + x.sign(), x.trunc())


def gamma_function(x: Tensor) -> Tensor:
    size = x.lgamma().exp()
    return torch.where((x < 0) & (x.floor() % 2 != 0), -size, size)


def scale_gradient(x: Tensor, factor: float) -> Tensor:
    """Return `x`, and multiply its gradient by `factor`."""
    return x.detach() + (x - x.detach()).nan_to_num() * factor


def symmetric(a: Tensor) -> Tensor:
    """Mirror the lower triangle. The gradient is shared by both, as in MXNet."""
    mean = (a + a.mT) / 2
    return mean + (a.tril() + a.tril(-1).mT - mean).detach()


def with_slice(x: Tensor, values: Tensor, cuts: list[tuple[int, int, int]]) -> Tensor:
    """Return a copy of `x` with `values` at each axis's (start, count, step)."""
    places = torch.arange(x.numel(), device=x.device).reshape(x.shape)
    for axis, (start, count, step) in enumerate(cuts):
        chosen = torch.arange(count, device=x.device) * step + start
        places = places.index_select(axis, chosen)
    return x.flatten().index_put([places], values).reshape(x.shape)
