"""Graphviz in a child process, so that a layout that does not end can be stopped."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

from mxdc.diagnostics import MxdcError

# pygraphviz's wheels carry Graphviz, so these need nothing but pip.
_DRAW_ONE = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot", args=" ".join(sys.argv[2:])))
"""
_PLACE_MANY = """
import json, sys, pygraphviz
placed = [pygraphviz.AGraph(string=source).draw(format="json0", prog="dot") for source in json.load(sys.stdin)]
sys.stdout.buffer.write(b"[" + b",".join(placed) + b"]")
"""
_PNG_OPTIONS = ("-Gdpi=144", "-Gsize=200,200")  # twice the usual resolution, within the size that PNG libraries accept
_MOST_SECONDS = 120


def draw(source: str, file_format: str) -> bytes:
    """A `dot` on the PATH is tried first."""
    options = _PNG_OPTIONS if file_format == "png" else ()
    commands = [[sys.executable, "-c", _DRAW_ONE, file_format, *options]]
    if dot := shutil.which("dot"):
        commands.insert(0, [os.path.abspath(dot), f"-T{file_format}", *options])
    return _first_output(commands, source)


def place(sources: Sequence[str]) -> list[dict[str, Any]]:
    """For each graph, where Graphviz puts its parts, in its format `json0`."""
    placed: list[dict[str, Any]] = json.loads(_first_output([[sys.executable, "-c", _PLACE_MANY]], json.dumps(sources)))
    return placed


def _first_output(commands: Sequence[list[str]], text: str) -> bytes:
    help = "draw less of it, with a smaller --depth or with --focus"
    for command in commands:
        try:
            # `python -c` imports from its folder first, so it must not start among a user's files.
            with tempfile.TemporaryDirectory() as empty:
                done = subprocess.run(
                    command, input=text.encode(), capture_output=True, timeout=_MOST_SECONDS, check=False, cwd=empty
                )
        except subprocess.TimeoutExpired:
            raise MxdcError("layout", f"Graphviz did not finish the layout in {_MOST_SECONDS} s", help=help) from None
        if done.returncode == 0 and done.stdout:
            return done.stdout
    reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise MxdcError("layout", f"Graphviz could not draw this graph: {reason}", help=help)
