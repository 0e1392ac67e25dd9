"""Five nodes on which MXNet 1.9.1 returns a wrong gradient under static allocation.

The addition hands one gradient entry to both of its inputs. `b` is frozen, so MXNet marks that entry as unwanted
and never writes it, although the gradient of `x` is computed from it. Under mxdc both lines say "right".
"""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon


class Wave(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="")
        self.b = self.params.get("b", shape=(4,), init=mx.init.Constant(0.5), grad_req="null")

    def hybrid_forward(self, F, x, b):
        return F.square(F.sin(x) + b)


point = np.array([0.1, 0.4, 0.7, 1.0])
expected = 2 * (np.sin(point) + 0.5) * np.cos(point)

net = Wave()
net.initialize()
for static_alloc in (False, True):
    net.hybridize(static_alloc=static_alloc, inline_limit=0)
    x = mx.nd.array(point)
    x.attach_grad()
    with autograd.record():
        y = net(x)
    y.backward()
    gradient = x.grad.asnumpy()
    print(f"static_alloc={static_alloc}: {gradient} is {'right' if np.allclose(gradient, expected) else 'WRONG'}")
