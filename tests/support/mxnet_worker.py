"""Runs in real MXNet: `mxnet_worker.py FOLDER COUNT` answers each N.npz with N.out.npz, and N.error if it fails.

`mxnet_worker.py defaults` prints the defaults that MXNet declares, by operator and attribute.
"""

import ctypes
import json
import os
import re
import signal
import sys
from pathlib import Path

os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", OMP_NUM_THREADS="1", MXNET_SUBGRAPH_BACKEND="NONE")

import mxnet as mx
import numpy as np

# No graph can hold these: they work only in place, or their gradient is declared wrongly.
IN_PLACE = (
    "_npi_boolean_mask_assign_scalar",
    "_npi_boolean_mask_assign_tensor",
    "_npi_fill_diagonal",
    "_scatter_set_nd",
)
EAGER_ONLY = (*IN_PLACE, "_npi_copysign_scalar", "_npi_bitwise_left_shift_scalar", "_npi_bitwise_right_shift_scalar")


def call_eagerly(node, inputs):
    name = node["op"]
    module = mx.nd.numpy._internal if name.startswith("_npi_") else mx.nd._internal
    function = getattr(module, name.removeprefix("_npi_"))
    return function(*inputs, out=inputs[0] if name in IN_PLACE else None, **node.get("attrs", {}))


def cached(symbol):
    try:
        return mx.nd.CachedOp(symbol)
    except mx.MXNetError as error:
        if "non-differentiable" not in str(error):
            raise


def answer(case, keep):
    settings = json.loads(str(case["settings"]))
    numpy = settings["numpy"]
    if numpy:
        mx.npx.set_np()
    symbol = (getattr(mx.sym, "load_json", None) or mx.sym.fromjson)(json.dumps(settings["graph"]))
    values = {
        name: (mx.np if numpy else mx.nd).array(case[name], dtype=case[name].dtype) for name in symbol.list_inputs()
    }
    values |= {name: values[name].tostype(stype) for name, stype in settings["stypes"].items()}
    mx.random.seed(0)
    node = settings["graph"]["nodes"][-1]
    if node["op"] in EAGER_ONLY:
        keep({"output0": call_eagerly(node, list(values.values())).asnumpy()})
        return
    call = cached(symbol.as_np_ndarray() if numpy else symbol) if values else None
    if call is None:  # CachedOp insists on an input and on a gradient
        outputs = symbol.eval(**values) if mx.__version__ < "2" else symbol._bind(mx.cpu(), values).forward()
        keep({f"output{index}": value.asnumpy() for index, value in enumerate(outputs)})
        return

    def forward():
        outputs = call(*values.values())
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


def answer_apart(folder, index):
    """In a fork, so that a crash or a hang ends only this case, and MXNet is imported once."""
    error = folder / f"{index}.error"
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            error.write_text(f"MXNet crashed with status {status}")
        return
    signal.alarm(30)
    try:
        answer(np.load(folder / f"{index}.npz"), lambda found: np.savez(folder / f"{index}.out.npz", **found))
    except Exception as failure:
        error.write_text(str(failure))
    os._exit(0)


def declared_defaults(name):
    library, handle, count = mx.base._LIB, ctypes.c_void_p(), ctypes.c_uint()
    keys, types, descriptions = (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    unused = ctypes.c_char_p()
    mx.base.check_call(library.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    places = (unused, unused, count, keys, types, descriptions, unused, unused)
    mx.base.check_call(library.MXSymbolGetAtomicSymbolInfo(handle, *map(ctypes.byref, places)))
    found = {keys[index].decode(): re.search("default=(.*)", types[index].decode()) for index in range(count.value)}
    return {key: match[1].strip("'") for key, match in found.items() if match}


def operator_names():
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    mx.base.check_call(mx.base._LIB.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names)))
    return [names[index].decode() for index in range(count.value)]


if __name__ == "__main__":
    if sys.argv[1] == "defaults":
        print(json.dumps({name: declared_defaults(name) for name in operator_names()}))
    else:
        for number in range(int(sys.argv[2])):
            answer_apart(Path(sys.argv[1]), number)
