"""A residual block whose prediction is [-2, 6]. With oneDNN, MXNet 1.8 and 1.9 print [-6, 6]."""

import mxnet as mx


def convolution(x, name):
    return mx.sym.Convolution(x, kernel=(1, 1), num_filter=1, no_bias=True, name=name)


stem = convolution(mx.sym.var("data"), "stem")
branch = convolution(mx.sym.Activation(stem, act_type="relu", name="relu"), "branch")
block = mx.sym.elemwise_add(stem, branch, name="sum")

module = mx.mod.Module(block, label_names=None)
module.bind([("data", (1, 1, 1, 2))], for_training=False)
module.init_params(mx.init.Constant(2))
print(module.predict(mx.io.NDArrayIter(mx.nd.array([[[[-1, 1]]]]))).asnumpy().ravel())
