"""Recurrent layers and cells."""

from mxdc.frontend.engine.errors import lacks_the_rest
from mxdc.frontend.mxnet.gluon.rnn.cells import *  # noqa: F403
from mxdc.frontend.mxnet.gluon.rnn.convolutional import *  # noqa: F403
from mxdc.frontend.mxnet.gluon.rnn.layers import *  # noqa: F403

__getattr__ = lacks_the_rest(__name__)
