"""Training and predicting with symbols, as in MXNet 1.x."""

from mxdc.frontend.mxnet.layout import rest_of
from mxdc.frontend.mxnet.module.base_module import BaseModule
from mxdc.frontend.mxnet.module.bucketing_module import BucketingModule
from mxdc.frontend.mxnet.module.module import Module
from mxdc.frontend.mxnet.module.sequential_module import SequentialModule

__all__ = ["BaseModule", "BucketingModule", "Module", "SequentialModule"]
__getattr__ = rest_of(__name__)
