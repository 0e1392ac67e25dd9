"""Ready-made networks."""

from mxdc.frontend.engine.errors import lacks_the_rest
from mxdc.frontend.mxnet.gluon.model_zoo import vision

get_model = vision.get_model
__getattr__ = lacks_the_rest(__name__)
