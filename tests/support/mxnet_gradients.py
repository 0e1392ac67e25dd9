"""Gradients from real MXNet's CachedOp, under any reqs and into buffers that already hold something."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.oracle import oracle_python

_ONEDNN_SWITCHES = ("MXNET_MKLDNN_ENABLED", "MXNET_ONEDNN_ENABLED", "MXNET_USE_MKLDNN_RNN", "MXNET_USE_ONEDNN_RNN")


class Job(NamedTuple):
    graph: dict  # as symbol JSON
    inputs: dict
    reqs: dict  # null where absent
    head_grads: list
    old_grads: dict  # what the buffers hold beforehand, under write too
    static_alloc: bool = False
    training: bool = True
    inline_limit: int = 2
    passes: int = 2  # the second meets the first one's memory


class Answer(NamedTuple):
    outputs: list = []
    grads: dict = {}
    error: str = ""


def _packed(value):
    return {"dtype": value.dtype.name, "shape": value.shape, "values": value.ravel().tolist()}


def _answer(found):
    if "error" in found:
        return Answer(error=found["error"] or "an error without a message")
    grads = {name: np.array(grad, float) for name, grad in found["grads"].items()}
    return Answer([np.array(output, float) for output in found["outputs"]], grads)


def ask_mxnet(groups, release="1.9.1", onednn=True):
    """For each group of jobs, its answers. The jobs of a group share a process."""
    switch = str(int(onednn))
    # glibc then fills what it hands out, so that unwritten memory is never right by chance.
    settings = {"MALLOC_PERTURB_": "190"} | dict.fromkeys(_ONEDNN_SWITCHES, switch)
    with tempfile.TemporaryDirectory() as folder:
        jobs = Path(folder, "jobs.jsonl")
        answers = Path(folder, "answers.jsonl")
        with jobs.open("w") as file:
            for group in groups:
                print(json.dumps([job._asdict() for job in group], default=_packed), file=file)
        command = [oracle_python(release), Path(__file__).with_name("gradient_worker.py"), jobs, answers]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr[-3000:]
        with answers.open() as lines:
            return [list(map(_answer, json.loads(line))) for line in lines]


def agree(got, want, tolerance=2e-3):
    """Within `tolerance` of the largest wanted value."""
    if np.size(got) != np.size(want):
        return False
    want = np.asarray(want, float)
    scale = max(np.max(np.abs(want), initial=0, where=np.isfinite(want)), 0.1)
    return np.allclose(np.reshape(got, want.shape), want, rtol=0, atol=tolerance * scale, equal_nan=True)
