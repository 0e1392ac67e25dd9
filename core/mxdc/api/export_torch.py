"""`export_torch`: a model as PyTorch source, and the proof that it predicts and trains alike."""

from __future__ import annotations

import os
from importlib.util import find_spec

from mxdc.diagnostics import MxdcError
from mxdc.exporters.pytorch.result import TorchExport
from mxdc.formats.files import PathLike
from mxdc.hazards.find.output_faults import warn_if_mxnet_differs
from mxdc.model.model import Model


def export_torch(
    model: Model,
    path: PathLike,
    *,
    verify: bool = False,
    seed: int = 0,
    tolerance: float | None = None,
    force: bool = False,
    flat: bool = False,
    allow_missing: bool = False,
) -> TorchExport:
    """Write the model as an `nn.Module` to `path`, and its weights beside it as a .safetensors file.

    Only `verify` needs torch. It compares the outputs as `export` does, and then every gradient in float64.
    `tolerance` is the relative L2 distance that an output may have; by default it follows from the dtypes.
    Source that was edited, and weights that were trained further, are replaced only with `force`.
    `flat` writes one class with an attribute for each layer, and no blocks or loops. With `allow_missing`, a node that
    cannot be written becomes a function that raises, and the result is never verified.
    """
    for module in ("torch", "safetensors"):
        if verify and find_spec(module) is None:
            message = f"verifying an export to PyTorch needs the package `{module}`"
            raise MxdcError("missing-extra", message, help="pip install torch safetensors, or leave --verify out")
    from mxdc.exporters.pytorch.exporting import export_source

    warn_if_mxnet_differs(model.graph, model.inner.facts)
    return export_source(model.inner, os.fspath(path), verify, seed, tolerance, force, flat, allow_missing)
