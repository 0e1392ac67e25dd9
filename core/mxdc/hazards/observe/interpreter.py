"""Giving one job to the user's MXNet, in a child process with a time limit."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mxdc.arrays import Array
from mxdc.diagnostics import MxdcError
from mxdc.formats.files import PathLike, expanded, reason_of
from mxdc.formats.symbol_writer import graph_bytes
from mxdc.ir.graph import Graph
from mxdc.lazy import np

_WORKER = Path(__file__).with_name("worker.py")
_MOST_QUOTED = 300  # characters of MXNet's own words


class Interpreter(NamedTuple):
    """A Python that has real MXNet. `context` is `cpu` or `gpu(N)`, and `time_limit` is in seconds, for each step."""

    python: PathLike
    context: str = "cpu"
    time_limit: float = 600


def as_interpreter(mxnet: Interpreter | PathLike) -> Interpreter:
    return mxnet if isinstance(mxnet, Interpreter) else Interpreter(mxnet)


class MxnetFailed(Exception):
    """MXNet raised, crashed or ran out of time. The text follows the word "MXNet" in a sentence."""


def _device(context: str) -> dict[str, Any]:
    found = re.fullmatch(r"(cpu|gpu)(?:\((\d+)\))?", context.strip().lower())
    if found is None:
        raise MxdcError("usage", f"the context is `{context}`, but must be cpu or gpu(N)")
    return {"device": found[1], "device_id": int(found[2] or 0)}


def _gist(text: str) -> str:
    """MXNet's messages carry a C++ stack, which is of no use here."""
    lines = [line.strip() for line in text.splitlines()]
    kept = [line for line in lines if line and not line.startswith(("[bt]", "Stack trace", "File ", "Traceback"))]
    return (
        " ".join(kept)
        .replace("MXNetError: MXNetError:", "MXNetError:")
        .replace("Traceback (most recent call last): ", "")[:_MOST_QUOTED]
    )


def _ending(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode < 0:
        return f"crashed ({signal.strsignal(-done.returncode)})"
    last_words = _gist("\n".join(done.stderr.splitlines()[-3:]))
    return f"ended with status {done.returncode}" + (f": {last_words}" if last_words else "")


def ask(
    mxnet: Interpreter, job: Mapping[str, Any], graph: Graph | None = None, arrays: Mapping[str, Array] | None = None
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the worker's answer and its arrays, or raise `MxnetFailed`."""
    python = expanded(mxnet.python)
    with tempfile.TemporaryDirectory(prefix="mxdc-") as name:
        folder = Path(name)
        # Python searches a script's own folder first, so the worker must not run from among our modules.
        shutil.copy(_WORKER, folder)
        (folder / "job.json").write_text(json.dumps({**job, **_device(mxnet.context)}))
        if graph is not None:
            (folder / "graph.json").write_bytes(graph_bytes(graph))
            np.savez(folder / "given.npz", **(arrays or {}))
        # glibc then fills the memory that it hands out, so that an unwritten gradient is not right by chance.
        environment = {"MALLOC_PERTURB_": "190", **os.environ}
        try:
            done = subprocess.run(
                [python, folder / _WORKER.name, folder],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                env=environment,
                timeout=mxnet.time_limit,
            )
        except subprocess.TimeoutExpired:
            raise MxnetFailed(f"did not finish in {mxnet.time_limit:g} s") from None
        except OSError as error:
            raise MxdcError("no-mxnet", f"cannot start `{python}`: {reason_of(error)}") from None
        if not (folder / "answer.json").exists():
            raise MxnetFailed(_ending(done))
        answer = json.loads((folder / "answer.json").read_text())
        if "missing" in answer:
            raise MxdcError("no-mxnet", f"`{python}` cannot import MXNet: {_gist(answer['missing'])}")
        if "error" in answer:
            raise MxnetFailed(f"raised {_gist(answer['error'])}")
        with np.load(folder / "found.npz", allow_pickle=False) as found:
            return answer, dict(found)


def describe(mxnet: Interpreter) -> tuple[str, bool]:
    """Return its release, and whether it uses oneDNN in this context."""
    try:
        answer, _ = ask(mxnet, {"step": "describe"})
    except MxnetFailed as failure:
        message = f"`{os.fspath(mxnet.python)}` cannot run MXNet on {mxnet.context}: it {failure}"
        raise MxdcError("no-mxnet", message, help="--mxnet takes a Python in which `import mxnet` works") from None
    return answer["release"], answer["onednn"]
