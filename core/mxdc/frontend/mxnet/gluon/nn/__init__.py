"""Gluon's layers."""

from mxdc.frontend.mxnet.gluon import Block, HybridBlock, SymbolBlock  # noqa: F401
from mxdc.frontend.mxnet.gluon.nn.basic import *  # noqa: F403
from mxdc.frontend.mxnet.gluon.nn.deformable import *  # noqa: F403
from mxdc.frontend.mxnet.gluon.nn.normalization import *  # noqa: F403
from mxdc.frontend.mxnet.gluon.nn.spatial import *  # noqa: F403
from mxdc.frontend.mxnet.layout import rest_of

__getattr__ = rest_of(__name__)
