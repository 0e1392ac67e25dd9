"""`from mxdc import mxnet as mx` imports the stand-in: this module replaces itself with it."""

import sys
from importlib import import_module

from mxdc.frontend.tracing.importing import STAND_IN, Alias, add_numpy_aliases

add_numpy_aliases()

sys.meta_path.insert(0, Alias(__name__))
sys.modules[__name__] = import_module(STAND_IN)
