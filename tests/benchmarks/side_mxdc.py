"""mxdc, through its public library. Only the figures beside the times look inside."""

import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from worker import head_gradient, job_values, serve

import mxdc

SGEMM_SIZE = 1536


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith(field)).split()[1]) << 10


def prepare(job):
    warnings.simplefilter("ignore", mxdc.MxdcWarning)
    if job["kind"] == "sgemm":
        left, right, out = np.ones((3, SGEMM_SIZE, SGEMM_SIZE), np.float32)
        return partial(np.matmul, left, right, out), lambda: {"multiply_adds": SGEMM_SIZE**3}
    if job["kind"] == "infer":
        return lambda: mxdc.infer(mxdc.load(job["graph"])), dict
    model, train = mxdc.load(job["graph"]), job["kind"] == "train"
    planned = partial(mxdc.plan, static_alloc=True, train=train, grad_req={"data" if train else "*": "null"})
    if job.get("plan_only"):
        return dict, lambda: {"planned": planned(model.given(shapes={"data": job["shape"]})).planned_bytes}

    model = model.given(job_values(job))
    for weight in model.inner.bindings.weights.values():  # read now, so that they do not count as the run's memory
        weight.load()
    before = resident("VmRSS")
    started = time.process_time()
    source = planned(model, memory_budget=job.get("budget")) if train else model
    planning = time.process_time() - started
    backend = "onnxruntime" if job["side"] == "onnxruntime" else "numpy"
    runner = mxdc.Runner(source, threads=job["threads"], backend=backend)
    call = runner.run
    if train:
        call = partial(
            runner.backward, head_grads=[head_gradient(mxdc.infer(model).outputs[model.output_names[0]].shape)]
        )

    def figures():
        measured = resident("VmHWM") - before
        if "budget" in job:
            return {"measured": measured, "planned": source.planned_bytes, "planning": planning}
        tracemalloc.start()
        results = call()
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        gradients = sum(getattr(value, "nbytes", 0) for value in results.values()) if train else 0
        return {
            "measured": measured,
            "reported": sum(runner.inner.memory()) + gradients,
            "allocated": allocated,
            "multiply_adds": mxdc.profile(runner, call).total.multiply_adds,
        }

    return call, figures if backend == "numpy" else dict


if __name__ == "__main__":
    serve(prepare)
