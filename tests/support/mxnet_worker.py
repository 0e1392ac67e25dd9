"""Runs in real MXNet: `mxnet_worker.py FOLDER FIRST COUNT` answers each N.npz with N.out.npz or N.error.

The file `at` names the case in hand, so that whoever started it can go on after a crash.
"""

import json
import os
import signal
import sys
from pathlib import Path

os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", OMP_NUM_THREADS="1", MXNET_SUBGRAPH_BACKEND="NONE")

import mxnet as mx
import numpy as np


def answer(case, keep):
    settings = json.loads(str(case["settings"]))
    numpy = settings["numpy"]
    if numpy:
        mx.npx.set_np()
    symbol = (getattr(mx.sym, "load_json", None) or mx.sym.fromjson)(json.dumps(settings["graph"]))
    values = {
        name: (mx.np if numpy else mx.nd).array(case[name], dtype=case[name].dtype) for name in symbol.list_inputs()
    }
    call = mx.nd.CachedOp(symbol.as_np_ndarray() if numpy else symbol)
    device = {} if mx.__version__ < "2" else {"default_ctx": mx.cpu(), "default_device": mx.cpu()}

    def forward():
        outputs = call(*values.values(), **device)
        return outputs if isinstance(outputs, list) else [outputs]

    with mx.autograd.pause(train_mode=settings["training"]):
        found = {f"output{index}": value.asnumpy() for index, value in enumerate(forward())}
    keep(found)
    if settings["wanted"]:
        for name in settings["wanted"]:
            values[name].attach_grad()
        with mx.autograd.record(train_mode=settings["training"]):
            outputs = forward()
        heads = [
            (mx.np if numpy else mx.nd).array(case[f"head{index}"], dtype=y.dtype) for index, y in enumerate(outputs)
        ]
        if all(head.shape == y.shape for head, y in zip(heads, outputs)):  # noqa: B905 (this also runs on Python 3.9)
            mx.autograd.backward(outputs, heads, train_mode=settings["training"])
            keep(found | {name: values[name].grad.asnumpy() for name in settings["wanted"]})


def main(folder, first, count):
    for index in range(first, count):
        (folder / "at").write_text(str(index))
        signal.alarm(30)
        try:
            answer(np.load(folder / f"{index}.npz"), lambda found, n=index: np.savez(folder / f"{n}.out.npz", **found))
        except Exception as error:
            (folder / f"{index}.error").write_text(str(error))
            return  # a failure can leave MXNet's engine in any state


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    os._exit(0)
