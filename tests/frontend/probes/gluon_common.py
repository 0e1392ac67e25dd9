"""Cases that both Gluon 1 and Gluon 2 run, each on its own kind of array."""

from importlib import import_module

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn, rnn
from probe import digest, fill, values

IS_2 = mx.__version__.startswith("2")


def make(data):
    return getattr(mx, "np" if IS_2 else "nd").array(data)


def array(*shape, seed=0, low=-1.0):
    return make(values(*shape, seed=seed, low=low))


def both_ways(block, *inputs):
    """The parameters' names and shapes; the result and the input's gradient, layer by layer and as a graph."""
    block.initialize()
    block(*inputs)
    found = [{name: p.shape for name, p in fill(block, make)._collect_params_with_prefix().items()}]
    inputs[0].attach_grad()
    for active in (False, True):
        block.hybridize(active)
        with autograd.record():
            result = block(*inputs)
            first = result[0] if isinstance(result, (list, tuple)) else result
            total = (first * make(values(*first.shape, seed=5))).sum()
        total.backward()
        found += [result, inputs[0].grad.copy()][: 2 if active else 1]
    return found


def case_layers():
    layers = {
        "dense": (nn.Dense(3, "softsign", flatten=False), (2, 2, 4)),
        "conv1": (nn.Conv1D(4, 3, 2, 1, groups=2, activation="relu"), (2, 2, 6)),
        "conv3": (nn.Conv3D(2, 2, dilation=(1, 2, 1), use_bias=False), (1, 2, 3, 4, 3)),
        "deconv": (nn.Conv2DTranspose(2, 3, 2, 1, 1), (1, 3, 3, 3)),
        "max1": (nn.MaxPool1D(3, 2, 1), (1, 2, 7)),
        "avg2": (nn.AvgPool2D(3, 2, 1, count_include_pad=False), (1, 2, 5, 5)),
        "global": (nn.GlobalAvgPool1D(), (1, 2, 5)),
        "pad": (nn.ReflectionPad2D(1), (1, 1, 3, 3)),
        "batchnorm": (nn.BatchNorm(axis=-1, center=False), (4, 2, 3)),
        "instance": (nn.InstanceNorm(), (2, 2, 3)),
        "group": (nn.GroupNorm(2), (2, 4, 3)),
        "prelu": (nn.PReLU(in_channels=3), (2, 3)),
        "lambda": (nn.HybridLambda("tanh"), (2, 3)),
        "shuffle": ((nn if IS_2 else gluon.contrib.nn).PixelShuffle2D((2, 3)), (1, 12, 2, 2)),
        **{name: (getattr(nn, name)(), (2, 3)) for name in ("ELU", "GELU", "Swish")},
    }
    return {name: both_ways(layer, array(*shape)) for name, (layer, shape) in layers.items()}


def case_convolutional_cells_and_deformable_layers():
    cells, layers = (rnn, nn) if IS_2 else (gluon.contrib.rnn, import_module("mxnet.gluon.contrib.cnn"))
    found = {}
    for name, cell in {
        "rnn": cells.Conv1DRNNCell((2, 5), 3, 2, 3, activation="relu"),
        "lstm": cells.Conv2DLSTMCell((2, 5, 4), 3, 3, (1, 3), i2h_pad=1, h2h_dilate=(1, 2)),
        "gru": cells.Conv3DGRUCell((2, 5, 4, 3), 2, 2, 1),
    }.items():
        x = array(2, 2, *(5, 4, 3)[: len(cell.state_info()[0]["shape"]) - 2])
        states = [array(*info["shape"], seed=1) for info in cell.state_info(2)]
        found[name] = both_ways(cell, x, states)
    plain = layers.DeformableConvolution(2, 3, padding=1, use_bias=False, activation="tanh")
    return found | {"deformable": both_ways(plain, array(1, 2, 4, 4))}


