"""The stand-in as a drop-in under plain Python, and from several threads."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mxdc
from mxdc import mxnet as mx

nn = mx.gluon.nn


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_install_makes_every_import_work_and_keeps_no_model(tmp_path):
    script = """
import gc, weakref, mxdc
mxdc.install_mxnet()
mxdc.install_mxnet()
import mxnet as mx, numpy
from mxnet import np, npx
from mxnet.gluon.nn.basic_layers import Dense
from mxnet.image.image import imresize
net = Dense(2)
net.initialize()
net(mx.nd.ones((1, 3))).wait_to_read()
print(mx.__version__, net.weight.name, numpy.float is float)
alive = weakref.ref(net)
del net
gc.collect()
print(alive())
try:
    mxdc.install_mxnet(api=2)
except mxdc.MxdcError as error:
    print("api=1" in str(error))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["1.9.1", "dense0_weight", "True", "None", "True"], done.stderr


def test_install_refuses_an_unknown_api():
    with pytest.raises(mxdc.MxdcError, match="1 or 2"):
        mxdc.install_mxnet(api=3)


def test_switches_scopes_and_contexts_belong_to_the_thread():
    def seen():
        dropped = nn.Dropout(0.5)(mx.nd.ones(50)).asnumpy()
        return mx.autograd.is_recording(), dropped.min(), nn.Dense(1).prefix, mx.current_context()

    with mx.autograd.record(), mx.cpu(3), mx.gluon.Block(prefix="outer_").name_scope():
        assert in_thread(seen) == (False, 1, "dense0_", mx.cpu(0))
        assert seen() == (True, 0, "outer_dense0_", mx.cpu(3))


def test_threads_draw_different_numbers_until_they_set_the_same_seed():
    def draw():
        return mx.nd.random.uniform(shape=3).asnumpy().tolist()

    def seeded():
        mx.random.seed(7)
        return draw()

    assert in_thread(draw) != in_thread(draw)
    assert in_thread(seeded) == in_thread(seeded)


@pytest.mark.parametrize("options", [{"active": False}, {}, {"static_alloc": True}])
def test_one_network_serves_several_threads_from_its_first_call(options):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(3))
    net.initialize()
    net.hybridize(**options)
    rng = np.random.default_rng(0)
    batches = [mx.nd.array(rng.normal(size=(1 + index % 2, 3, 16, 16))) for index in range(4)]
    start = threading.Barrier(len(batches))

    def serve(batch):
        start.wait()
        return [net(batch).asnumpy() for _ in range(10)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(batches)) as pool:
            answers = list(pool.map(serve, batches))
    finally:
        sys.setswitchinterval(interval)
    for batch, found in zip(batches, answers, strict=True):
        np.testing.assert_allclose(found, [net(batch).asnumpy()] * 10, atol=1e-6)


def test_numpy_sees_the_same_memory_through_dlpack():
    array = mx.nd.array([1, 2])
    kept = array.copy()
    seen = np.from_dlpack(array)
    array *= 3
    assert (seen.tolist(), kept.asnumpy().tolist()) == ([3, 6], [1, 2])


def test_adding_to_a_numpy_array_writes_into_it():
    total = alias = np.zeros(2, "float32")
    total += mx.np.array([1, 2])
    assert total is alias and total.tolist() == [1, 2]
    assert isinstance(alias + mx.np.array([1, 2]), mx.np.ndarray)


def test_the_build_has_no_gpu():
    features = mx.runtime.Features()
    assert not features.is_enabled("cuda") and features["LAPACK"].enabled
    with pytest.raises(RuntimeError, match="unknown"):
        features.is_enabled("magic")


def test_a_missing_download_says_where_the_file_belongs(tmp_path):
    store = mx.gluon.model_zoo.model_store
    with pytest.raises(mx.MXNetError, match=r"put `net\.params`"):
        store.get_model_file("net", str(tmp_path))
    (tmp_path / "net-01234567.params").touch()
    assert store.get_model_file("net", str(tmp_path)).endswith("net-01234567.params")


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (IndexError, lambda: mx.nd.gather_nd(mx.nd.ones((2, 2)), mx.nd.array([[5], [0]]))),
        (ValueError, lambda: mx.np.transpose(mx.np.ones((2, 2)), (0, 0))),
        (ValueError, lambda: mx.np.random.exponential(-2.0)),
    ],
)
def test_an_error_can_be_caught_by_pythons_class_or_mxnets(kind, call):
    with pytest.raises(kind) as caught:
        call().asnumpy()
    assert isinstance(caught.value, mx.MXNetError)


def test_a_bad_request_does_not_fail_later_ones():
    net = nn.HybridLambda(lambda F, x: F.take(x, x, mode="raise"))
    bad = net(mx.nd.array([7]))
    for _ in range(2):
        with pytest.raises(IndexError):
            bad.asnumpy()
    mx.nd.waitall()
    assert [net(mx.nd.array([0])).asscalar() for _ in range(12)] == [0] * 12


def test_the_profiler_and_monitors_say_once_that_they_do_nothing(said):
    module = mx.mod.Module(mx.sym.var("data") * 2, label_names=None)
    module.bind([("data", (1,))])
    monitor = mx.mon.Monitor(1)
    assert said == []
    for _ in range(2):
        mx.profiler.set_state("run")
        module.install_monitor(monitor)
    assert [each.code for each in said] == ["skipped", "skipped"]
    assert (mx.profiler.dumps(), monitor.toc()) == ("", [])
