"""MXNet 1.9.1: symbols, executors, modules and iterators."""

import json

import mxnet as mx
import numpy as np
from mxnet import nd, sym
from probe import main, raised, values


def array(*shape, seed=0):
    return nd.array(values(*shape, seed=seed))


def nodes(symbol):
    return " ".join(f"{node['name']}:{node['op']}" for node in json.loads(symbol.tojson())["nodes"])


def classifier():
    x = sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc1")
    x = sym.Activation(sym.BatchNorm(x, fix_gamma=False, name="bn"), act_type="tanh")
    return sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=3, name="fc2"), name="softmax")


def case_names():
    a, b = sym.var("a"), sym.var("b")
    with mx.name.NameManager():
        mixed = sym.Group(
            [a + b, 2 - a, a * 2, a / b, 1 / a, a**2, -a, a > b, a <= 1, sym.maximum(a, b), sym.minimum(a, 0)]
        )
        layers = sym.concat(a.reshape((0, -1)), sym.flatten(b), sym.Concat(a, b), a.sum(axis=1), sym.zeros((2, 2)))
        parts = sym.split(sym.Embedding(a, input_dim=3, output_dim=4), num_outputs=2)
        recurrent = sym.RNN(a, state_size=2, num_layers=1, mode="lstm", state_outputs=True)
        with mx.name.Prefix("net_"):
            prefixed = sym.LeakyReLU(sym.Convolution(a, kernel=(1, 1), num_filter=1), act_type="prelu", name="act")
        contrib = sym.contrib.BilinearResize2D(sym.linalg.gemm2(a, b), height=2, width=2)
        drawn = sym.random.normal(shape=(2,)) + sym.arange(2)
    return {
        "mixed": nodes(mixed),
        "layers": nodes(layers),
        "outputs": [parts.list_outputs(), recurrent.list_outputs(), recurrent.list_arguments(), parts[1].name],
        "prefixed": prefixed.list_arguments(),
        "contrib": nodes(contrib),
        "drawn": nodes(drawn),
        "children": [prefixed.get_children().list_outputs(), a.get_children(), len(parts), repr(a), mixed.name],
        "errors": [
            raised(bool, a),
            raised(getattr, a, "shape"),
            raised(parts.__getitem__, "nothing"),
            raised(sym.relu, parts),
        ],
    }


def case_attributes():
    with mx.AttrScope(ctx_group="first", __mood__="calm"):
        data = sym.var("data", shape=(2, 5), lr_mult=2, init=mx.init.One(), attr={"colour": "red"})
        fc = sym.FullyConnected(data, num_hidden=3, name="fc", attr={"__size__": "big"}, wd_mult=0.5)
    return {
        "variable": sorted(data.list_attr().items()),
        "node": [fc.attr(key) for key in ("num_hidden", "ctx_group", "__size__", "wd_mult", "missing")],
        "list": sym.reshape(data, shape=[1, 2]).attr("shape"),
        "untyped": (sym.var("a") + 1).infer_type(),
        "stranger": raised(fc.infer_shape, nothing=(1,)),
        "weight": fc.attr_dict()["fc_weight"]["__mood__"],
        "partial": classifier().infer_shape_partial(),
        "unknown": classifier().infer_shape(),
    }


def case_binding():
    a, b = sym.var("a"), sym.var("b")
    grads = {"a": nd.ones(3)}
    executor = sym.Group([a * b, a + 1]).bind(mx.cpu(), [array(3), array(3, seed=1)], grads, "add")
    outputs = executor.forward(is_train=True)
    first = outputs[0].copy()
    executor.backward([nd.ones(3), nd.ones(3)])
    executor.forward(a=nd.ones(3))
    net = classifier().simple_bind(mx.cpu(), data=(4, 2), grad_req={"fc1_weight": "write", "fc2_bias": "write"})
    for seed, name in enumerate(["data", "fc1_weight", "fc2_weight", "bn_gamma"]):
        net.arg_dict[name][:] = values(*net.arg_dict[name].shape, seed=seed)
    net.forward(is_train=True)
    net.backward()
    smaller = net.reshape(data=(2, 2), softmax_label=(2,))
    return {
        "first": first,
        "overwritten": outputs[0],
        "grad": grads["a"],
        "evaluated": (a * 2).eval(a=array(2)),
        "net": [net.grad_dict["fc1_weight"], net.grad_dict["data"], net.aux_arrays, list(net.output_dict)],
        "reshaped": [smaller.forward()[0].shape, smaller.arg_dict["fc1_weight"]],
        "errors": [raised((a + b).bind, mx.cpu(), {"a": array(3)}), raised((a + b).eval, a=array(3), b=array(1))],
    }


def case_control_flow():
    xs, s, w = sym.var("xs"), sym.var("s"), sym.var("w")
    doubled = w * 2
    scanned, last = sym.contrib.foreach(lambda x, h: (x * doubled + h, h + x), xs, s)
    passed, _ = sym.contrib.foreach(lambda x, _: (x, []), xs, [])
    steps, final = sym.contrib.while_loop(
        lambda i, h: i < 3, lambda i, h: (h, [i + 1, h * w]), [sym.zeros(1), s], max_iterations=3
    )
    chosen = sym.contrib.cond(sym.sum(s) > 9, lambda: s + 1, lambda: s * w)
    whole = sym.load_json(sym.Group([scanned, last, passed, steps, final[1], chosen]).tojson())
    args = {"xs": array(3, 2), "s": array(2, seed=1), "w": array(2, seed=2)}
    executor = whole.bind(mx.cpu(), args, {name: value.zeros_like() for name, value in args.items()})
    outputs = executor.forward(is_train=True)
    executor.backward([output.ones_like() for output in outputs])
    return {"outputs": outputs, "grads": [executor.grad_dict[name] for name in args]}


