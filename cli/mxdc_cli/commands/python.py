"""`mxdc python`."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Literal

import click

from mxdc import MxdcError, python_environment


def _refuse_isolation(args: Sequence[str]) -> None:
    """Python's own options end at the script, `-c` or `-m`."""
    remaining = iter(args)
    for argument in remaining:
        options = re.fullmatch(r"-([^-cmWX]*)([cmWX]?)(.*)", argument, re.DOTALL)
        if options is None or argument in ("-", "--"):
            return
        if found := re.search("[EIS]", options[1]):
            raise MxdcError("usage", f"with -{found[0]}, Python would start without the stand-in")
        if options[2] in ("c", "m"):
            return
        if options[2] and not options[3]:
            next(remaining, None)  # the value of -W or -X


@click.command(
    "python",
    context_settings={
        "ignore_unknown_options": True,
        "allow_interspersed_args": False,
        "help_option_names": ["--help"],
    },
)
@click.option("--api", type=click.Choice([1, 2]), default=1, help="Behave as MXNet 1.x, the default, or as 2.0.")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(api: Literal[1, 2], args: tuple[str, ...]) -> int:
    """Run Python with the stand-in as `mxnet`.

    This is `python ARGS`, with your permissions. The Pythons that it starts have the stand-in too. Nothing is traced.

    \b
    Examples:
      mxdc python samples/convnet.py --epochs 1
      mxdc python -m sockeye.translate -m model
      mxdc python -m pytest tests
    """
    _refuse_isolation(args)
    line = [sys.executable, *args]
    if os.name != "nt":  # on Windows, `exec` would start another process and return at once
        os.execve(sys.executable, line, python_environment(api))
    return subprocess.call(line, env=python_environment(api))
