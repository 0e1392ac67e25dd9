"""Ready-made networks."""

from mxdc.frontend.mxnet.gluon.model_zoo import model_store as model_store
from mxdc.frontend.mxnet.gluon.model_zoo import vision
from mxdc.frontend.mxnet.layout import rest_of

get_model = vision.get_model
__getattr__ = rest_of(__name__)
