"""One step of an ordinary MXNet script. The job says whether real MXNet or the stand-in is `mxnet`."""

import json
import sys

from worker import serve

if json.loads(sys.argv[1])["side"] == "mxdc":
    import mxdc

    mxdc.install_mxnet()

import mxnet as mx
from mxnet import autograd, gluon, nd

zoo = gluon.model_zoo.vision


class Recurrent(gluon.HybridBlock):
    def __init__(self, in_a_loop):
        super().__init__()
        self.in_a_loop = in_a_loop
        self.cell = gluon.rnn.LSTMCell(128, input_size=64)
        self.scores = gluon.nn.Dense(10)

    def hybrid_forward(self, F, steps):
        start = [F.zeros((16, 128)) for _ in range(2)]
        if self.in_a_loop:
            end = F.contrib.foreach(self.cell, F.swapaxes(steps, 0, 1), start)[1]
        else:
            end = self.cell.unroll(100, steps, start, merge_outputs=False)[1]
        return self.scores(end[0])


def perceptron():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(128, "relu"), gluon.nn.Dense(64, "relu"), gluon.nn.Dense(10))
    return net


NETWORKS = {
    "mlp": perceptron,
    "resnet20": lambda: zoo.ResNetV1(zoo.BasicBlockV1, [3, 3, 3], [16, 16, 32, 64], classes=10, thumbnail=True),
    "mobilenet0.25": lambda: zoo.mobilenet0_25(classes=10),
    "lstm-unrolled": lambda: Recurrent(False),
    "lstm-foreach": lambda: Recurrent(True),
    "resnet18": zoo.resnet18_v1,
    "mobilenet0.5": zoo.mobilenet0_5,
}


def training_step(net, data):
    trainer = gluon.Trainer(net.collect_params(), "adam")
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    labels = nd.zeros(len(data))

    def step():
        with autograd.record():
            losses = loss(net(data), labels)
        losses.backward()
        trainer.step(len(data))
        losses.asnumpy()
        nd.waitall()

    return step


def serving_step(net, data):
    net(data)
    weights = {name: parameter.data() for name, parameter in net.collect_params().items()}
    module = mx.mod.Module(net(mx.sym.var("data")), label_names=None)
    module.bind([("data", data.shape)], for_training=False)
    module.set_params(weights, weights, allow_extra=True)

    def step():
        module.forward(mx.io.DataBatch([data]), is_train=False)
        module.get_outputs()[0].asnumpy()

    return step


def prepare(job):
    net = NETWORKS[job["network"]]()
    net.initialize(mx.init.Xavier())
    net.hybridize(job["kind"] == "hybridized")
    step = (serving_step if job["kind"] == "module" else training_step)(
        net, nd.random.normal(shape=tuple(job["shape"]))
    )
    for _ in range(3):  # the fourth call is the first that binds nothing
        step()
    return step, dict


if __name__ == "__main__":
    serve(prepare)