def case_recurrent_layers():
    lstm = rnn.LSTM(3, 2, bidirectional=True)
    return {
        "rnn": both_ways(rnn.RNN(3, activation="tanh", layout="NTC"), array(2, 4, 2)),
        "gru": both_ways(rnn.GRU(3, 2), array(4, 2, 2), array(2, 2, 3)),
        "lstm": both_ways(lstm, array(4, 2, 2), [array(4, 2, 3), array(4, 2, 3, seed=1)]),
        "begin_state": lstm.begin_state(5)[0].shape,
    }


def case_cells():
    stack = rnn.SequentialRNNCell()
    for cell in (rnn.LSTMCell(2), rnn.RNNCell(2), rnn.ResidualCell(rnn.GRUCell(2))):
        stack.add(cell)
    cells = {
        "rnn": rnn.RNNCell(3, "relu"),
        "stack": stack,
        "both": rnn.BidirectionalCell(rnn.GRUCell(2), rnn.LSTMCell(3)),
    }
    cells["projected"] = (rnn if IS_2 else gluon.contrib.rnn).LSTMPCell(3, 2)
    found = {}
    for name, cell in cells.items():
        if IS_2:
            cell.infer_shape(0, array(2, 2), name == "both")
        cell.initialize()
        cell.unroll(3, array(2, 3, 2))
        fill(cell, make)
        found[name] = cell.unroll(3, array(2, 3, 2), merge_outputs=True, valid_length=make([2, 3]))
        found[name + "_apart"] = len(cell.unroll(3, array(3, 2, 2), layout="TNC", merge_outputs=False)[0])
    return found


def case_losses():
    loss, other, signs = gluon.loss, array(3, 4, seed=1), make(np.sign(values(3, 4, seed=2)))
    positive = array(3, 4, seed=3, low=0.1)
    table = {
        "squared_hinge": (loss.SquaredHingeLoss(0.5), signs),
        "logistic": (loss.LogisticLoss(), signs),
        "weighted_bce": (loss.SigmoidBCELoss(), positive, array(3, 1), positive[:1]),
        "kl": (loss.KLDivLoss(), positive),
        "huber": (loss.HuberLoss(0.4, 2.0), other),
        "l2_axis": (loss.L2Loss(batch_axis=1), other),
        "triplet": (loss.TripletLoss(), other, positive),
        "poisson": (loss.PoissonNLLLoss(), positive),
        "cosine": (loss.CosineEmbeddingLoss(margin=-0.5), other, make([1, -1, 1])),
    }
    found = {name: both_ways(block, array(3, 4), *rest) for name, (block, *rest) in table.items()}
    return {**found, "ctc": both_ways(loss.CTCLoss(), array(2, 5, 4), make([[0, 1], [2, -1]]))}


def case_optimizers():
    names = "sgd nag signum adam adamax nadam lamb adagrad adadelta rmsprop ftrl ftml dcasgd"
    choices = [(name, {}) for name in names.split()]
    choices += [("nag", {"momentum": 0.5}), ("rmsprop", {"centered": True}), ("signum", {"momentum": 0})]
    choices += [("adamw", {})] * IS_2
    found = {}
    for number, (name, settings) in enumerate(choices):
        for variant, more in enumerate([{}, {"learning_rate": 0.1, "wd": 0.2, "clip_gradient": 0.3}]):
            weight = gluon.Parameter("weight", shape=(4,))
            weight.initialize()
            weight.set_data(array(4))
            trainer = gluon.Trainer([weight], name, {**settings, **more})
            for step in range(3):
                with autograd.record():
                    total = (weight.data() * array(4, seed=step + 1)).sum()
                total.backward()
                trainer.step(2)
            found[f"{name}{number}_{variant}"] = (weight.data() - array(4)).asnumpy()
    return found


def case_gradient_of_a_result():
    x = array(3)
    x.attach_grad()
    with autograd.record():
        y = x * 2
        y.attach_grad()
        z = y * x
    z.backward()
    return {"x": x.grad, "y": y.grad}


