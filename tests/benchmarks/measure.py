"""Starting the sides as pinned processes, and timing them in turns. Linux only.

This process imports nothing large, since a child's peak memory starts from its parent's.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from support.oracle import oracle_python

HERE = Path(__file__).parent
CORES = sorted(os.sched_getaffinity(0))
SECONDS_PER_ROUND = 2  # a slower workload gets fewer turns, though at least two
MXDC = [Path(sys.executable).with_name("mxdc")]


def side_command(side, job):
    file = "side_script.py" if "network" in job else "side_mxnet.py" if side == "mxnet" else "side_mxdc.py"
    return [oracle_python() if side == "mxnet" else sys.executable, HERE / file, json.dumps(job | {"side": side})]


def compile_mxdc():
    """An installed wheel has its bytecode, as MXNet has; an editable install may lack it."""
    folders = [find_spec(package).submodule_search_locations[0] for package in ("mxdc", "mxdc_cli")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *folders], check=True)


class Bench:
    def __init__(self, folder, rounds):
        self.folder, self.rounds = folder, rounds
        self.log = folder / "log"

    def start(self, command, threads=1, pinned=True, **streams):
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        with self.log.open("a") as log:
            return subprocess.Popen(
                command,
                env=os.environ | limits,
                preexec_fn=lambda: os.sched_setaffinity(0, CORES[-threads:] if pinned else CORES),
                stderr=log,
                text=True,
                **streams,
            )

    def failure(self, command):
        return SystemExit(f"{' '.join(map(str, command))} failed:\n{self.log.read_text()[-2000:]}")

    def once(self, command):
        """CPU seconds and peak resident bytes of a whole process."""
        process = self.start(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            raise self.failure(command)
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10

    def cold(self, *commands, rounds=None):
        """For each command, the least of both figures over runs in turns."""
        runs = [[self.once(command) for command in commands] for _ in range(rounds or self.rounds)]
        return [tuple(map(min, zip(*own, strict=True))) for own in zip(*runs, strict=True)]

    def graph(self, name):
        path = self.folder / f"{name}-symbol.json"
        if not path.exists():
            self.once([sys.executable, HERE / "large_graphs.py", *name.split("-")[1:], path])
        return str(path)

    def build(self, names):
        missing = [name for name in names if not (self.folder / f"{name}-symbol.json").exists()]
        if missing := [name for name in missing if not name.startswith("large-")]:  # those are made on first use
            self.once([oracle_python(), HERE / "build_graphs.py", self.folder, *missing])

    def job(self, row, **more):
        job = {"graph": self.graph(row.graph), "kind": row.kind, "threads": 1} | more
        if row.graph.startswith("embedding"):
            job["table"] = int(row.graph.split("_")[1])
        return job | ({"shape": row.shape} if row.shape else {})

    def warm(self, job, sides, rounds=None, figures=True):
        """By side: its best time in seconds (CPU time at one thread, else wall time), and its other figures."""
        with ExitStack() as stack:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pinned": False}
            started = {side: self.start(side_command(side, job), job["threads"], **pipes) for side in sides}
            for process in started.values():
                stack.enter_context(process)

            def ask(side, question=None):
                if question:
                    print(question, file=started[side].stdin, flush=True)
                if not (answer := started[side].stdout.readline()):
                    raise self.failure(started[side].args)
                return json.loads(answer)

            results = {side: ask(side) for side in sides}
            for process in started.values():  # only now, so that the sides could get ready at the same time
                for thread in os.listdir(f"/proc/{process.pid}/task"):
                    with suppress(ProcessLookupError):
                        os.sched_setaffinity(int(thread), CORES[-job["threads"] :])
            clock = "cpu" if job["threads"] == 1 else "wall"
            deadline = time.monotonic() + SECONDS_PER_ROUND * self.rounds
            for turn in range(self.rounds if rounds is None else rounds):
                if turn >= 2 and time.monotonic() > deadline:
                    break
                for side, result in results.items():
                    result["seconds"] = min(ask(side, "time")[clock], result.get("seconds", float("inf")))
            return {side: result | (ask(side, "figures") if figures else {}) for side, result in results.items()}


def shape_option(row):
    return ["--shape", "data=" + ",".join(map(str, row.shape))]
