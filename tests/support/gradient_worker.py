"""Runs in real MXNet: `gradient_worker.py JOBS.jsonl ANSWERS.jsonl`. `support.mxnet_gradients` describes both.

Each line of jobs is a group that runs in a fork of its own, so MXNet is imported once and a crash ends only one job.
"""

import json
import os
import signal
import sys

os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", OMP_NUM_THREADS="1", MXNET_SUBGRAPH_BACKEND="NONE")

import mxnet as mx
import numpy as np


def gradients(job):
    numpy = "is_np_shape" in job["graph"].get("attrs", {})
    mx.npx.set_np(shape=numpy, array=numpy)

    def array(packed):
        value = np.array(packed["values"], packed["dtype"]).reshape(packed["shape"])
        return (mx.np if numpy else mx.nd).array(value, dtype=value.dtype)

    symbol = (getattr(mx.sym, "load_json", None) or mx.sym.fromjson)(json.dumps(job["graph"]))
    flags = [("static_alloc", job["static_alloc"]), ("inline_limit", job["inline_limit"])]
    call = mx.nd.CachedOp(symbol.as_np_ndarray() if numpy else symbol, flags)
    for _ in range(job["passes"]):
        mx.random.seed(0)
        inputs = {name: array(job["inputs"][name]) for name in symbol.list_inputs()}
        buffers = {name: array(job["old_grads"][name]) for name in inputs if job["reqs"].get(name, "null") != "null"}
        for name, buffer in buffers.items():
            mx.autograd.mark_variables([inputs[name]], [buffer], job["reqs"][name])
        with mx.autograd.record(train_mode=job["training"]):
            outputs = call(*inputs.values())
        outputs = outputs if isinstance(outputs, list) else [outputs]
        results = [output.asnumpy().tolist() for output in outputs]
        if buffers:
            heads = [array(head) for head in job["head_grads"]]
            if [head.shape for head in heads] != [output.shape for output in outputs]:
                raise ValueError("the outputs have other shapes")
            mx.autograd.backward(outputs, heads, train_mode=job["training"])
        mx.nd.waitall()
    return {"outputs": results, "grads": {name: buffer.asnumpy().tolist() for name, buffer in buffers.items()}}


def answer(job):
    try:
        return gradients(job)
    except Exception as error:
        return {"error": " ".join(str(error).split())[-300:]}


def answers_until_a_crash(jobs):
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        with os.fdopen(writing, "w") as pipe:
            for job in jobs:
                signal.alarm(20)
                print(json.dumps(answer(job)), file=pipe, flush=True)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        found = [json.loads(line) for line in pipe if line.endswith("\n")]
    os.waitpid(child, 0)
    return found


def answers(jobs):
    """A job counts as a crash only if it ends a fresh process: an earlier one may have spoiled the heap."""
    found = []
    while len(found) < len(jobs):
        found += answers_until_a_crash(jobs[len(found) :]) or [{"error": "the process crashed"}]
    return found


if __name__ == "__main__":
    with open(sys.argv[1]) as groups, open(sys.argv[2], "w") as results:
        for group in groups:
            print(json.dumps(answers(json.loads(group))), file=results, flush=True)
