"""MXNet 1.9.1: what libraries override, and the names that they read."""

import warnings

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd, registry, sym
from mxnet.gluon import nn
from mxnet.gluon.block import _flatten, _regroup
from probe import fill, main, raised, values


class Branching(gluon.HybridBlock):
    def hybrid_forward(self, F, x):
        return x * 2 if autograd.is_recording() else x + 100


class WithForward(Branching):
    def forward(self, x):
        return super().forward(x)


def case_a_traced_block_sees_the_switches():
    found = {}
    for kind in (Branching, WithForward):
        net = kind()
        net.hybridize()
        with autograd.record():
            found[kind.__name__] = net(nd.array([1, 2]))
    return found


class Halved(gluon.Parameter):
    def __init__(self, plain):
        super().__init__(plain.name, shape=plain.shape)
        for field in ("_var", "_data", "_grad", "_ctx_list", "_ctx_map", "_trainer", "_deferred_init"):
            setattr(self, field, getattr(plain, field))

    def data(self, ctx=None):
        return self._check_and_get(self._data, ctx) * 0.5


def case_a_parameter_subclass_decides_the_value():
    found = {}
    for hybrid in (False, True):
        net = nn.Dense(2, in_units=3)
        net.initialize()
        fill(net).weight.var()
        net._reg_params["weight"] = net.params._params[net.weight.name] = weight = Halved(net.weight)
        net.hybridize(hybrid)
        with autograd.record():
            y = net(nd.array(values(1, 3)))
        y.backward()
        found[hybrid] = [y, weight.grad(), weight.list_data()[0]]
    return found


class Renaming(nn.Dense):
    def _collect_params_with_prefix(self, prefix=""):
        return {f"{prefix}.old.{key}": parameter for key, parameter in self._reg_params.items()}

    def collect_params(self, select=None):
        return super().collect_params(".*weight")


def case_a_child_chooses_its_keys():
    net = nn.HybridSequential(prefix="net_")
    net.add(Renaming(2, in_units=1, prefix="child_"))
    net.initialize()
    net[0].bias.initialize()
    net.save_parameters("net.params")
    saved = list(nd.load("net.params"))
    nd.save("net.params", {"0.old.weight": nd.array([[3], [4]])})
    net.load_parameters("net.params", allow_missing=True)
    return {"saved": saved, "collected": list(net.collect_params()), "output": net(nd.ones((1, 1)))}


def case_blocks_in_a_list_draw_a_warning():
    net = gluon.Block()
    net.layers = {"first": [nn.Dense(1)]}
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        net.collect_params()
        net.register_child(net.layers["first"][0])
        net.collect_params()
    return {"said": ["Block.layers" in str(each.message) for each in said]}


def case_symbol_block():
    data = sym.var("data", dtype="float32")
    net = gluon.SymbolBlock(sym.FullyConnected(sym.BatchNorm(data, name="bn"), num_hidden=2, name="fc"), data)
    net.cast("float16")
    return {"parameters": [[name, np.dtype(each.dtype).name] for name, each in net.collect_params().items()]}


class Nested(gluon.HybridBlock):
    def hybrid_forward(self, F, x, states):
        return x + states[0], [states[1] * 2, x * 3]


def case_formats():
    net = Nested()
    x = nd.ones(2)
    net.hybridize()
    net(x, [x * 2, x * 3])
    net.export("nested")
    copy = gluon.SymbolBlock.imports("nested-symbol.json", ["data0", "data1", "data2"])
    copy._in_format = net._in_format
    copy._out_format = net._out_format
    flat, form = _flatten([x, [None, x * 2]], "input")
    return {"formats": [net._in_format, net._out_format, form], "copy": copy(x, [x, x]), "back": _regroup(flat, form)}


def case_arguments_by_position():
    constants = map(mx.init.Constant, (1, 2, 3))
    cell = gluon.contrib.rnn.LSTMPCell(4, 2, *constants, "zeros", "ones", 5, "")
    cell.initialize()
    volume = nd.array(values(1, 1, 3, 3, 3))
    return {
        "cell": [[name, each.data().max()] for name, each in cell.collect_params().items()],
        "pool": nn.MaxPool3D(2, None, 0, True)(volume),
        "arange": nd.arange(0, 3, 1, 1, None, mx.cpu(), "int32"),
        "eye": nd.eye(2, 0, 0, mx.cpu(), "int32"),
        "surplus": [raised(mx.optimizer.SGD, 0.9, True, 1), raised(gluon.data.vision.transforms.Cast, "int32", 1)],
        "reset_ctx": raised(nn.Dense(2).weight.reset_ctx, mx.cpu()),
        "bad index": raised(nd.gather_nd, nd.ones((2, 2)), nd.array([[5], [0]])) in ("MXNetError", "IndexError"),
    }


