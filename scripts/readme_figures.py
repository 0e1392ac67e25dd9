"""Rewrites the README's terminal output and its picture from samples/shared_gradient.py."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUTPUT = re.compile(r"(<!-- output of: mxdc (.*) -->\n```text\n)(?s:.*?)```")


def mxdc(folder, *args):
    command, settings = [sys.executable, "-m", "mxdc_cli", *map(str, args)], os.environ | {"COLUMNS": "80"}
    return subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True, check=True).stdout


def current_readme(folder):
    """Leaves the traced graph in `folder`."""
    mxdc(folder, "trace", ROOT / "samples" / "shared_gradient.py")
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    return OUTPUT.sub(lambda found: f"{found[1]}{mxdc(folder, *shlex.split(found[2]))}```", text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (ROOT / "README.md").write_text(current_readme(scratch), encoding="utf-8")
        mxdc(scratch, "viz", "--static-alloc", "--emulate", "mxnet", "-o", ROOT / "docs" / "shared-gradient.svg")
