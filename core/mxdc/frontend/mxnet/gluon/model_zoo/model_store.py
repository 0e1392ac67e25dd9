"""The folder of pretrained weights. Files are found there, and never fetched."""

from __future__ import annotations

import glob
import os

from mxdc.frontend.engine.errors import MXNetError
from mxdc.frontend.mxnet import base
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.private import NAMES

_HASHES: dict[str, str] = NAMES["mxnet.gluon.model_zoo.model_store"]["_model_sha1"]


def short_hash(name: str) -> str:
    if name not in _HASHES:
        raise ValueError(f"Pretrained model for {name} is not available.")
    return _HASHES[name][:8]


def get_model_file(name: str, root: str | None = None) -> str:
    """`NAME-HASH.params` or `NAME.params`. Any hash will do, unless a library has said which it means."""
    folder = os.path.expanduser(root or os.path.join(base.data_dir(), "models"))
    stem = glob.escape(os.path.join(folder, name))
    wanted = short_hash(name) if name in _HASHES else "*"
    found = sorted(glob.glob(f"{stem}-{wanted}.params") + glob.glob(f"{stem}.params"))
    if not found:
        file = f"{name}-{wanted.replace('*', 'HASH')}.params"
        raise MXNetError(
            f"mxdc downloads nothing, and `{folder}` has no pretrained weights for {name}",
            help=f"put `{name}.params` or MXNet's `{file}` there, or pass pretrained=False",
        )
    return found[-1]


__getattr__ = rest_of(__name__)
