"""Input shapes from SageMaker's `*-shapes.json` and from a model server's `signature.json`."""

from __future__ import annotations

from mxdc import limits
from mxdc.diagnostics import MxdcError, warn
from mxdc.formats.files import Bytes
from mxdc.formats.json_text import parse_json
from mxdc.ir.shapes import Shape


def read_signature(data: Bytes, name: str) -> dict[str, Shape]:
    """These files are only a convenience, so one that cannot be read is a warning."""
    try:
        document = parse_json(data, name)
        shapes = {}
        items = document["inputs"] if isinstance(document, dict) else document
        for item in items:
            sizes = item["data_shape" if "data_shape" in item else "shape"]
            if len(sizes) > limits.RANK or not all(type(size) is int and -1 <= size < 1 << 62 for size in sizes):
                raise ValueError(sizes)
            # Servers write 0 for the batch size, which they choose; a request has one sample.
            shapes[str(item["data_name" if "data_name" in item else "name"])] = tuple(max(size, 1) for size in sizes)
    except (KeyError, MxdcError, TypeError, ValueError):
        warn("bad-signature", f"`{name}` is not a list of input names and shapes, and is not used")
        return {}
    return shapes
