"""The command as a process: its streams, its signals, its folder, and the files that it is given."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.graphs import Sketch

needs_posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX's devices and signals")


@pytest.fixture(autouse=True)
def _graph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    s = Sketch()
    s.add("negative", s.var("x", (2,)), name="y")
    s.save(Path("graph.json"))


def mxdc(*args, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run([sys.executable, "-m", "mxdc_cli", *args], check=False, timeout=60, **(streams | options))


def test_no_python_file_of_the_current_folder_is_run():
    for name in ("random", "click", "json", "pygraphviz", "linecache"):
        Path(f"{name}.py").write_text(f"open({str(Path('ran').resolve())!r}, 'w').close()")
    done = mxdc("viz", env=os.environ | {"PATH": os.devnull})  # without a `dot`, a second Python draws
    assert (done.returncode, Path("ran").exists(), Path("graph.svg").exists()) == (0, False, True)


@needs_posix
def test_the_file_is_written_when_nobody_reads_the_notes():
    reader, writer = os.pipe()
    os.close(reader)
    done = mxdc("run", "-o", "out.npz", stderr=writer)
    os.close(writer)
    assert (done.returncode, Path("out.npz").exists()) == (0, True)


@needs_posix
def test_the_file_is_written_without_any_standard_stream():
    done = subprocess.run(["sh", "-c", '"$0" -m mxdc_cli run -o out.npz >&- 2>&-', sys.executable], check=False)
    assert (done.returncode, list(np.load("out.npz"))) == (0, ["y_output"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("argument", ["infer", "--help"])
def test_a_full_standard_output_is_no_fault_of_ours(argument):
    with open("/dev/full", "w") as full:
        done = mxdc(argument, stdout=full, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("error[cannot-write]")


@needs_posix
def test_standard_output_gets_the_file_alone():
    assert mxdc("export", "-o", "/dev/stdout", "--verify").returncode == 2  # it would wait to read the file back
    exported = mxdc("export", "-o", "/dev/stdout")
    assert exported.returncode == 0
    onnx.checker.check_model(onnx.load_from_string(exported.stdout))
    ran = mxdc("run", "-o", "/dev/stdout", "--json")
    assert list(np.load(io.BytesIO(ran.stdout))) == ["y_output"]
    assert (b"schema" in ran.stdout, b"schema" in ran.stderr) == (False, True)


@needs_posix
def test_standard_output_may_append_to_a_file():
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        assert mxdc("optimize", "--backend", "inference", "-o", "/dev/stdout", stdout=log).returncode == 0
    first, _, graph = Path("log").read_text().partition("\n")
    assert (first, len(json.loads(graph)["nodes"])) == ("before", 2)


@needs_posix
def test_a_graph_with_weights_cannot_go_into_a_pipe(cli):
    np.savez("weights.npz", x=np.ones(2, np.float32))
    os.symlink(os.devnull, "sink")
    done = cli("optimize", "--params", "weights.npz", "--backend", "inference", "-o", "sink")
    assert (done.status, "2 files" in done.err, Path("sink.params").exists()) == (2, True, False)


SIGNALLED = """
import signal, sys
from mxdc.formats.writing import write_files
number = int(sys.argv[1])
signal.signal(number, getattr(signal, sys.argv[2]))
write_files({"first": b"new", "second": lambda file: signal.raise_signal(number)})
"""


@needs_posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_process_and_leaves_the_folder_as_it_was(name):
    number = int(getattr(signal, name))
    Path("first").write_text("old")
    done = subprocess.run([sys.executable, "-c", SIGNALLED, str(number), "SIG_DFL"], check=False)
    assert (done.returncode, sorted(os.listdir()), Path("first").read_text()) == (
        -number,
        ["first", "graph.json"],
        "old",
    )


@needs_posix
def test_an_ignored_signal_stays_ignored():
    subprocess.run([sys.executable, "-c", SIGNALLED, str(int(signal.SIGHUP)), "SIG_IGN"], check=True)
    assert Path("first").read_text() == "new"


@pytest.mark.parametrize("command", ["run", "backward", "export", "optimize", "params", "viz", "trace"])
def test_a_suffix_of_another_format_is_refused_before_anything_is_read(cli, command):
    done = cli(command, "missing", "-o", "scores.txt")
    assert (done.status, "`scores.txt` names no format" in done.err, os.listdir()) == (2, True, ["graph.json"])


@pytest.mark.parametrize("name", ["OUT.NPZ", "out"])
def test_a_suffix_may_be_in_capitals_or_absent(cli, name):
    assert cli("run", "-o", name).status == 0
    assert list(np.load(name)) == ["y_output"]


@pytest.mark.parametrize(
    "line",
    [
        "infer --dtype x={float16} --stype x={row_sparse}",
        "backward --plan-only --grad-req x={add} --grad-stype x={default} --emulate {mxnet}",
        "check --explain {null-shared}",
    ],
)
def test_values_may_be_in_either_case(cli, line):
    words = ["float16", "row_sparse", "add", "default", "mxnet", "null-shared"]
    lower = cli(*line.format_map({word: word for word in words}).split())
    upper = cli(*line.format_map({word: word.upper() for word in words}).split())
    assert (upper.status, upper.out) == (0, lower.out)


def test_a_backend_may_be_named_in_either_case(cli):
    assert cli("optimize", "--backend", "INFERENCE").status == 0


def test_two_values_for_one_input_are_refused(cli):
    done = cli("run", "--input", "x=a.npy", "--input", "x=b.npy")
    assert (done.status, "`a.npy` and `b.npy`" in done.err) == (2, True)


@pytest.mark.parametrize(
    "line",
    [
        "--inputs ones.npz --inputs twos.npz",
        "--input x=twos.npz --inputs ones.npz",
        "--inputs twos.npz --shape x=3 --shape x=2",
        "--inputs twos.npz --dtype x=float16 --dtype x=float32",
    ],
)
def test_what_is_replaced_is_named(cli, line):
    np.savez("ones.npz", x=np.float32([1, 1]))
    np.savez("twos.npz", x=np.float32([2, 2]))
    done = cli("run", *line.split(), "-o", "out.npz")
    assert "warning[given-twice]" in done.err
    assert np.load("out.npz")["y_output"].tolist() == [-2, -2]
