"""Several threads of a host program use the library at once."""

import subprocess
import sys
from pathlib import Path

import numpy as np  # noqa: F401 - it loads the BLAS
from threadpoolctl import threadpool_limits

from mxdc.runtime import threads

FIRST_USE = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import mxdc

def load():
    return mxdc.infer(mxdc.load(sys.argv[1]))

def operators():
    from mxdc.ops.base.registry import all_ops
    return len(all_ops())

def backends():
    return mxdc.optimize(mxdc.load(sys.argv[1]), ["inference"])

def layers():
    from mxdc import mxnet as mx
    return mx.gluon.nn.Dense(1), mx.mod.Module, mx.nd.linalg.gemm2

def data():
    from mxdc import mxnet as mx
    return mx.io.ImageRecordIter, mx.gluon.data.vision.transforms.ToTensor, mx.optimizer.create("adam")

jobs = [operators, load, load, load, backends, layers, data]
start = threading.Barrier(len(jobs))
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(len(jobs)) as pool:
    first = list(pool.map(lambda job: (start.wait(), job())[1], jobs))[0]
print(first, operators())
"""


def test_threads_that_start_together_lose_no_operator():
    """Modules load on first use, so only a fresh process can show this."""
    model = Path(__file__).parents[2] / "samples" / "strokes"
    alone = "from mxdc.ops.base.registry import all_ops; print(len(all_ops()))"
    together, expected = (
        subprocess.run([sys.executable, "-c", script, model], capture_output=True, text=True)
        for script in (FIRST_USE, alone)
    )
    assert together.stdout.split() == expected.stdout.split() * 2, together.stderr


def test_runs_that_overlap_give_the_blas_its_threads_back():
    def counts():
        return {library.num_threads for library in threads._blas().lib_controllers}

    with threadpool_limits(2, "blas"):
        first, second = (threads.Threads(2, 1).limit() for _ in range(2))
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() <= {1}
        second.__exit__(None, None, None)
        assert counts() <= {2}
        assert 1 not in counts()
