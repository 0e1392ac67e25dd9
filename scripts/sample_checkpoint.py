"""Trains the checkpoint samples/strokes. Run it in samples/, with `mxdc trace` or with real MXNet."""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn

SIZE = 16


def strokes(count, rng):
    """Noisy pictures of a horizontal, a vertical or a diagonal stroke, with pixels from 0 to 255."""
    labels = rng.randint(0, 3, count)
    pictures = rng.uniform(0, 60, (count, 1, SIZE, SIZE))
    along = np.arange(SIZE)
    for picture, label, at in zip(pictures, labels, rng.randint(3, SIZE - 3, count), strict=True):
        picture[0][[(at, along), (along, at), (along, (along + at - SIZE // 2) % SIZE)][label]] = 255
    return mx.nd.array(pictures), mx.nd.array(labels)


class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__(prefix="")
        self.body = nn.HybridSequential(prefix="")
        for index, channels in enumerate((8, 16)):
            self.body.add(
                nn.Conv2D(channels, 3, padding=1, use_bias=False, prefix=f"conv{index}_"),
                nn.BatchNorm(prefix=f"norm{index}_"),
                nn.Activation("relu", prefix=f"relu{index}_"),
                nn.MaxPool2D(prefix=f"pool{index}_"),
            )
        self.body.add(nn.Dropout(0.2, prefix="drop_"), nn.Dense(3, prefix="dense_"))

    def hybrid_forward(self, F, pixels):
        return F.softmax(self.body(F._internal._mul_scalar(pixels, scalar=1 / 255, name="scale")), name="softmax")


mx.random.seed(0)
rng = np.random.RandomState(0)
net = Net()
net.initialize(mx.init.Xavier())
net.hybridize()
trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.003})
for _ in range(80):
    pictures, labels = strokes(32, rng)
    with autograd.record():
        loss = -mx.nd.pick(net(pictures), labels).log()
    loss.backward()
    trainer.step(32)
net.export("strokes")
