"""mxdc, on numpy and on onnxruntime, against MXNet 1.9.1. docs/performance.md has the method and the current figures.

    python tests/benchmarks/compare.py                  every row
    python tests/benchmarks/compare.py 'resnet50*' cold  the rows whose keys match or start so; --list names them
    python tests/benchmarks/compare.py --write          every row, and rewrite the tables in docs/performance.md

The exit status is 1 if a row misses its Must.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1]))

import rows
from measure import CORES, MXDC, Bench, compile_mxdc, shape_option, side_command

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
MARKS = "<!-- compare.py writes from here -->", "<!-- to here -->"
MISSED = "missed"


def ms(seconds):
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f}"


def mib(size):
    return f"{size / (1 << 20):,.{1 if size < 10 << 20 else 0}f}"


def judged(ratio, must, stretch):
    """The ratio, the two targets, and the better one that it reaches."""
    if must is None:
        return [f"{ratio:.2f}", "", "", ""]
    reached = "Stretch" if ratio <= stretch else "Must" if ratio <= must else MISSED
    return [f"{ratio:.{3 if must < 0.1 else 2}f}", str(must), str(stretch), reached]


VERDICT = "Ratio", "Must", "Stretch", "Reached"


class Table:
    """Markdown, printed row by row as the figures come in. `lines` is for the manual, and leaves the targets out."""

    missed = False  # in any table

    def __init__(self, title, *header):
        self.title = title
        self.header = header
        self.lines = []

    def rendered(self, cells, without=()):
        shown = [index for index, name in enumerate(self.header) if name not in without]
        header, row = ("| " + " | ".join(each[index] for index in shown) + " |" for each in (self.header, cells))
        return [row] if self.lines else ["", f"**{self.title}**", "", header, "|---|" + "--:|" * (len(shown) - 1), row]

    def add(self, *cells):
        Table.missed |= MISSED in cells
        print("\n".join(self.rendered(cells)), flush=True)
        self.lines += self.rendered(cells, without=VERDICT[1:])


def clock(threads):
    return "one thread, CPU ms" if threads == 1 else f"{threads} threads on as many cores, wall ms"


def warm_tables(bench, chosen, threads, with_onnx, memory):
    """`memory` collects the rows of the memory table."""
    if not chosen:
        return []
    sgemm = bench.warm({"kind": "sgemm", "threads": threads}, ["mxdc"])["mxdc"]
    rate = sgemm["multiply_adds"] / sgemm["seconds"]
    title = f"Graphs, {clock(threads)}"
    verdict = VERDICT if threads == 1 else VERDICT[:1]
    table = Table(
        f"{title}; sgemm runs at {2e-9 * rate:.0f} GFLOP/s",
        "Workload",
        "MXNet",
        "mxdc",
        *verdict,
        "Of sgemm",
        "onnxruntime",
    )
    for row in chosen:
        job, sides = bench.job(row, threads=threads), ["mxnet", "mxdc"]
        if with_onnx and row.kind == "forward":
            sides.append("onnxruntime")
        found = bench.warm(job, sides, figures=row.key not in memory)
        theirs, ours = found["mxnet"]["seconds"], found["mxdc"]["seconds"]
        work = memory.setdefault(row.key, found["mxdc"])["multiply_adds"]
        table.add(
            row.title,
            ms(theirs),
            ms(ours),
            *judged(ours / theirs, row.must, row.stretch)[: len(verdict)],
            f"{work / ours / rate:.0%}" if work else "",
            ms(found["onnxruntime"]["seconds"]) if "onnxruntime" in found else "",
        )
    return table.lines


def script_table(bench, chosen, threads):
    verdict = VERDICT if threads == 1 else VERDICT[:1]
    table = Table(f"One step of a script, {clock(threads)}", "Script", "MXNet", "mxdc", *verdict)
    for row in chosen:
        job = {"network": row.graph, "kind": row.kind, "shape": row.shape, "threads": threads}
        found = bench.warm(job, ["mxnet", "mxdc"], figures=False)
        theirs, ours = found["mxnet"]["seconds"], found["mxdc"]["seconds"]
        table.add(row.title, ms(theirs), ms(ours), *judged(ours / theirs, row.must, row.stretch)[: len(verdict)])
    return table.lines


def budget_table(bench, row):
    header = "Planned MiB", "Peak resident MiB", "Planning, CPU ms", "Step, CPU ms", *VERDICT
    table = Table(f"Training {row.title} within a memory budget, one thread", "Budget", *header)
    usual = None
    for budget in (None, rows.BUDGET_BYTES):
        found = bench.warm(bench.job(row, budget=budget), ["mxdc"], rounds=2)["mxdc"]
        usual = usual or found["seconds"]
        sizes = mib(found["planned"]), mib(found["measured"])
        verdict = judged(found["seconds"] / usual, row.must, row.stretch)
        table.add(
            f"{mib(budget)} MiB" if budget else "none", *sizes, ms(found["planning"]), ms(found["seconds"]), *verdict
        )
    return table.lines


def memory_table(chosen, memory):
    table = Table(
        "Memory of mxdc beyond its weights and inputs, MiB",
        "Workload",
        "Reported",
        "Peak resident",
        "Allocated by a later call",
    )
    for row in chosen:
        if (found := memory[row.key])["multiply_adds"]:
            table.add(row.title, *(mib(found[key]) for key in ("reported", "measured", "allocated")))
    return table.lines


def start_table(bench, chosen):
    table = Table("Start-up, loading and plans, one thread", "Workload", "MXNet", "mxdc", *VERDICT)

    def add(title, unit, theirs, ours, *targets):
        table.add(title, unit(theirs), unit(ours), *judged(ours / theirs, *targets))

    for row in (row for row in chosen if row in (*rows.COLD, *rows.LOADING, *rows.PLANNED)):
        job = bench.job(row)
        if row in rows.COLD:
            command = [*MXDC, "infer" if row.kind == "infer" else "run", job["graph"], *shape_option(row)]
            theirs, ours = bench.cold([*side_command("mxnet", job), "once"], command)
            add(f"{row.title}, {row.graph}, CPU ms", ms, theirs[0], ours[0], row.must, row.stretch)
            add("- peak resident MiB", mib, theirs[1], ours[1], *row.memory_targets)
        elif row in rows.LOADING:
            found = bench.warm(job, ["mxnet", "mxdc"], figures=False)
            add(f"{row.title}, CPU ms", ms, found["mxnet"]["seconds"], found["mxdc"]["seconds"], row.must, row.stretch)
        else:
            found = bench.warm(job | {"plan_only": True}, ["mxnet", "mxdc"], rounds=0)
            title = f"{row.title}, {row.graph}, batch {row.shape[0]}, MiB"
            add(title, mib, found["mxnet"]["planned"], found["mxdc"]["planned"], row.must, row.stretch)
    return table.lines


def scaling_table(bench, chosen):
    title = "The whole command on 10,000 and on 100,000 nodes"
    table = Table(title, "Graph and command", "CPU ms", "Growth", "Peak resident MiB", "Growth", "Reached")
    for row in chosen:
        graphs = [bench.graph(f"{row.graph}-{nodes}") for nodes in (10_000, 100_000)]
        for command in (["infer"], ["backward", "--plan-only"]):
            small, large = bench.cold(*([*MXDC, *command, graph] for graph in graphs), rounds=2)
            growth = [after / before for before, after in zip(small, large, strict=True)]
            table.add(
                f"{row.title}, `{' '.join(command)}`",
                f"{ms(small[0])} to {ms(large[0])}",
                f"{growth[0]:.1f}",
                f"{mib(small[1])} to {mib(large[1])}",
                f"{growth[1]:.1f}",
                "Must" if max(growth) <= row.must else MISSED,
            )
    return table.lines


def sparse_table(bench, chosen):
    table = Table(
        "A sparse Embedding's forward + backward on 1,000 ids",
        "Rows of 64 values",
        "CPU ms",
        "Allocated by a call, MiB",
    )
    for row in chosen:
        found = bench.warm(bench.job(row), ["mxdc"])["mxdc"]
        table.add(row.title, ms(found["seconds"]), mib(found["allocated"]))
    return table.lines


def blas_kernels():
    """Asked in a child, since this process stays small."""
    question = "import numpy, threadpoolctl; print(threadpoolctl.threadpool_info()[0].get('architecture', 'own'))"
    return subprocess.run([sys.executable, "-c", question], capture_output=True, text=True, check=True).stdout.strip()


def machine():
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu)
    vectors = "AVX-512" if "avx512f" in cpu else "AVX2" if "avx2" in cpu else platform.machine()
    packages = ", ".join(f"{each} {version(each)}" for each in ("numpy", "onnxruntime") if find_spec(each))
    return (
        f"Measured on {name[1] if name else platform.processor()} ({vectors}, {len(CORES)} cores), "
        f"with Python {platform.python_version()}, {packages}. numpy's BLAS ran its {blas_kernels()} kernels."
    )


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="ROW")
    parser.add_argument("--list", action="store_true", help="print the rows' keys")
    parser.add_argument("--write", action="store_true", help="rewrite the tables in docs/performance.md")
    parser.add_argument("--rounds", type=int, default=4, help="turns that each side gets (default 4)")
    parser.add_argument("--one-thread", action="store_true", help="leave out the runs on all cores")
    parser.add_argument("--no-onnx", action="store_true", help="leave out onnxruntime")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the graphs here, and reuse them")
    given = parser.parse_args()
    if given.write and (given.patterns or given.one_thread):
        parser.error("--write needs every row")
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    given.rows = [row for row in rows.ALL if any(fnmatch(row.key, f"{each}*") for each in given.patterns or [""])]
    if not given.rows:
        parser.error("no row matches; --list names them")
    return given


def main():
    given = arguments()
    if given.list:
        print("\n".join(row.key for row in given.rows))
        return 0
    warm, scripts, scaling, sparse = (
        [row for row in given.rows if row in kind] for kind in (rows.WARM, rows.SCRIPTS, rows.SCALING, rows.SPARSE)
    )
    with_onnx, memory, lines = not given.no_onnx and find_spec("onnxruntime") is not None, {}, [machine()]
    print(lines[0])
    if "OPENBLAS_CORETYPE" in os.environ:
        print("OPENBLAS_CORETYPE is set, and does not bind MXNet's oneDNN: see the README here", file=sys.stderr)
    with tempfile.TemporaryDirectory() as temporary:
        folder = given.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, given.rounds)
        compile_mxdc()
        bench.build(sorted({row.graph for row in given.rows if row not in scripts}))
        for threads in sorted({1, 1 if given.one_thread else len(CORES)}):
            lines += warm_tables(bench, warm, threads, with_onnx, memory) + script_table(bench, scripts, threads)
        if rows.BUDGET in given.rows:
            lines += budget_table(bench, rows.BUDGET)
        lines += memory_table(warm, memory) + start_table(bench, given.rows)
        lines += scaling_table(bench, scaling) + sparse_table(bench, sparse)
    if given.write:
        page = PAGE.read_text()
        before, after = page[: page.index(MARKS[0])], page[page.index(MARKS[1]) :]
        PAGE.write_text("\n".join([before + MARKS[0], *lines, "", after]))
    return int(Table.missed)


if __name__ == "__main__":
    sys.exit(main())
