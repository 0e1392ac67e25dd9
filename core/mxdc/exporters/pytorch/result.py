"""What an export to PyTorch wrote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from mxdc.compare.result import Difference
from mxdc.compare.trials import Trial
from mxdc.json_reports import json_distance, with_schema
from mxdc.model.tensors import TensorInfo


class GradientTrial(NamedTuple):
    """One backward pass of the module against ours, in float64."""

    training: bool
    parameters: int  # that train
    nonzero: int  # those of them whose gradient is more than rounding, so that agreement tells something
    difference: float  # the largest relative L2 distance of an output or a gradient
    first: Difference | None  # what differs first, or why nothing is proven
    of_loss: bool = False  # whether it is the gradient of `loss()` at large logits, and not that of the module

    def to_json(self) -> dict[str, Any]:
        first = self.first and self.first._asdict()
        return self._asdict() | {"difference": json_distance(self.difference), "first": first}


class TorchExport(NamedTuple):
    """What was written. `trials` and `gradients` are empty unless it was verified."""

    files: list[str]
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    trainable: int  # values in the parameters that train
    weight_bytes: int
    remarks: dict[str, list[str]]  # by difference from training in MXNet, the nodes that it concerns
    trials: list[Trial]
    gradients: list[GradientTrial]
    missing: Mapping[str, str] = {}  # by node, why it has a function that raises

    @property
    def verified(self) -> bool | None:
        found = [trial.first for trial in self.trials] + [trial.first for trial in self.gradients]
        return not any(found) if found else None

    def to_json(self) -> dict[str, Any]:
        report = with_schema(self._asdict())
        for key, tensors in (("inputs", self.inputs), ("outputs", self.outputs)):
            report[key] = [{"name": name, "shape": each.shape, "dtype": each.dtype} for name, each in tensors.items()]
        report["trials"] = [trial.to_json() for trial in self.trials]
        report["gradients"] = [trial.to_json() for trial in self.gradients]
        return report | {"verified": self.verified}
