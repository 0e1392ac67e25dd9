"""`mx.contrib`: the older place of the contributed operators."""

from __future__ import annotations

from mxdc.frontend.engine.errors import lacks_the_rest
from mxdc.frontend.mxnet import operators as _operators

__path__: list[str] = []
nd = ndarray = _operators.nd.contrib
sym = symbol = _operators.sym.contrib
__getattr__ = lacks_the_rest(__name__)
