"""Real MXNet, through `simple_bind`, which applies its oneDNN subgraph backend: its fastest way on a CPU."""

import json
import os
import re
import sys

import mxnet as mx
from worker import head_gradient, job_values, serve


def bound(job):
    symbol = mx.sym.load(job["graph"])
    reqs = {name: "write" if job["kind"] == "train" and name != "data" else "null" for name in symbol.list_arguments()}
    return symbol.simple_bind(mx.cpu(), grad_req=reqs, data=tuple(job["shape"]))


def prepare(job):
    if job["kind"] == "infer":
        return lambda: mx.sym.load(job["graph"]).infer_shape(
            **{"data": tuple(job["shape"])} if "shape" in job else {}
        ), dict
    executor = bound(job)
    if job.get("plan_only"):
        megabytes = int(re.search(r"Total (\d+) MB allocated", executor.debug_str())[1])
        return dict, lambda: {"planned": megabytes << 20}
    params = job["graph"].replace("-symbol.json", "-0000.params")
    values = {key[4:]: value for key, value in mx.nd.load(params).items()} if os.path.exists(params) else {}
    values |= job_values(job)
    for name, array in (executor.arg_dict | executor.aux_dict).items():
        array[:] = values[name]
    head = mx.nd.array(head_gradient(executor.outputs[0].shape))

    def call():
        executor.forward(is_train=job["kind"] == "train")
        if job["kind"] == "train":
            executor.backward(head)
        mx.nd.waitall()

    return call, dict


if __name__ == "__main__":
    if sys.argv[2:] == ["once"]:
        prepare(json.loads(sys.argv[1]))[0]()
    else:
        serve(prepare)
