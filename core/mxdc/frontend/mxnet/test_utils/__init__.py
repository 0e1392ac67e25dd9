"""Helpers that MXNet's tests and tutorials use. As in MXNet, `import *` also brings the modules that they rely on."""

import json as json
import logging as logging
import numbers as numbers
import os as os
import sys as sys
import time as time
import traceback as traceback
from collections import OrderedDict as OrderedDict
from contextlib import contextmanager as contextmanager

import numpy as np  # noqa: F401
import numpy.random as rnd  # noqa: F401
import numpy.testing as npt  # noqa: F401

from mxdc.frontend import mxnet as mx  # noqa: F401
from mxdc.frontend.arrays.array_functions import array as array
from mxdc.frontend.arrays.symbol import Symbol as Symbol
from mxdc.frontend.engine.device import Context as Context
from mxdc.frontend.engine.device import current_context as current_context
from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.runtime import Features as Features
from mxdc.frontend.mxnet.test_utils.comparing import *  # noqa: F403
from mxdc.frontend.mxnet.test_utils.consistency import *  # noqa: F403
from mxdc.frontend.mxnet.test_utils.inputs import *  # noqa: F403
from mxdc.frontend.mxnet.test_utils.setting import *  # noqa: F403
from mxdc.frontend.mxnet.test_utils.symbols import *  # noqa: F403
from mxdc.frontend.mxnet.util import use_np as use_np

__getattr__ = rest_of(__name__)
