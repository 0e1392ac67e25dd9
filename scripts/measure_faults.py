"""Measure the backward of every operator in real MXNet, and rewrite the table that `mxdc check` reads.

    python scripts/measure_faults.py [OPERATOR...]

With names, only their lines change. All take about ten minutes. MXNet is got as `pytest -m oracle` gets it.
Run `scripts/faults_page.py` afterwards.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from measuring.forms import all_forms
from measuring.judging import judged
from measuring.probes import Bench
from measuring.tabulating import Trial, table_line

import mxdc
import support
from mxdc.hazards.mxnet.build import MEASURED_RELEASES
from mxdc.hazards.mxnet.measured import TABLE
from support.mxnet_gradients import ask_mxnet
from support.oracle import run_in_mxnet

# These have a second backward kernel, which runs in builds without oneDNN and on other dtypes than float32.
WITH_ONEDNN_BACKWARD = {
    "Activation", "BatchNorm", "Concat", "Convolution", "Deconvolution", "FullyConnected", "LRN", "LayerNorm",
    "LeakyReLU", "Pooling", "RNN", "_copy", "log_softmax", "softmax",
}  # fmt: skip


def spellings(benches, release):
    """By bench, the name that this release knows its operator under."""
    known = json.loads(run_in_mxnet(Path(support.__file__).with_name("mxnet_worker.py"), "defaults", release=release))
    found = {}
    for bench in benches:
        if names := [name for name in (bench.example.op_name, bench.op.name, *bench.op.aliases) if name in known]:
            found[bench] = names[0]
    return found


def verdicts(spelled, release, onednn):
    """By bench, for those that this release can run."""
    jobs = [bench.jobs(spelling) for bench, spelling in spelled.items()]
    answers = ask_mxnet([list(group.values()) for group in jobs], release, onednn)
    found = {}
    for bench, questions, group in zip(spelled, jobs, answers, strict=True):
        if verdict := judged(bench, dict(zip(questions, group, strict=True))):
            found[bench] = verdict
    return found


def trials_in(release, benches):
    spelled = spellings(benches, release)
    found = verdicts(spelled, release, onednn=True)
    faulty = [bench for bench, verdict in found.items() if verdict.faults]
    doubtful = [*faulty, *(bench for bench in found if bench.op.name in WITH_ONEDNN_BACKWARD)]
    again = verdicts({bench: spelled[bench] for bench in doubtful}, release, onednn=False)
    print(f"{release}: {len(found)} forms, {len(faulty)} with a fault", flush=True)
    return [Trial(bench, verdict, again.get(bench, verdict).faults) for bench, verdict in found.items()]


def main(names):
    benches = [Bench(form) for form in all_forms() if not names or form.op().name in names]
    if unknown := set(names).difference(bench.op.name for bench in benches):
        sys.exit(f"there is no form to measure of {', '.join(sorted(unknown))}")
    trials = {}
    for release in MEASURED_RELEASES:
        for trial in trials_in(release, benches):
            trials.setdefault(trial.bench.op.name, {}).setdefault(release, []).append(trial)
    old = map(json.loads, TABLE.read_text().splitlines()) if names else ()
    lines = {line["op"]: line for line in old if line["op"] not in names}
    lines |= {name: table_line(name, by_release) for name, by_release in trials.items()}
    TABLE.write_text("".join(json.dumps(lines[name]) + "\n" for name in sorted(lines)))


if __name__ == "__main__":
    with mxdc.listening(lambda _: None):
        main(sys.argv[1:])
