"""Three steps of SGD with momentum, in PyTorch and on the stand-in for MXNet, end at the same weights."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import mxdc
from support.porting import SAMPLE

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning")

WILD = Path(__file__).parents[3] / "shared" / "conformance" / "cases" / "wild"
SCRIPT = """
import sys
import mxnet as mx
import numpy as np

graph, params, batches, result = sys.argv[1:]
net = mx.gluon.SymbolBlock.imports(graph, ["data"], params)
trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.001, "momentum": 0.9})
for data, target in zip(*np.load(batches).values()):
    with mx.autograd.record():
        loss = (net(mx.nd.array(data)) - mx.nd.array(target)).square().mean()
    loss.backward()
    trainer.step(1)
np.savez(result, **{name: each.data().asnumpy() for name, each in net.collect_params().items()})
"""


def without_dropout(graph, folder):
    """The two sides would draw different masks."""
    copy = folder / "graph.json"
    copy.write_text(graph.read_text().replace('"p": "0.2"', '"p": "0"'))
    return copy


def flat(module, keys):
    return np.concatenate([module.state_dict()[key].ravel() for key in keys])


@pytest.mark.parametrize(
    ("graph", "params", "shape"),
    [
        (Path(f"{SAMPLE}-symbol.json"), Path(f"{SAMPLE}-0000.params"), (8, 1, 16, 16)),
        (WILD / "mobileface_v3" / "graph.json", WILD / "mobileface_v3" / "model.params", (8, 3, 112, 112)),
    ],
    ids=["sample", "faces"],
)
def test_three_steps_end_at_the_same_weights(graph, params, shape, tmp_path):
    if not graph.exists():
        pytest.skip("the public face model is not here")
    graph = without_dropout(graph, tmp_path)
    result = mxdc.export_torch(mxdc.load(graph, params).given(shapes={"data": shape}), tmp_path / "model.py")
    (output,) = result.outputs.values()
    rng = np.random.default_rng(0)
    batches = [rng.uniform(0, top, (3, *each)).astype("float32") for top, each in ((255, shape), (1, output.shape))]
    np.savez(tmp_path / "batches.npz", *batches)
    (tmp_path / "tune.py").write_text(SCRIPT)
    mxdc.trace(tmp_path / "tune.py", list(map(str, (graph, params, tmp_path / "batches.npz", tmp_path / "tuned.npz"))))

    file = runpy.run_path(str(tmp_path / "model.py"))
    module = file["load"]().train()
    optimizer = torch.optim.SGD(module.parameters(), lr=0.001, momentum=0.9)
    for data, target in zip(*map(torch.from_numpy, batches), strict=True):
        optimizer.zero_grad()
        (module(data) - target).square().mean().backward()
        optimizer.step()

    tuned = np.load(tmp_path / "tuned.npz")
    for endings in (("weight", "bias"), ("running_mean",)):
        keys = {name: key for name, key in file["NAMES"].items() if key.endswith(endings)}
        expected = np.concatenate([tuned[name].ravel() for name in keys])
        before = flat(file["load"](), keys.values())
        assert np.linalg.norm(flat(module, keys.values()) - expected) < 1e-3 * np.linalg.norm(expected - before)
