"""MXNet 1.9.1: modules on several devices, chains and buckets of them, and the internals that projects use."""

import logging

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd, sym
from mxnet.executor_manager import _split_input_slice
from mxnet.module.base_module import BaseModule
from probe import main, raised, values

X = values(7, 3)
Y = np.arange(7) % 2


def normalized(name="a"):
    return sym.BatchNorm(sym.FullyConnected(sym.var("data"), num_hidden=2, name=name), fix_gamma=False, name="bn")


def classifier(scores):
    return sym.SoftmaxOutput(sym.FullyConnected(scores, num_hidden=2, name="b"), name="softmax", normalization="batch")


def devices(count):
    return [mx.cpu(index) for index in range(count)]


def ready(module, kvstore="local", **options):
    module.bind([("data", (7, 3))], [("softmax_label", (7,))], **options)
    module.init_params()
    args, states = module.get_params()
    module.set_params({name: nd.array(values(*args[name].shape, seed=len(name))) for name in args}, states)
    module.init_optimizer(kvstore, optimizer_params={"learning_rate": 0.5, "momentum": 0.9, "wd": 0.1})
    return module


def batch(rows=7):
    return mx.io.DataBatch([nd.array(X[:rows])], [nd.array(Y[:rows])])


def trained(module, batches):
    for each in batches:
        module.forward_backward(each)
        module.update()
    nd.waitall()  # MXNet's engine does not know that a backward pass writes the statistics
    return [{name: array.copy() for name, array in arrays.items()} for arrays in module.get_params()]


def case_each_device_gets_a_slice():
    found = {}
    for key, (kvstore, loads) in enumerate([("local", [1, 1]), ("device", [1, 2, 1]), (None, [1, 1])]):
        module = mx.mod.Module(classifier(normalized()), context=devices(len(loads)), work_load_list=loads)
        ready(module, kvstore, inputs_need_grad=True)
        found[key] = trained(module, [batch(), batch()])
        score = mx.metric.CrossEntropy()
        module.update_metric(score, batch().label)
        parts = module.get_outputs(merge_multi_context=False)[0]
        found[f"{key} results"] = [module.get_outputs(), module.get_input_grads(), parts, score.get()[1]]
    return found


def case_batches_of_other_forms():
    module = ready(mx.mod.Module(classifier(normalized()), context=devices(2)))
    wider = mx.io.DataBatch([nd.ones((7, 4))], [nd.array(Y)])
    return {
        "smaller": trained(module, [batch(), batch(6)]),
        "shapes": [module.data_shapes, module.output_shapes],
        "one for each device": trained(module, [[batch(3), batch(3)]]),
        "too wide for the weights": raised(module.forward, wider) is not None,
    }


def case_slices():
    sizes = [(7, [1, 1]), (5, [1, 1]), (10, [1, 1, 1]), (11, [1, 1, 1]), (9, [3, 1])]
    found = {str(size): [[part.start, part.stop] for part in _split_input_slice(*size)] for size in sizes}
    return found | {"empty": raised(_split_input_slice, 1, [1, 1])}


def case_gradients_can_be_clipped():
    module = ready(mx.mod.Module(classifier(normalized()), context=devices(2), fixed_param_names=["a_bias"]))
    module.forward_backward(batch())
    group = module._exec_group
    for copies in group.grad_arrays:
        for grad in copies:
            if grad is not None:
                grad[:] = grad.clip(-0.05, 0.05)
    module.update()
    return {"weights": module.get_params()[0], "names": [group.param_names, module._fixed_param_names]}


def case_statistics_move_only_where_a_gradient_passes():
    class Net(gluon.HybridBlock):
        def __init__(self, blocked):
            super().__init__()
            self.blocked = blocked
            self.a, self.bn, self.b = gluon.nn.Dense(2), gluon.nn.BatchNorm(), gluon.nn.Dense(2)

        def hybrid_forward(self, F, x):
            return self.b(self.bn(F.BlockGrad(self.a(x)) if self.blocked else self.a(x)))

    found = {}
    for fixed in (["a_weight", "a_bias", "bn_gamma", "bn_beta"], ["bn_gamma", "bn_beta"]):
        module = ready(mx.mod.Module(classifier(normalized()), fixed_param_names=fixed))
        found[len(fixed)] = trained(module, [batch()])[1]
    for active in (False, True):
        for blocked in (False, True):
            net = Net(blocked)
            net.initialize(mx.init.One())
            net.bn.collect_params().setattr("grad_req", "null")
            net.hybridize(active)
            with autograd.record():
                output = net(nd.array(X))
            output.backward()
            found[f"{active} {blocked}"] = net.bn.running_mean.data()
    return found


