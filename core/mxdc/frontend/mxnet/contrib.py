"""`mx.contrib`: the older place of the contributed operators."""

from __future__ import annotations

from mxdc.frontend.arrays.namespaces import Namespace
from mxdc.frontend.mxnet import operators as _operators
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.private import NAMES

__path__: list[str] = []

# Libraries import this whether or not they use it. Whatever would turn mixed precision on is missing, and says so.
amp = Namespace("mxnet.contrib.amp", **NAMES["mxnet.contrib.amp"])
vars(amp).update(amp=amp)
nd = ndarray = _operators.nd.contrib
sym = symbol = _operators.sym.contrib
__getattr__ = rest_of(__name__)
