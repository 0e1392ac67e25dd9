"""`check` and the emulation against real MXNet 1.9.1, on random graphs with random reqs."""

import json
import subprocess
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import mxdc
from support.oracle import oracle_python, run_in_mxnet
from support.random_graphs import random_case
from support.single import single_model

GRAPHS = 3000
PREDICTIONS = {"null-shared", "add-shared", "head-alias", "add-ignored", "inlined-head", "long-sum"}


def results_from_mxnet(cases, folder):
    """For each case its gradients, or the error as text. MXNet is started again after a crash."""
    described = [
        {
            "graph": case.sketch.document(*case.heads),
            "static_alloc": bool(seed % 2),
            **{key: getattr(case, key) for key in ("reqs", "values", "head_grads", "initial_grads")},
        }
        for seed, case in enumerate(cases)
    ]
    path = folder / "cases.json"
    path.write_text(json.dumps(described, default=np.ndarray.tolist))
    results = []
    while len(results) < len(cases):
        command = [oracle_python(), Path(__file__).with_name("mxnet_gradients.py"), path, str(len(results))]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        results += map(json.loads, done.stdout.splitlines())
        results += ["crashed"] * (len(results) < len(cases))
    return results


def agree(got, want):
    return all(np.allclose(got[name], want[name], rtol=1e-3, atol=1e-4) for name in want)


@pytest.mark.oracle
def test_check_flags_the_graphs_that_mxnet_gets_wrong(tmp_path):
    cases = [random_case(seed) for seed in range(GRAPHS)]
    counts, missed, false_alarms, emulated_wrongly = Counter(), [], [], []
    for seed, (case, result) in enumerate(zip(cases, results_from_mxnet(cases, tmp_path), strict=True)):
        model, options = case.model(), {"static_alloc": bool(seed % 2), "grad_req": case.reqs}
        findings = mxdc.check(model, **options)
        rules = {finding.rule for finding in findings}
        serious = {finding.rule for finding in findings if finding.severity != "note"}
        is_right = not isinstance(result, str) and agree(result, case.reference()[1])
        verdict = "flagged" if serious & PREDICTIONS else "noted" if "long-sum" in rules else "silent"
        counts["right" if is_right else "raises" if isinstance(result, str) else "wrong", verdict] += 1
        missed += [seed] * (not is_right and verdict == "silent")
        false_alarms += [seed] * (is_right and verdict == "flagged")
        if not isinstance(result, str) and "long-sum" not in rules:
            given = {"head_grads": case.head_grads, "initial_grads": case.initial_grads}
            emulated = mxdc.emulate_mxnet(mxdc.plan(model, **options), **given).gradients
            repeatable = {name: grad for name, grad in emulated.items() if not np.isnan(grad).any()}
            emulated_wrongly += [seed] * (not agree(result, repeatable) and "head-alias" not in rules)
    print(sorted(counts.items()), "missed", missed, "false alarms", false_alarms, "emulated wrongly", emulated_wrongly)
    assert missed == []
    assert len(false_alarms) <= 0.02 * sum(count for (outcome, _), count in counts.items() if outcome == "right")
    assert len(emulated_wrongly) <= 0.01 * GRAPHS


POOLING_IN_MXNET = """
import json, sys
import mxnet as mx

for size, attrs in json.loads(sys.argv[1]):
    x = mx.nd.ones((1, 1, size, size))
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.Pooling(x, **attrs)
    y.backward()
    print(abs(y.sum() - x.grad.sum()).asscalar() > 1e-3)  # an average is linear, so these sums are equal
"""


@pytest.mark.oracle
def test_check_flags_exactly_the_averages_whose_gradient_mxnet_loses():
    window = {"pool_type": "avg", "pooling_convention": "full"}
    cases = [
        (size, window | {"kernel": [kernel] * 2, "stride": [stride] * 2, "pad": [pad] * 2})
        for size, kernel, stride, pad in product(range(4, 12), (3, 4), (1, 2, 3), (0, 1))
    ]
    wrong = [line == "True" for line in run_in_mxnet(POOLING_IN_MXNET, json.dumps(cases)).split()]
    findings = [mxdc.check(single_model("Pooling", [(1, 1, size, size)], attrs)) for size, attrs in cases]
    assert any(wrong)
    assert ["wrong-gradient" in {each.rule for each in found} for found in findings] == wrong
