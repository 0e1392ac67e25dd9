"""What each side of the benchmark shares. A side is a process that times one job whenever it is told to.

It gets the job as JSON in its argument, and answers each line on its input with a line of JSON.
"""

import json
import os
import sys
import time

import numpy as np

ROUND_SECONDS = 0.15


def job_values(job):
    """The data, and for an embedding its table."""
    rng = np.random.default_rng(0)
    if "table" not in job:
        return {"data": rng.standard_normal(job["shape"], np.float32)}
    ids = rng.integers(0, job["table"], job["shape"]).astype(np.float32)
    return {"data": ids, "table": np.full((job["table"], 64), 0.5, np.float32)}


def head_gradient(shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def serve(prepare):
    """`prepare(job)` returns the call to time, and a function that gives further figures."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not mix with the answers
    call, figures = prepare(json.loads(sys.argv[1]))
    call()
    print("{}", file=answers)
    for line in sys.stdin:
        if line.strip() == "figures":
            print(json.dumps(figures()), file=answers)
            continue
        cpu, wall, deadline = [], [], time.perf_counter() + ROUND_SECONDS
        while not cpu or time.perf_counter() < deadline:
            started = time.process_time(), time.perf_counter()
            call()
            wall.append(time.perf_counter() - started[1])
            cpu.append(time.process_time() - started[0])
        print(json.dumps({"cpu": min(cpu), "wall": min(wall)}), file=answers)
