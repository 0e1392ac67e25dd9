"""How a batch is divided among devices. The data loaders of R-CNN and RetinaFace import this."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

from mxdc.frontend.mxnet.layout import rest_of


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each device's share is rounded, and the last device takes what is left."""
    shares = [round(load * batch_size / sum(work_load_list)) for load in work_load_list[:-1]]
    edges = [0, *accumulate(shares), batch_size]
    if any(start >= stop for start, stop in pairwise(edges)):
        raise ValueError(f"Too many slices: a batch of {batch_size} leaves one of {len(edges) - 1} devices empty")
    return [slice(start, stop) for start, stop in pairwise(edges)]


__getattr__ = rest_of(__name__)