def case_a_chain_of_modules():
    chain = mx.mod.SequentialModule()
    chain.add(mx.mod.Module(normalized(), label_names=None, context=devices(2)))
    chain.add(mx.mod.Module(classifier(sym.var("data"))), take_labels=True, auto_wiring=True)
    weights = trained(ready(chain), [batch(), batch()])
    return {"weights": weights, "score": chain.score(mx.io.NDArrayIter(X, Y, 7), "ce")}


def case_buckets():
    def generate(key):
        return classifier(normalized() * key), ["data"], ["softmax_label"]

    module = ready(mx.mod.BucketingModule(generate, 3, context=devices(2)))
    shapes = {"provide_data": [("data", (7, 3))], "provide_label": [("softmax_label", (7,))]}
    batches = [mx.io.DataBatch(batch().data, batch().label, bucket_key=key, **shapes) for key in (1, 3, 2, 1)]
    return {"weights": trained(module, batches), "updates": module._curr_module._optimizer.num_update}


def case_fit_logs_each_metric_of_a_list():
    class Counted(mx.metric.EvalMetric):
        def reset(self):
            self.num_inst, self.sum_metric = 0, 0.0

        def update(self, labels, preds):
            self.num_inst += 1
            self.sum_metric += len(labels[0])

    class Log:
        lines = []

        def info(self, text, *args):
            self.lines += [[text, *args]] if "Time" not in text else []

    module = mx.mod.Module(classifier(normalized()), context=devices(2), logger=Log())
    module.fit(
        mx.io.NDArrayIter(X, Y, 4),
        mx.io.NDArrayIter(X, Y, 4),
        ["ce", Counted("rows")],
        batch_end_callback=[mx.callback.Speedometer(4, 1), lambda _: nd.waitall()],
        optimizer_params={"learning_rate": 1.0},
        initializer=mx.init.Constant(0.5),
        num_epoch=2,
    )
    return {"lines": Log.lines, "statistics": module.get_params()[1]}


def case_a_base_module_of_ones_own():
    class Doubling(BaseModule):
        def forward(self, data_batch, is_train=None):
            self.outputs = [data_batch.data[0] * 2]

        def get_outputs(self, merge_multi_context=True):
            return self.outputs

    module = Doubling(logger=logging)
    unbound = [module.binded, module.symbol, raised(module.update), isinstance(module, mx.mod.Module)]
    module.binded = module.params_initialized = True
    return {"unbound": unbound, "predicted": module.predict(mx.io.NDArrayIter(X, Y, 4))}


def case_a_forward_around_hybrid_forward_runs_at_every_call():
    calls = []

    class Annealed(gluon.HybridBlock):
        def forward(self, x):
            calls.append("forward")
            return super().forward(x + 1) * len(calls)

        def hybrid_forward(self, F, x):
            calls.append(type(x).__name__)
            return F.square(x)

    net = Annealed()
    net.hybridize()
    return {"results": [net(nd.ones(1)) for _ in range(3)], "calls": calls}


def case_a_numpy_operator():
    class Cube(mx.operator.NumpyOp):
        def forward(self, in_data, out_data):
            out_data[0][:] = in_data[0] ** 3

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = 3 * in_data[0] ** 2 * out_grad[0]

    module = ready(mx.mod.Module(classifier(Cube()(data=normalized(), name="cube"))))
    return {"weights": trained(module, [batch()])[0]}


def case_batches_from_a_gluon_loader():
    batches = mx.contrib.io.DataLoaderIter(gluon.data.DataLoader(gluon.data.ArrayDataset(X, Y), 4))
    return {"batches": [[each.pad, each.data[0].shape, each.label[0][: 4 - each.pad]] for each in batches]}


def case_optimizer_states():
    first, second = (mx.optimizer.get_updater(mx.optimizer.RMSProp(learning_rate=rate)) for rate in (0.1, 0.5))
    weight = nd.ones(2)
    first(0, nd.array([1, 2]), weight)
    second.set_states(first.get_states(dump_optimizer=True))
    second(0, nd.array([3, 1]), weight)
    return {"weight": weight, "state": [type(second.states[0]).__name__, *second.states[0]]}


if __name__ == "__main__":
    main(globals())