def case_iterators():
    found = {}
    for handling in ("pad", "discard", "roll_over"):
        batches = mx.io.NDArrayIter(np.arange(5), np.arange(5), 2, last_batch_handle=handling)
        for epoch in range(2):
            found[f"{handling}{epoch}"] = [[batch.data[0].asnumpy(), batch.pad] for batch in batches]
            batches.reset()
    with open("rows.libsvm", "w") as file:
        file.write("1 0:0.5 2:1.5\n-2 1:3\n")
    batch = next(mx.io.LibSVMIter(data_libsvm="rows.libsvm", data_shape=(3,), batch_size=2))
    found["libsvm"] = [batch.data[0].copy(), batch.label[0].copy()]
    np.random.seed(1)
    shuffled = mx.io.NDArrayIter({"b": np.arange(6), "a": np.ones((6, 2))}, batch_size=3, shuffle=True)
    return {**found, "described": [tuple(each) for each in shuffled.provide_data], "shuffled": next(shuffled).data}


def case_module():
    x, y = values(8, 2), np.arange(8) % 3
    batches = mx.io.NDArrayIter(x, y, 4)
    module = mx.mod.Module(classifier(), fixed_param_names=["fc1_bias", "fc2_bias"])
    module.bind(batches.provide_data, batches.provide_label, inputs_need_grad=True)
    module.init_params(mx.init.Load({"fc1_weight": array(4, 2), "fc2_weight": array(3, 4)}, mx.init.One()))
    module.init_optimizer(optimizer="adam", optimizer_params={"learning_rate": 0.1, "wd": 0.1})
    metric = mx.metric.create(["acc", "ce"])
    for batch in batches:
        module.forward_backward(batch)
        module.update()
        module.update_metric(metric, batch.label)
    module.save_checkpoint("module", 3)
    loaded = mx.mod.Module.load("module", 3, label_names=None)
    loaded.bind([("data", (3, 2))], for_training=False)
    args, states = module.get_params()
    return {
        "params": [args[name] for name in ("fc1_weight", "bn_gamma", "bn_beta", "fc2_weight", "fc2_bias")],
        "states": states["bn_moving_var"],
        "input_grads": module.get_input_grads(),
        "metric": metric.get(),
        "predicted": loaded.predict(mx.io.NDArrayIter(x, batch_size=3)),
        "one_array": loaded.predict(nd.array(x[:3])),
        "shapes": module.output_shapes,
    }


def case_buckets():
    def generate(length):
        steps = sym.split(sym.var("data"), num_outputs=length, axis=1)
        summed = sym.FullyConnected(sym.add_n(*steps), num_hidden=1, name="fc")
        return sym.LinearRegressionOutput(summed, sym.var("label")), ["data"], ["label"]

    module = mx.mod.BucketingModule(generate, 3)
    module.bind([("data", (2, 3))], [("label", (2, 1))])
    module.init_params(mx.init.One())
    module.init_optimizer()
    for length in (2, 3, 2):
        shapes = {"provide_data": [("data", (2, length))], "provide_label": [("label", (2, 1))]}
        module.forward_backward(mx.io.DataBatch([array(2, length)], [array(2, 1)], bucket_key=length, **shapes))
        module.update()
    return {"weight": module.get_params()[0]["fc_weight"]}


def case_cells():
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.LSTMCell(2, prefix="first_"))
    stack.add(mx.rnn.GRUCell(3))
    stack.add(mx.rnn.RNNCell(2))
    outputs, states = stack.unroll(3, sym.var("data"), merge_outputs=True)
    executor = sym.Group([outputs, *states]).simple_bind(mx.cpu(), data=(2, 3, 4))
    for seed, name in enumerate(sorted(executor.arg_dict)):
        executor.arg_dict[name][:] = values(*executor.arg_dict[name].shape, seed=seed)
    bias = nd.zeros(8)
    mx.init.Xavier()(mx.init.InitDesc("first_i2h_bias", outputs.attr_dict()["first_i2h_bias"]), bias)
    return {"arguments": sorted(executor.arg_dict), "outputs": executor.forward(), "bias": bias}


def case_test_utils():
    x, point = sym.var("x"), values(2, 2)
    mx.test_utils.check_symbolic_forward(x * x, [point], [point * point])
    mx.test_utils.check_symbolic_backward(x * x, [point], [np.ones((2, 2))], [2 * point])
    mx.test_utils.check_numeric_gradient(sym.tanh(x), [point], numeric_eps=1e-2, rtol=1e-2)
    return {
        "wrong": [
            raised(mx.test_utils.check_symbolic_forward, x * x, [point], [point]),
            raised(mx.test_utils.check_numeric_gradient, x + sym.BlockGrad(x), [point]),
            raised(mx.test_utils.assert_almost_equal, nd.ones(2), np.zeros(2)),
        ],
        "stype": mx.test_utils.rand_ndarray((3, 2), "row_sparse").stype,
    }


main(globals())
