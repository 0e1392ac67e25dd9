"""Whole networks through the tuned kernels against real MXNet, in float64, where no ReLU flips by rounding."""

import numpy as np
import pytest

import mxdc
from support.oracle import run_in_mxnet

SCRIPT = """
import sys
import mxnet as mx, numpy as np

symbol = mx.gluon.model_zoo.vision.get_model(sys.argv[1], classes=10)(mx.sym.var("data"))
symbol = mx.sym.load_json(symbol.tojson().replace('"__dtype__": "0"', '"__dtype__": "1"'))
symbol.save("graph.json")
executor = symbol.simple_bind(mx.cpu(), data=(4, 3, 96, 96), type_dict={"data": "float64"})
rng, arrays = np.random.default_rng(0), executor.arg_dict | executor.aux_dict
for name, array in arrays.items():
    array[:] = rng.normal(name.endswith(("gamma", "var")), 0.1, array.shape)
np.savez("values.npz", **{name: array.asnumpy() for name, array in arrays.items()})
executor.forward(is_train=True)
executor.backward(mx.nd.array(np.sin(np.arange(40.0)).reshape(4, 10), dtype="float64"))
np.savez("gradients.npz", **{name: array.asnumpy() for name, array in executor.grad_dict.items()})
"""


@pytest.mark.oracle
@pytest.mark.parametrize("network", ["resnet18_v2", "resnet50_v1", "mobilenetv2_0.5"])
def test_gradients_agree_with_mxnet(network, tmp_path):
    run_in_mxnet(SCRIPT, network, cwd=tmp_path)
    model = mxdc.load(tmp_path / "graph.json", dict(np.load(tmp_path / "values.npz")))
    found = mxdc.backward(mxdc.plan(model, static_alloc=True), head_grads=[np.sin(np.arange(40.0)).reshape(4, 10)])
    expected = dict(np.load(tmp_path / "gradients.npz"))
    largest = max(map(np.linalg.norm, expected.values()))  # a bias before a BatchNorm has a gradient of mere rounding
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert np.linalg.norm(found[name] - value) <= 1e-9 * np.linalg.norm(value) + 1e-12 * largest, name
