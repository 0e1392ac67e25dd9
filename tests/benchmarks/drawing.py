"""Times `mxdc viz` on every graph.json under a folder, as SVG and HTML, with and without --backward.

The limit is 10 s for each. CPU time counts, Graphviz's too, so that other work on the machine matters little.

python tests/benchmarks/drawing.py FOLDER
"""

import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

LIMIT = 10


def graphs(folder):
    """Each graph with the options that give its inputs' shapes and types."""
    for suite in ("wild", "models", "sparse", "subgraphs"):
        for path in sorted(folder.glob(f"cases/{suite}/*/case.json")):
            case = json.loads(path.read_text())
            options = []
            for name, (shape, dtype, _) in case["inputs"].items():
                options += ["--shape", f"{name}={','.join(map(str, shape))}", "--dtype", f"{name}={dtype}"]
            options += [arg for name, stype in case["stypes"].items() for arg in ("--stype", f"{name}={stype}")]
            weights = path.with_name("model.params")
            if weights.exists():
                options += ["--params", weights]
            yield f"{suite}/{path.parent.name}", [path.with_name("graph.json"), *options]
    for path in sorted(folder.glob("foreign/*.json")):
        yield f"foreign/{path.stem}", [path]


def children_seconds():
    used = os.times()
    return used.children_user + used.children_system


def main():
    times = {}
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        for (name, args), suffix, flags in product(graphs(Path(sys.argv[1])), ("svg", "html"), ([], ["--backward"])):
            command = [sys.executable, "-m", "mxdc_cli", "viz", *args, *flags, "-o", Path(scratch, f"graph.{suffix}")]
            before = children_seconds()
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            seconds = children_seconds() - before
            times[" ".join([name, suffix, *flags])] = seconds
            if done.returncode or seconds > LIMIT:
                failed += 1
                print("FAIL", name, suffix, *flags, f"{seconds:.1f} s", done.stderr[-300:], flush=True)
    ranked = sorted(times, key=times.get)
    print(
        f"median {times[ranked[len(ranked) // 2]]:.1f} s; slowest:",
        *(f"{name} {times[name]:.1f} s;" for name in ranked[:-4:-1]),
    )
    print(f"{len(times) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
