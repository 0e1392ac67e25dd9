"""`mxdc python` replaces its process, so each test starts one."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

import mxdc

EVERYWHERE = """
import atexit, multiprocessing, subprocess, sys, threading

def show(where):
    import mxnet
    print(where, mxnet.__version__, flush=True)

if __name__ == "__main__":
    atexit.register(show, "atexit")
    subprocess.run([sys.executable, "-c", "import project; project.show('child')"])
    worker = multiprocessing.get_context("spawn").Process(target=show, args=["worker"])
    worker.start()
    worker.join()
    threading.Thread(target=lambda: (threading.main_thread().join(), show("thread"))).start()
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args, **options):
        command = [Path(sys.executable).with_name("mxdc"), "python", *args]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)

    return run


def test_children_workers_late_threads_and_exit_hooks_have_mxnet(python):
    Path("project.py").write_text(EVERYWHERE)
    done = python("--api", "2", "-m", "project")
    assert done.stdout.splitlines() == [f"{where} 2.0.0" for where in ("child", "worker", "thread", "atexit")], done


def test_arguments_streams_and_the_status_pass_through_and_nothing_loads_early(python):
    code = "import sys; print(sys.argv[1:], input(), 'numpy' in sys.modules); sys.exit(7)"
    done = python("-u", "-c", code, "--help", "--", "--api", "-I", input="typed")
    assert (done.returncode, done.stdout) == (7, "['--help', '--', '--api', '-I'] typed False\n")


@pytest.mark.skipif(os.name == "nt", reason="it has no such signals")
def test_a_signal_ends_the_command_as_it_ends_python(python):
    assert python("-c", "import signal; signal.raise_signal(signal.SIGTERM)").returncode == -signal.SIGTERM


def test_the_users_sitecustomize_still_runs(python, tmp_path):
    Path("sitecustomize.py").write_text("print('mine'); VALUE = 3")
    done = python(
        "-c", "import sitecustomize; print(sitecustomize.VALUE)", env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert (done.stdout, done.stderr) == ("mine\nmine\n3\n", "")  # the command itself is a Python too


def test_a_python_of_another_environment_is_left_alone(tmp_path):
    venv.create(tmp_path, symlinks=os.name != "nt")
    other = tmp_path / ("Scripts" if os.name == "nt" else "bin") / "python"
    command = [other, "-c", "import sys; print(sys.path, len(sys.meta_path))"]
    plain, ours = (subprocess.run(command, capture_output=True, env=env) for env in (None, mxdc.python_environment()))
    assert (ours.stdout, ours.stderr) == (plain.stdout, b"")


@pytest.mark.parametrize("args", [["-I", "x.py"], ["-W", "ignore", "-uE", "x.py"], ["-Sc", "pass"]])
def test_options_that_would_leave_the_stand_in_out_are_refused(python, args):
    done = python(*args)
    assert (done.returncode, "without the stand-in" in done.stderr) == (2, True)


def test_numpy_has_its_old_names_before_mxnet_is_imported_and_its_errors_have_advice(python):
    done = python(
        "-c", "import numpy as np; print(np.float(1), np.fromstring(b'ab', 'uint8')); np.array([1], copy=False)"
    )
    assert done.stdout == "1.0 [97 98]\n"
    assert ("numpy==1.26" in done.stderr) == (not np.__version__.startswith("1."))
