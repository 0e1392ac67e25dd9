"""`from mxdc import mxnet as mx` imports the stand-in: this module replaces itself with it."""

import sys
from importlib import import_module

import numpy as np

from mxdc.frontend.tracing.importing import STAND_IN, Alias
from mxdc.frontend.tracing.old_names import restore_numpy

restore_numpy(np)

sys.meta_path.insert(0, Alias(__name__))
sys.modules[__name__] = import_module(STAND_IN)
