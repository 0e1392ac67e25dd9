"""Recurrent networks in 1.x's symbol API."""

from mxdc.frontend.engine.errors import lacks_the_rest
from mxdc.frontend.mxnet.rnn.cells import *  # noqa: F403
from mxdc.frontend.mxnet.rnn.checkpoints import *  # noqa: F403
from mxdc.frontend.mxnet.rnn.sentences import *  # noqa: F403

__getattr__ = lacks_the_rest(__name__)
