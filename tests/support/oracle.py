"""Real MXNet, in virtual environments of its own, for the opt-in tests and the benchmark.

They are made on first use under `.oracles/`, or under $MXDC_ORACLES. Each needs its Python on the PATH or in pyenv.
"""

import os
import shutil
import subprocess
from pathlib import Path

_RECENT = ["numpy==1.23.5", "scipy<1.14"]
# By release of MXNet, its Python and the packages beside it. The pip of Python 3.6 does not find old versions itself.
SETUPS = {
    "1.6.0": (
        "3.6",
        ["numpy<1.20", "requests<2.28", "urllib3<1.27", "idna<3.4", "charset-normalizer<2.1", "certifi<2023"],
    ),
    "1.8.0.post0": ("3.8", _RECENT),
    "1.9.1": ("3.11", _RECENT),
    "2.0.0b1": ("3.9", _RECENT),
}
ROOT = Path(os.environ.get("MXDC_ORACLES", Path(__file__).parents[2] / ".oracles"))


def _base_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = next(pyenv.glob(f"versions/{version}.*/bin/python"), None) or shutil.which(f"python{version}")
    if found is None:
        raise RuntimeError(f"this needs Python {version} on the PATH")
    return found


def oracle_python(release="1.9.1"):
    """The interpreter that has this release of MXNet."""
    folder = ROOT / f"mxnet-{release}"
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        version, packages = SETUPS[release]
        subprocess.run([_base_python(version), "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", f"mxnet=={release}", *packages], check=True)
        (folder / "ready").touch()
    return python


def run_in_mxnet(script, *args, release="1.9.1", cwd=None):
    """Run a script, given as a path or as source text, and return what it printed."""
    command = [script] if isinstance(script, Path) else ["-c", script]
    done = subprocess.run([oracle_python(release), *command, *args], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
