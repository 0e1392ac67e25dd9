"""Recurrent networks in 1.x's symbol API."""

from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.rnn.base import *  # noqa: F403
from mxdc.frontend.mxnet.rnn.cells import *  # noqa: F403
from mxdc.frontend.mxnet.rnn.checkpoints import *  # noqa: F403
from mxdc.frontend.mxnet.rnn.combined import *  # noqa: F403
from mxdc.frontend.mxnet.rnn.sentences import *  # noqa: F403

__getattr__ = rest_of(__name__)
