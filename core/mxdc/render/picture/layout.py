"""Graphviz in a child process, so that a layout that takes too long can be stopped."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile

from mxdc.diagnostics import MxdcError

# pygraphviz's wheels carry Graphviz, so this needs nothing but pip.
_BUNDLED = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot", args=" ".join(sys.argv[2:])))
"""
_PNG_OPTIONS = ("-Gdpi=144", "-Gsize=200,200")  # twice the usual resolution, within the size that PNG libraries accept


class TooSlow(Exception):
    pass


def lay_out(source: str, file_format: str, seconds: float) -> bytes:
    options = _PNG_OPTIONS if file_format == "png" else ()
    commands = [[os.path.abspath(dot), f"-T{file_format}", *options] for dot in [shutil.which("dot")] if dot]
    commands.append([sys.executable, "-c", _BUNDLED, file_format, *options])
    for command in commands:
        try:
            # `python -c` imports from its folder first, so it must not start among a user's files.
            with tempfile.TemporaryDirectory() as empty:
                done = subprocess.run(
                    command, input=source.encode(), capture_output=True, timeout=seconds, check=False, cwd=empty
                )
        except subprocess.TimeoutExpired:
            raise TooSlow from None
        if done.returncode == 0 and done.stdout:
            return done.stdout
    reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise MxdcError("layout", f"Graphviz could not draw this graph: {reason}", help="-o graph.html needs no Graphviz")