def case_schedules():
    schedules = mx.lr_scheduler
    table = {
        "factor": schedules.FactorScheduler(2, 0.5, 0.2, base_lr=1),
        "multi": schedules.MultiFactorScheduler([2, 5], 0.1, base_lr=1, warmup_steps=2),
        "poly": schedules.PolyScheduler(6, 1, pwr=3, final_lr=0.1),
        "cosine": schedules.CosineScheduler(6, 1, warmup_steps=2, warmup_begin_lr=0.5),
    }
    return {name: [float(schedule(step)) for step in range(9)] for name, schedule in table.items()}


def case_metrics():
    metric = gluon.metric if IS_2 else mx.metric
    classifying = [
        metric.Accuracy(),
        metric.F1(),
        metric.MCC(),
        metric.CrossEntropy(),
        metric.Perplexity(ignore_label=None),
    ]
    classifying += [metric.TopKAccuracy(top_k=2), metric.create(lambda label, pred: float(pred.sum()))]
    fitting = [metric.MAE(), metric.MSE(), metric.RMSE(), metric.PearsonCorrelation(), metric.Loss()]
    for size in (5, 8):
        chances = values(size, 2, seed=size, low=0.0)
        for each in classifying:
            each.update([make(np.arange(size) % 2)], [make(chances / chances.sum(1, keepdims=True))])
        for each in fitting:
            each.update([array(size)], [array(size, seed=size)])
    return {each.name: float(each.get()[1]) for each in classifying + fitting}


def case_data():
    data = gluon.data
    pairs = data.ArrayDataset(array(5, 2), make(np.arange(5)))
    rolling = data.DataLoader(data.SimpleDataset(list(range(5))), 2, last_batch="rollover")
    steps = data.vision.transforms
    prepare = steps.Compose([steps.CenterCrop(2), steps.ToTensor(), steps.Normalize(0.5, 0.25)])
    grads = [array(2), array(3)]
    return {
        "batches": list(data.DataLoader(pairs.transform_first(lambda x: x * 2), 2, last_batch="discard")),
        "rolled": [list(rolling), list(rolling)],
        "filtered": len(pairs.filter(lambda item: item[1] > 1).take(2)),
        "picture": prepare(make(np.arange(48).reshape(4, 4, 3)).astype("uint8")),
        "split": gluon.utils.split_data(array(4, 2), 2),
        "clipped": [float(gluon.utils.clip_global_norm(grads, 0.5)), grads],
    }


def case_initializers():
    found = {}
    for name, init in {"bilinear": mx.init.Bilinear(), "constant": mx.init.Constant(2), "named": "ones"}.items():
        weight = gluon.Parameter("weight", shape=(1, 1, 4, 4), init=init)
        weight.initialize()
        found[name] = weight.data()
    for name, init in {"xavier": mx.init.Xavier(), "msra": mx.init.MSRAPrelu(), "default": None}.items():
        weight = gluon.Parameter("weight", shape=(100, 200, 3), init=init)
        weight.initialize()
        found[name] = int(np.log(weight.data().asnumpy().std()) * 4)
    return found


def case_zoo():
    found = {}
    for name in ("resnet50_v1", "resnet18_v2", "resnet50_v2", "vgg11_bn", "alexnet", "squeezenet1.1", "densenet121"):
        with mx.name.NameManager():
            net = gluon.model_zoo.vision.get_model(name)
        shapes = [f"{key}{p.shape[0]}{p.shape[2:]}" for key, p in net._collect_params_with_prefix().items()]
        found[name] = [digest(net.collect_params().keys()), digest(shapes)]
    for name in ("mobilenet0.25", "mobilenetv2_0.25"):
        with mx.name.NameManager():
            net = gluon.model_zoo.vision.get_model(name, classes=4)
        net.initialize()
        net(array(1, 3, 32, 32))
        found[name] = [digest(net.collect_params().keys()), fill(net, make)(array(1, 3, 32, 32))]
    return found
