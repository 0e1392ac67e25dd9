"""Times reading a plain numeric table, as a multiple of `numpy.loadtxt`. The limit is 3."""

import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import mxdc

LIMIT = 3
TABLES = [(200_000, 10, "%.6g"), (5_000, 784, "%d"), (1_000_000, 1, "%.4f")]


def best_seconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=1, repeat=5))


def main(folder):
    graph = folder / "graph.json"
    graph.write_text('{"nodes": [{"op": "null", "name": "data", "inputs": []}], "heads": [[0, 0, 0]]}')
    model = mxdc.load(graph)
    table = folder / "rows.csv"
    ratios = []
    for rows, columns, spelling in TABLES:
        np.savetxt(table, np.random.default_rng(0).uniform(0, 255, (rows, columns)), spelling, ",")
        ours = best_seconds(partial(mxdc.with_input_files, model, {"data": table}))
        ratios.append(ours / best_seconds(partial(np.loadtxt, table, delimiter=",")))
        print(f"{rows:,} x {columns} as {spelling}: {ours:.2f} s, {ratios[-1]:.1f} times numpy.loadtxt")
    return max(ratios) > LIMIT


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
