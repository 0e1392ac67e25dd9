"""What will not fit is refused beforehand, and what runs holds few copies of the weights."""

import tracemalloc

import numpy as np
import pytest

import mxdc
from mxdc.runtime import refusals
from support.graphs import Sketch

WEIGHT_BYTES = 1 << 22


@pytest.fixture
def model():
    s = Sketch()
    s.add("FullyConnected", s.var("data", (2, 1024)), s.var("w"), num_hidden=1024, no_bias=True)
    return s.model(weights={"w": np.random.default_rng(0).standard_normal((1024, 1024), np.float32)})


TASKS = {
    "verifying": (8, lambda model, path: mxdc.verify(mxdc.plan(model))),
    "exporting": (2, mxdc.export),
    "verifying this export": (5, lambda model, path: mxdc.export(model, path, verify=True)),
}


@pytest.mark.parametrize("task", TASKS)
def test_a_task_that_will_not_fit_is_refused_and_writes_nothing(task, model, tmp_path, monkeypatch):
    copies, call = TASKS[task]
    monkeypatch.setattr(refusals, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(refusals, "available_memory", lambda: (copies - 0.5) * WEIGHT_BYTES)
    with pytest.raises(mxdc.MxdcError, match=f"{task} needs"):
        call(model, tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr(refusals, "available_memory", lambda: (copies + 0.5) * WEIGHT_BYTES)
    call(model, tmp_path / "m.onnx")


@pytest.mark.parametrize("task", ["verifying", "exporting"])
def test_a_task_takes_no_more_than_it_asks_for(task, model, tmp_path):
    copies, call = TASKS[task]
    call(model, tmp_path / "m.onnx")  # so that imports are not counted
    tracemalloc.start()
    call(model, tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert WEIGHT_BYTES + peak < (copies + 0.5) * WEIGHT_BYTES


def test_emulating_counts_both_sets_of_gradients(monkeypatch):
    s = Sketch()
    s.add("elemwise_add", s.add("sin", s.var("x", (1024, 1024))), s.var("b"))
    plan = mxdc.plan(s.model(), grad_req={"b": "null"}, static_alloc=True)
    monkeypatch.setattr(refusals, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(refusals, "available_memory", lambda: refusals.run_bytes(plan.inner.plan))
    with pytest.raises(mxdc.MxdcError, match="emulating MXNet needs"):
        mxdc.emulate_mxnet(plan)
