"""Runs the `case_*` functions of a probe script, under real MXNet or the stand-in, and saves what they return.

To record the expected results: `python NAME.py NAME.json`, with the MXNet release that the script names.
"""

import json
import struct
import sys
import warnings
import zlib

import mxnet as mx
import numpy as np


def values(*shape, seed=0, low=-1.0):
    return np.random.RandomState(seed).uniform(low, 1.0, shape).astype("float32")


def fill(block, make=mx.nd.array):
    """Weights that depend only on each parameter's place in the block."""
    for name, parameter in block._collect_params_with_prefix().items():
        low = 0.5 if name.endswith(("var", "gamma")) else -1.0
        scale = 1.0 / np.sqrt(np.prod(parameter.shape[1:]))
        parameter.set_data(make(values(*parameter.shape, seed=zlib.crc32(name.encode()), low=low) * scale))
    return block


def png(pixels):
    """Written out by hand, since MXNet's environment has no encoder."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIB4B", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(rows) + chunk(b"IEND")


def raised(function, *args, **keywords):
    try:
        function(*args, **keywords)
        mx.nd.waitall()
    except Exception as error:
        return "MXNetError" if isinstance(error, mx.MXNetError) else type(error).__name__
    return None


def digest(names):
    return zlib.crc32(" ".join(names).encode())


def plain(value):
    if isinstance(value, mx.nd.NDArray):
        kind = f"{value.stype} {np.dtype(value.dtype).name} {tuple(value.shape)}"
        flat = value.asnumpy().ravel()
        return [kind, *plain(flat[:: max(flat.size // 8, 1)])]
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple, np.ndarray)):  # this file also runs on Python 3.9
        return [plain(each) for each in value]
    if isinstance(value, (float, np.floating)):
        return float(f"{value:.6g}")
    return value.item() if isinstance(value, np.generic) else value


def main(namespace):
    warnings.simplefilter("ignore")
    lines = []
    for name, function in list(namespace.items()):
        if name.startswith("case_"):
            try:
                result = function()
            except Exception as error:
                result = {"crashed": f"{type(error).__name__}: {error}"}
                if "--raise" in sys.argv:
                    sys.excepthook(*sys.exc_info())
            lines += [f"{json.dumps(f'{name[5:]}/{key}')}: {json.dumps(each)}" for key, each in plain(result).items()]
    with open(sys.argv[1], "w") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
