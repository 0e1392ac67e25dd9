"""Images: reading and changing one, augmenters, and an iterator over many."""

from mxdc.frontend.mxnet import io as io  # a name that MXNet's module has
from mxdc.frontend.mxnet.image.augmenters import *  # noqa: F403
from mxdc.frontend.mxnet.image.pictures import *  # noqa: F403
from mxdc.frontend.mxnet.image.pictures import _get_interp_method as _get_interp_method
from mxdc.frontend.mxnet.layout import names_of, rest_of

__getattr__ = rest_of(__name__)
__dir__ = names_of(__name__)
