"""What real MXNet gave for the examples, in a form that is small enough to keep.

`scripts/record_from_mxnet.py` writes the files, and tests/ops/test_recorded.py replays them.
"""

import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mxdc.arrays import to_dense
from support.differential import Trial, differences
from support.examples import all_examples
from support.pinning_examples import EXAMPLES, SAMPLE_SIZE

FOLDER = Path(__file__).parents[1] / "ops" / "recorded"
RESULTS, DEFAULTS = FOLDER / "results.jsonl", FOLDER / "defaults.jsonl"

_MOST_NUMBERS = 17  # for each array; a prime, so that no axis of an example lines up with it
_QUANTILES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
_SHARE_TOLERANCE = 5 * (0.5 / SAMPLE_SIZE) ** 0.5  # five standard errors of the difference of two shares


class Recording(NamedTuple):
    """`results` has the dtype and shape of each array, with its `values`, or with the `shares` of a random one."""

    key: str  # of `recordable_examples`
    without: list  # the example's attributes that were left to their defaults
    release: str
    inputs: float  # their `checksum`
    results: dict


def recordable_examples():
    """By label, with a number after one that is used again."""
    examples, uses = {}, Counter()
    for example in [*all_examples(), *EXAMPLES]:
        if example.op().refusal or example.op().internal:
            continue
        uses[example.label] += 1
        key = example.label if uses[example.label] == 1 else f"{example.label}#{uses[example.label]}"
        examples[key] = example
    return examples


def leaving_out(example, keys):
    return example._replace(attrs={key: value for key, value in example.attrs.items() if key not in keys})


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_lines(path, items):
    path.write_text("".join(json.dumps(item, separators=(",", ":")) + "\n" for item in items), encoding="utf-8")


def read_recordings():
    return [Recording(*line) for line in read_lines(RESULTS)]


def _folded(array):
    """A small array's values. A larger one is summed up, with weights so that each value's place matters."""
    values = array.astype(np.float64).ravel()
    rows, columns = np.divmod(np.arange(values.size), _MOST_NUMBERS)
    weights = np.cos(rows) + np.sign(np.cos(rows))  # all different, and none near zero
    return np.bincount(columns, values * weights / 2).astype(np.float64)


def _rounded(number):
    short = float(f"{number:.6g}")
    return int(short) if short.is_integer() else short


def checksum(example):
    sums = [np.nan_to_num(_folded(to_dense(value)), posinf=0, neginf=0) for value in example.values()]
    return _rounded(sum(np.abs(each).sum() for each in sums))


def _share_up_to(sample, limit):
    return float(np.mean(sample <= limit + 1e-4 * abs(limit)))  # the margin covers the rounding of the limit


def summary(array, is_random):
    """Random numbers cannot be MXNet's own, so a large sample is pinned by points of its distribution function."""
    described = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if not is_random:
        described["values"] = [_rounded(number) for number in _folded(array)]
    elif array.size >= SAMPLE_SIZE:
        limits = sorted(set(map(_rounded, np.quantile(array.astype(np.float64), _QUANTILES))))
        described["shares"] = [[limit, _rounded(_share_up_to(array, limit))] for limit in limits]
    return described


def departures(ours, recorded):
    """By result, how ours differs from the recorded summary."""
    found = {}
    for name, theirs in recorded.items():
        array = ours[name]
        if [array.dtype.name, list(array.shape)] != [theirs["dtype"], theirs["shape"]]:
            found[name] = f"{array.dtype} {array.shape} against {theirs['dtype']} {theirs['shape']}"
        elif "values" in theirs:
            found |= differences(Trial(None, {name: _folded(array)}, {name: np.float64(theirs["values"])}, ""))
        for limit, share in theirs.get("shares", ()):
            our_share = _share_up_to(array, limit)
            if abs(our_share - share) > _SHARE_TOLERANCE:
                found[name] = f"{our_share:.3f} of the values are at most {limit}, against {share}"
    return found
