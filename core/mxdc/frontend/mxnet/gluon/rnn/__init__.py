"""Recurrent layers and cells."""

from mxdc.frontend.mxnet.gluon.rnn.cells import *  # noqa: F403
from mxdc.frontend.mxnet.gluon.rnn.convolutional import *  # noqa: F403
from mxdc.frontend.mxnet.gluon.rnn.layers import *  # noqa: F403
from mxdc.frontend.mxnet.layout import rest_of

__getattr__ = rest_of(__name__)
