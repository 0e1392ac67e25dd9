"""Record real MXNet's results and declared defaults in tests/ops/recorded.

`python scripts/record_from_mxnet.py` records everything, and with the names of operators only those.
"""

# ruff: noqa: E402
import json
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from mxdc.diagnostics import MxdcError
from mxdc.hazards.mxnet.build import MEASURED_RELEASES
from mxdc.ops.base.registry import find
from mxdc.ops.base.scope import OpError
from support import recordings
from support.comparable import draws_numbers, gradient_is_wrong_in_mxnet, outputs_are_comparable
from support.differential import run_in_mxdc, run_in_release, run_trials
from support.oracle import run_in_mxnet
from support.recordings import Recording, checksum, departures, leaving_out, summary


def optional_keys(example):
    """As many of its attributes as can be left out together. A sample keeps its size."""
    keys = []
    for key in example.attrs:
        if key in ("num_args", "op_type") or (example.op().random and key in ("shape", "size")):
            continue
        try:
            shorter = leaving_out(example, [*keys, key])
            if len(shorter.op().inputs) == len(example.inputs) and not shorter.op().refusal:
                run_in_mxdc(shorter)
                keys.append(key)
        except (OpError, MxdcError):
            continue
    return keys


def cases_of(examples):
    """Each example as it is, and again with its defaults unless another case is the same."""
    cases = [(key, [], example) for key, example in examples.items()]
    seen = {repr(example) for example in examples.values()}
    for key, example in examples.items():
        without = optional_keys(example)
        shorter = leaving_out(example, without)
        if without and repr(shorter) not in seen:
            seen.add(repr(shorter))
            cases.append((key, without, shorter))
    return cases


def trials_of(examples, folder):
    """Each one's trial and release. MXNet 2 also gets the classic examples that MXNet 1 cannot run."""
    found = {}
    for trial in run_trials(examples, folder):
        found[id(trial.example)] = trial, "2.0.0b1" if trial.example.dialect.np_shape else "1.9.1"
    refused = [trial.example for trial, release in found.values() if not trial.theirs and release == "1.9.1"]
    for trial in run_in_release(refused, folder / "again", "2.0.0b1"):
        found[id(trial.example)] = trial, "2.0.0b1"
    return [found[id(example)] for example in examples]


def results_of(trial):
    """All that MXNet gave, except the gradients that it is known to get wrong."""
    if not outputs_are_comparable(trial.example):
        return {}
    is_random = draws_numbers(trial.example.op())
    results = {name: summary(array, is_random) for name, array in trial.theirs.items()}
    wrong = [name for name in departures(trial.ours, results) if not name.startswith("output")]
    if wrong and gradient_is_wrong_in_mxnet(trial.example):
        return {name: result for name, result in results.items() if name not in wrong}
    return results


def record_results(names):
    examples = recordings.recordable_examples()
    chosen = {key: example for key, example in examples.items() if not names or example.op_name in names}
    kept = []
    if names:
        kept = [each for each in recordings.read_recordings() if each.key in examples and each.key not in chosen]
    cases = cases_of(chosen)
    with tempfile.TemporaryDirectory() as folder:
        trials = trials_of([example for _, _, example in cases], Path(folder))
    for (key, without, example), (trial, release) in zip(cases, trials, strict=True):
        if not trial.theirs:
            print(f"MXNet cannot run {example.label}: {trial.failure.strip()[-100:]!r}")
        kept.append(Recording(key, without, release, checksum(example), results_of(trial)))
    recordings.write_lines(recordings.RESULTS, sorted(kept, key=lambda each: (each.key, each.without)))


def record_defaults():
    """A line for each of our operators, or two where the releases or its names differ."""
    lines = {}
    for release in MEASURED_RELEASES:
        declared = json.loads(run_in_mxnet(TESTS / "support" / "mxnet_worker.py", "defaults", release=release))
        for name, defaults in declared.items():
            op = find(name)
            if op and defaults:
                line = lines.setdefault((op.name, json.dumps(defaults)), [op.name, [], defaults])
                line[1] = sorted({*line[1], release})
    recordings.write_lines(recordings.DEFAULTS, [lines[key] for key in sorted(lines)])


if __name__ == "__main__":
    record_results(sys.argv[1:])
    if len(sys.argv) == 1:
        record_defaults()
