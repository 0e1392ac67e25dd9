"""Runs in the user's interpreter as `python worker.py FOLDER`, and needs only Python 3.6, numpy and MXNet.

It reads job.json, graph.json and given.npz in that folder, and writes answer.json and found.npz. Arrays are named by
their kind and position, such as `value3`, since a variable's name could be any text.
"""

import json
import os
import sys
from typing import Any

import numpy as np


class Network:
    """A graph with its values, run by a bound executor or by a CachedOp."""

    def __init__(self, mx: Any, job: Any, folder: str) -> None:
        self.mx = mx
        self.job = job
        self.context = mx.Context(job["device"], job["device_id"])
        self.given = np.load(os.path.join(folder, "given.npz"), allow_pickle=False)
        if job["np_shape"]:
            mx.set_np_shape(True)
        self.symbol = mx.sym.load(os.path.join(folder, "graph.json"))
        self.values = {}
        self.gradients = {}
        self.reqs = {}
        for index, variable in enumerate(job["variables"]):
            name = variable["name"]
            self.values[name] = self.array(f"value{index}", variable["stype"])
            self.reqs[name] = variable["req"]
            if variable["req"] != "null":
                self.gradients[name] = self.array(f"old{index}", variable["grad_stype"])

    def array(self, key: str, stype: str = "default") -> Any:
        value = self.given[key]
        array = self.mx.nd.array(value, ctx=self.context, dtype=value.dtype)
        return array if stype == "default" else array.tostype(stype)

    def reset(self) -> None:
        """Put the old gradients and the moving statistics back, in place."""
        states = self.symbol.list_auxiliary_states()
        for index, variable in enumerate(self.job["variables"]):
            name = variable["name"]
            if name in states:
                self.array(f"value{index}").copyto(self.values[name])
            if name in self.gradients:
                self.array(f"old{index}", variable["grad_stype"]).copyto(self.gradients[name])

    def bound(self) -> Any:
        arguments = {name: self.values[name] for name in self.symbol.list_arguments()}
        states = {name: self.values[name] for name in self.symbol.list_auxiliary_states()}
        reqs = {name: self.reqs[name] for name in arguments} if self.gradients else "null"
        return self.symbol.bind(
            self.context, arguments, args_grad=self.gradients or None, grad_req=reqs, aux_states=states
        )

    def cached(self, symbol: Any) -> Any:
        """Return a function that calls a CachedOp with the flags that Gluon gives it."""
        names = symbol.list_inputs()
        weights = {variable["name"] for variable in self.job["variables"] if variable["is_weight"]}
        flags = [(key, self.job[key]) for key in ("static_alloc", "static_shape")]
        flags.append(("data_indices", [index for index, name in enumerate(names) if name not in weights]))
        flags.append(("param_indices", [index for index, name in enumerate(names) if name in weights]))
        op = self.mx.nd.CachedOp(symbol, flags)

        def call() -> Any:
            outputs = op(*[self.values[name] for name in names])
            return outputs if isinstance(outputs, list) else [outputs]

        return call

    def head_gradients(self, outputs: Any) -> Any:
        return [self.array(f"head{index}") for index in range(len(outputs))]


def describe(mx: Any, job: Any, folder: str, found: Any) -> Any:
    mx.nd.zeros((1,), ctx=mx.Context(job["device"], job["device_id"])).asnumpy()
    features = mx.runtime.Features() if hasattr(mx, "runtime") else {}
    is_built_in = any(name in features and features[name].enabled for name in ("MKLDNN", "ONEDNN"))
    is_switched_off = "0" in (os.environ.get("MXNET_MKLDNN_ENABLED"), os.environ.get("MXNET_ONEDNN_ENABLED"))
    return {"release": mx.__version__, "onednn": is_built_in and not is_switched_off and job["device"] == "cpu"}


def predict(mx: Any, job: Any, folder: str, found: Any) -> Any:
    network = Network(mx, job, folder)
    outputs = network.bound().forward(is_train=False) if job["binds"] else network.cached(network.symbol)()
    found.update((f"output{index}", output.asnumpy()) for index, output in enumerate(outputs))
    return {}


def layers(mx: Any, job: Any, folder: str, found: Any) -> Any:
    """Keep the inner values that can be seen without changing what is fused, and return their names."""
    network = Network(mx, job, folder)
    values = {}
    if job["binds"]:
        executor = network.bound()
        optimized = executor.get_optimized_symbol() if hasattr(executor, "get_optimized_symbol") else network.symbol
        stands_for = {}
        for node in json.loads(optimized.tojson())["nodes"]:
            if node["name"].startswith("sg_") and node.get("subgraphs"):
                inner = node["subgraphs"][0]
                stands_for[node["name"] + "_output"] = inner["nodes"][inner["heads"][0][0]]["name"] + "_output"

        def keep(name: Any, handle: Any) -> None:
            array = mx.nd.NDArray(mx.base.ctypes.cast(handle, mx.base.NDArrayHandle), writable=False)
            values[stands_for.get(name.decode(), name.decode())] = array.asnumpy()

        executor.set_monitor_callback(keep)
        executor.forward(is_train=False)
        mx.nd.waitall()
    else:
        inputs = set(network.symbol.list_inputs())
        group = mx.sym.Group([each for each in network.symbol.get_internals() if each.name not in inputs])
        outputs = network.cached(group)()
        values = {name: outputs[index].asnumpy() for index, name in enumerate(group.list_outputs())}
    found.update((f"layer{index}", value) for index, value in enumerate(values.values()))
    return {"layers": list(values)}


def train(mx: Any, job: Any, folder: str, found: Any) -> Any:
    """Train, validate and train again, since some faults show only in that order."""
    network = Network(mx, job, folder)
    if job["binds"]:
        executor = network.bound()
    else:
        call = network.cached(network.symbol)
        for name, buffer in network.gradients.items():
            mx.autograd.mark_variables([network.values[name]], [buffer], network.reqs[name])
    for step in ("first", "second"):
        network.reset()
        if job["binds"]:
            outputs = executor.forward(is_train=job["training"])
            executor.backward(network.head_gradients(outputs), is_train=job["backward_training"])
        else:
            with mx.autograd.record(train_mode=job["training"]):
                outputs = call()
            mx.autograd.backward(outputs, network.head_gradients(outputs), train_mode=job["backward_training"])
        for index, variable in enumerate(job["variables"]):
            if variable["name"] in network.gradients:
                found[f"{step}{index}"] = network.gradients[variable["name"]].asnumpy()
        if step == "first":
            for output in executor.forward(is_train=False) if job["binds"] else call():
                output.wait_to_read()
    mx.nd.waitall()
    return {}


def answer(folder: str, found: Any) -> Any:
    with open(os.path.join(folder, "job.json"), encoding="utf-8") as file:
        job = json.load(file)
    try:
        import mxnet as mx
    except Exception as error:
        return {"missing": f"{type(error).__name__}: {error}"}
    if "mxdc" in sys.modules:
        return {"missing": "its `mxnet` is mxdc's stand-in"}
    steps = {"describe": describe, "predict": predict, "layers": layers, "train": train}
    try:
        return steps[job["step"]](mx, job, folder, found)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def main(folder: str) -> None:
    found: Any = {}
    result = answer(folder, found)
    np.savez(os.path.join(folder, "found.npz"), **found)
    with open(os.path.join(folder, "answer.json"), "w", encoding="utf-8") as file:
        json.dump(result, file)
    os._exit(0)  # After an error, MXNet's engine can hang or crash while Python shuts down.


if __name__ == "__main__":
    main(sys.argv[1])
