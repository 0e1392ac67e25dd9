"""Times `mxdc viz` on every shared graph, as SVG and HTML, with and without --backward. The limit is 10 s for each.

python tests/benchmarks/drawing.py ../shared/conformance
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT = 10


def graphs(folder):
    """Each graph with the options that give its inputs' shapes and types."""
    for suite in ("wild", "models", "subgraphs"):
        for path in sorted(folder.glob(f"cases/{suite}/*/case.json")):
            case, options = json.loads(path.read_text()), []
            for name, (shape, dtype, _) in case["inputs"].items():
                options += ["--shape", f"{name}={','.join(map(str, shape))}", "--dtype", f"{name}={dtype}"]
            options += [arg for name, stype in case["stypes"].items() for arg in ("--stype", f"{name}={stype}")]
            weights = path.with_name("model.params")
            yield (
                f"{suite}/{path.parent.name}",
                [path.with_name("graph.json"), *options, *["--params", weights] * weights.exists()],
            )
    for path in sorted(folder.glob("foreign/*.json")):
        yield f"foreign/{path.stem}", [path]


def main():
    times, failed = {}, 0
    with tempfile.TemporaryDirectory() as scratch:
        for name, args in graphs(Path(sys.argv[1])):
            for suffix in ("svg", "html"):
                for flags in ([], ["--backward"]):
                    command = [
                        sys.executable,
                        "-m",
                        "mxdc_cli",
                        "viz",
                        *args,
                        *flags,
                        "-o",
                        Path(scratch, f"graph.{suffix}"),
                    ]
                    started = time.perf_counter()
                    done = subprocess.run(command, capture_output=True, text=True, check=False)
                    seconds = times[" ".join([name, suffix, *flags])] = time.perf_counter() - started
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
