"""A function with its first two derivatives as one graph. `hybridize` for functions is mxdc's own addition."""

import mxnet as mx
from mxnet import autograd, np


@mx.hybridize
def damped_wave(x):
    y = np.exp(-x) * np.sin(x)
    (slope,) = autograd.grad(y, [x])
    (curvature,) = autograd.grad(slope, [x])
    return y, slope, curvature


x = np.linspace(0, 3, 5)
y, slope, curvature = damped_wave(x)
print("curvature:", curvature)
print("by hand:  ", -2 * np.exp(-x) * np.cos(x))