def case_registry():
    class Shape:
        def __init__(self, size=0):
            self.size = size

    registry.get_alias_func(Shape, "shape")("Disc", "round")(Shape)
    create = registry.get_create_func(Shape, "shape")
    made = [create("disc", 1), create('["round", {"size": 2}]'), create({"shape": "disc", "size": 3}), create(Shape(4))]
    return {"sizes": [each.size for each in made], "unknown": raised(create, "square")}


class Doubling(mx.rnn.ModifierCell):
    def __call__(self, inputs, states):
        output, states = self.base_cell(inputs, states)
        return output * 2, states


def case_symbolic_cells():
    shared = mx.rnn.RNNParams("tied_")
    stack = mx.rnn.SequentialRNNCell()
    stack.add(mx.rnn.ResidualCell(Doubling(mx.rnn.GRUCell(3, "a_", shared))))
    stack.add(mx.rnn.ZoneoutCell(mx.rnn.GRUCell(3, "b_", shared)))
    stack.add(mx.rnn.BidirectionalCell(mx.rnn.LSTMCell(2, "l_"), mx.rnn.RNNCell(1, prefix="r_")))
    outputs, states = stack.unroll(3, sym.var("data"), merge_outputs=True)
    names = sorted(outputs.list_arguments())
    bound = outputs.simple_bind(mx.cpu(), data=(2, 3, 3))
    given = {name: nd.array(values(*bound.arg_dict[name].shape, seed=seed)) for seed, name in enumerate(names)}
    return {"names": names, "states": len(states), "shapes": stack.state_shape, "y": bound.forward(**given)}


class Counting(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        aux[0][:] += 1
        self.assign(out_data[0], req[0], in_data[0] * aux[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * aux[0])


@mx.operator.register("counting")
class CountingProp(mx.operator.CustomOpProp):
    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shape):
        return in_shape, in_shape, in_shape

    def create_operator(self, ctx, shapes, dtypes):
        return Counting()


def case_custom_operator_with_a_state():
    x = nd.array([1, 2])
    calls = nd.zeros(2)
    x.attach_grad()
    nd.Custom(x, calls, op_type="counting").wait_to_read()
    with autograd.record():
        y = nd.Custom(x, calls, op_type="counting")
    y.backward()
    nd.waitall()
    net = sym.Custom(sym.var("x"), op_type="counting", name="count")
    bound = net.simple_bind(mx.cpu(), x=(2,))
    outputs = [bound.forward(x=x)[0].asnumpy() for _ in range(3)]
    return {"eager": [y, x.grad, calls], "bound": [outputs, bound.aux_dict], "states": net.list_auxiliary_states()}


def case_recording_as_a_symbol():
    x = nd.array([2])
    x.attach_grad()
    with autograd.record():
        y = x * x + 1
    graph = autograd.get_symbol(y)
    return {"y": graph.eval(**{graph.list_arguments()[0]: nd.array([3])})}


def case_partial_inference():
    net = sym.FullyConnected(sym.Cast(sym.var("x"), dtype="float64"), num_hidden=2)
    kept = sym.sparse.retain(sym.var("table"), sym.var("rows"))
    return {
        "dtypes": [[each and np.dtype(each).name for each in group] for group in net.infer_type_partial()],
        "shapes": kept.infer_shape(table=(3, 2), rows=(1,)),
    }


def case_shared_memory():
    host = np.ones(3, "float32")
    nd.from_numpy(host)
    view = nd.from_numpy(host)
    doubled = view * 2
    copied = view.copy()
    view += 6
    owner = nd.zeros(2)
    other = nd.from_dlpack(owner.to_dlpack_for_write())
    other[:] = 5
    nd.waitall()
    return {"host": host, "before": [doubled, copied], "lent": owner}


if __name__ == "__main__":
    main(globals())
