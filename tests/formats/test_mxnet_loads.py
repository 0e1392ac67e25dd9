"""Real MXNet loads what each of our writers writes, in classic and in numpy mode, and computes the same from it."""

import json
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.arrays import to_dense, to_stype
from support.oracle import run_in_mxnet

pytestmark = pytest.mark.oracle

DATA = np.linspace(-1, 1, 6, dtype="float32").reshape(2, 3)

START = """
import mxnet as mx
import numpy
from mxnet import gluon
if NUMPY:
    mx.npx.set_np()
array = mx.np.array if NUMPY else mx.nd.array
x = array(numpy.load("data.npy"))

def network():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(4), gluon.nn.BatchNorm(), gluon.nn.Activation("tanh"), gluon.nn.Dense(2))
    return net
"""
WRITE = """
net = network()
net.initialize(mx.init.Normal(1))
net.hybridize()
numpy.save("expected.npy", net(x).asnumpy())
net.export("exported")
net.save_parameters("structure.params")
(mx.npx.save if NUMPY else mx.nd.save)("arrays.params", {"x": x, "sum": x.sum()})
if not NUMPY:
    module = mx.mod.Module(mx.sym.load("exported-symbol.json"), label_names=None)
    module.bind([("data", (2, 3))], for_training=False)
    module.load_params("exported-0000.params")
    module.save_checkpoint("module", 0)
    mx.model.save_checkpoint("checkpoint", 0, module.symbol, *module.get_params())
net(x)
"""
READ = """
expected = numpy.load("expected.npy")
for prefix, name in INPUTS.items():
    block = gluon.SymbolBlock.imports(prefix + "-symbol.json", [name], prefix + "-0000.params")
    numpy.testing.assert_allclose(block(x).asnumpy(), expected, atol=1e-5, err_msg=prefix)
for file in ("structure.params", "converted.params"):
    net = network()
    net.load_parameters(file)
    numpy.testing.assert_allclose(net(x).asnumpy(), expected, atol=1e-5, err_msg=file)
for file in ("arrays.params", "arrays-again.params", "arrays-saved.params"):
    arrays = (mx.npx.load if NUMPY else mx.nd.load)(file)
    numpy.testing.assert_array_equal(arrays["x"].asnumpy(), x.asnumpy(), err_msg=file)
    assert arrays["sum"].shape == x.sum().shape, file
"""


@pytest.mark.parametrize(("release", "numpy_mode"), [("1.9.1", False), ("1.9.1", True), ("2.0.0b1", True)])
def test_every_writer(cli, release, numpy_mode):
    start = f"NUMPY = {numpy_mode}\n{START}"
    np.save("data.npy", DATA)
    Path("script.py").write_text(start + WRITE)
    commands = [
        ("trace", "script.py", "--api", release[0], "-o", "traced-symbol.json"),
        ("optimize", "exported", "--shape", "data=2,3", "--backend", "inference", "-o", "lean-symbol.json"),
        ("optimize", "traced", "--backend", "inference", "-o", "lean-traced-symbol.json"),
        ("params", "structure.params", "-o", "converted.params"),
        ("params", "arrays.params", "-o", "arrays-again.params"),
    ]
    for command in commands:
        status, _, err = cli(*command)
        assert status == 0, err
    mxdc.save(mxdc.load("exported"), "saved-symbol.json")
    mxdc.save_params("arrays-saved.params", mxdc.load_params("arrays.params"))
    inputs = {}
    for graph in Path().glob("*-symbol.json"):
        inputs[graph.name.removesuffix("-symbol.json")] = json.loads(graph.read_text())["nodes"][0]["name"]
    assert len(inputs) == (5 if numpy_mode else 7)
    run_in_mxnet(f"INPUTS = {inputs}\n{start}{READ}", release=release)


@pytest.mark.parametrize("release", ["1.9.1", "2.0.0b1"])
def test_sparse_and_empty_arrays_in_one_file(cli, release):
    arrays = {stype: to_stype(DATA, stype) for stype in ("default", "csr", "row_sparse")}
    arrays["empty"] = np.zeros((0, 3), "float32")
    mxdc.save_params("mixed.params", arrays)
    script = """
import mxnet as mx, numpy
mx.npx.reset_np()
numpy.savez("dense.npz", **{key: value.asnumpy() for key, value in mx.nd.load("mixed.params").items()})
"""
    run_in_mxnet(script, release=release)
    with np.load("dense.npz") as theirs:
        for key, value in arrays.items():
            np.testing.assert_array_equal(theirs[key], to_dense(value), strict=True)


CUSTOM = """
import mxnet as mx

class Twice(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)

@mx.operator.register("twice")
class TwiceProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(True)

    def create_operator(self, ctx, shapes, dtypes):
        return Twice()
"""


def test_a_traced_custom_operator(cli):
    bind = 'mx.sym.Custom(mx.sym.var("data"), op_type="twice").simple_bind(mx.cpu(), data=(2,)).forward()'
    Path("script.py").write_text(CUSTOM + bind)
    assert cli("trace", "script.py").status == 0
    run = 'print(mx.sym.load("graph.json").eval(data=mx.nd.ones(2))[0].asnumpy())'
    assert run_in_mxnet(CUSTOM + run).strip() == "[2. 2.]"
