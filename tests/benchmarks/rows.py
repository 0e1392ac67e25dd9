"""The workloads, with their targets for the ratio mxdc / MXNet at one thread."""

from typing import NamedTuple


class Row(NamedTuple):
    key: str  # what the command line selects it by
    title: str
    graph: str
    kind: str  # forward, train (forward and backward) or infer (load and infer shapes); or a script's way
    shape: tuple | None
    must: float | None = None
    stretch: float | None = None
    memory_targets: tuple = ()  # for peak resident memory


def images(batch):
    return batch, 3, 224, 224


def _network(name, kind, batch, must, stretch):
    what = "forward" if kind == "forward" else "forward + backward"
    return Row(f"{name}/{kind}/{batch}", f"{name} {what}, batch {batch}", name, kind, images(batch), must, stretch)


WARM = [
    _network("resnet18_v2", "forward", 1, 1.0, 0.8),
    _network("resnet18_v2", "forward", 8, 0.9, 0.7),
    _network("resnet50_v1", "forward", 1, 1.2, 0.95),
    _network("resnet50_v1", "forward", 8, 1.1, 0.9),
    _network("mobilenetv2_1.0", "forward", 1, 2.7, 1.9),
    _network("mobilenetv2_1.0", "forward", 8, 2.7, 2.0),
    _network("resnet18_v2", "train", 8, 1.1, 0.8),
    _network("resnet50_v1", "train", 8, 1.1, 0.85),
    _network("mobilenetv2_1.0", "train", 8, 0.8, 0.55),
    Row("lstm/forward", "LSTM forward", "lstm", "forward", (35, 16, 256), 1.8, 1.3),
    Row("lstm/train", "LSTM forward + backward", "lstm", "train", (35, 16, 256), 1.4, 1.0),
    Row("transformer/forward", "Transformer forward", "transformer", "forward", (8, 128, 256), 1.25, 1.0),
    Row("transformer/train", "Transformer forward + backward", "transformer", "train", (8, 128, 256), 0.9, 0.7),
    Row("embedding/train", "Embedding forward + row-sparse backward", "embedding_1000000", "train", (4096,), 0.5, 0.15),
    Row("chain/mixed", "1,000 mixed operators on 4x4", "chain", "forward", (4, 4), 0.6, 0.35),
    Row("chain/scalar", "1,000 scalar operators on 4x4", "scalar_chain", "forward", (4, 4)),
]


def _script(network, kind, title, shape, must, stretch):
    return Row(f"script/{network}/{kind}", title, network, kind, shape, must, stretch)


SCRIPTS = [
    _script("mlp", "eager", "MLP, batch 64, eager", (64, 784), 1.0, 0.7),
    _script("mlp", "hybridized", "- hybridized", (64, 784), 1.0, 0.7),
    _script("resnet20", "eager", "ResNet-20 on 32x32, batch 16, eager", (16, 3, 32, 32), 1.4, 0.9),
    _script("resnet20", "hybridized", "- hybridized", (16, 3, 32, 32), 1.3, 0.9),
    _script("mobilenet0.25", "eager", "MobileNet 0.25, batch 4, eager", images(4), 1.6, 1.0),
    _script("mobilenet0.25", "hybridized", "- hybridized", images(4), 1.3, 1.0),
    _script("lstm-unrolled", "eager", "LSTMCell, 100 steps at batch 16, unrolled eagerly", (16, 100, 64), 1.0, 0.6),
    _script("lstm-foreach", "hybridized", "- in `foreach`, hybridized", (16, 100, 64), 1.2, 0.8),
    _script("resnet18", "module", "`Module.forward` on 112x112, ResNet-18", (1, 3, 112, 112), 1.1, 0.9),
    _script("mobilenet0.5", "module", "- MobileNet 0.5", (1, 3, 112, 112), 2.5, 1.8),
]

# Its target is for the time within the budget, as a multiple of the usual time.
BUDGET = Row("budget", "resnet50_v1, batch 32", "resnet50_v1", "train", images(32), 1.4, 1.2)
BUDGET_BYTES = 900 << 20

LOADING = [
    Row(f"load/{nodes}", f"Load + infer shapes, {nodes:,} nodes", f"large-chain-{nodes}", "infer", None, 1.0, 0.5)
    for nodes in (10_000, 100_000)
]

COLD = [
    Row("cold/infer", "Cold start to shapes", "resnet50_v1", "infer", images(1), 0.08, 0.04, (0.2, 0.1)),
    Row("cold/forward", "Cold start to one forward", "resnet50_v1", "forward", images(1), 0.25, 0.15, (0.65, 0.5)),
]

PLANNED = [
    Row("planned/train", "Planned memory, training", "resnet50_v1", "train", images(32), 0.95, 0.75),
    Row("planned/forward", "Planned memory, inference", "resnet50_v1", "forward", images(32), 1.0, 0.9),
]

SCALING = [Row(f"scaling/{kind}", kind, f"large-{kind}", "infer", None, 13) for kind in ("chain", "wide", "ladder")]

SPARSE = [Row(f"sparse/{rows}", f"{rows:,}", f"embedding_{rows}", "train", (1000,)) for rows in (100_000, 1_000_000)]

ALL = [*WARM, *SCRIPTS, BUDGET, *LOADING, *COLD, *PLANNED, *SCALING, *SPARSE]
