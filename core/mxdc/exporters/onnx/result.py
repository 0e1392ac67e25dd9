"""What an export wrote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from mxdc.compare.trials import Trial
from mxdc.json_reports import with_schema
from mxdc.model.tensors import TensorInfo


class Export(NamedTuple):
    """What was written. `trials` is empty unless it was verified."""

    files: list[str]
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]
    opset: int
    operators: dict[str, int]  # ONNX's, with their counts
    weight_bytes: int
    trials: list[Trial]

    @property
    def verified(self) -> bool | None:
        return all(trial.first is None for trial in self.trials) if self.trials else None

    def to_json(self) -> dict[str, Any]:
        def listed(tensors: Mapping[str, TensorInfo]) -> list[dict[str, Any]]:
            return [{"name": name, "shape": each.shape, "dtype": each.dtype} for name, each in tensors.items()]

        changed = {"inputs": listed(self.inputs), "outputs": listed(self.outputs), "verified": self.verified}
        return with_schema(self._asdict()) | changed | {"trials": [trial.to_json() for trial in self.trials]}
