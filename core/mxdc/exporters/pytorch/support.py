"""Which operators export, for `mxdc ops`."""

from __future__ import annotations

from mxdc.exporters.pytorch.losses import is_loss_head
from mxdc.exporters.pytorch.registry import torch_converter_of
from mxdc.ops.base.op import Op
from mxdc.ops.graphs.call import SubgraphOp


def exports_to_torch(cls: type[Op]) -> bool:
    """A subgraph that is a plain call is opened, and a loss head replaced, before any converter runs."""
    return issubclass(cls, SubgraphOp) or is_loss_head(cls) or torch_converter_of(cls) is not None
