"""`check`, the emulation and `repair` against real MXNet 1.9.1. MXDC_SEARCH=FIRST:COUNT picks the search's seeds."""

import json
import os
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import mxdc
from support.fault_scores import scores
from support.fault_search import random_job
from support.faulty_graphs import pairs
from support.mxnet_gradients import Job
from support.oracle import run_in_mxnet
from support.random_graphs import random_case
from support.single import single_model

FIRST, COUNT = map(int, os.environ.get("MXDC_SEARCH", "10000:500").split(":"))


def hold_to_the_rates(jobs):
    found = scores(jobs)
    # These would go wrong in the branch that their condition happens not to take.
    lucky = [
        score for score in found if score.outcome == "right" and score.is_spared and score.rules == {"stale-branch"}
    ]
    wrong = [score for score in found if score.outcome == "wrong"]
    right = [score for score in found if score.outcome == "right" and score not in lucky]
    print(Counter((score.outcome, "flagged" if score.rules else "silent", score.is_repaired) for score in found))
    print("right only for the branch taken:", len(lucky))
    print("emulated wrongly:", [index for index, score in enumerate(found) if not score.is_emulated])
    assert len(wrong) >= len(jobs) / 10
    assert sum(bool(score.rules) for score in wrong) >= 0.98 * len(wrong)
    assert sum(bool(score.rules) for score in right) <= 0.03 * len(right)
    assert sum(score.is_repaired for score in wrong) >= 0.9 * len(wrong)
    assert sum(not score.is_emulated for score in found) <= 0.01 * len(jobs)


@pytest.mark.oracle
def test_a_search_over_all_measured_operators():
    hold_to_the_rates([random_job(seed) for seed in range(FIRST, FIRST + COUNT)])


@pytest.mark.oracle
def test_a_search_over_graphs_rich_in_shared_entries():
    jobs = []
    for seed in range(FIRST, FIRST + COUNT):
        case = random_case(seed)
        graph = case.sketch.document(*case.heads)
        jobs.append(Job(graph, case.values, case.reqs, case.head_grads, case.initial_grads, bool(seed % 2)))
    hold_to_the_rates(jobs)


@pytest.mark.oracle
def test_mxnet_fails_on_each_faulty_graph_and_on_neither_its_repair_nor_its_look_alike():
    faulty = {name: pair.faulty for name, pair in pairs().items()}
    sound = {name: pair.sound for name, pair in pairs().items() if pair.sound}
    found = scores([*faulty.values(), *sound.values()])
    for name, score in zip(faulty, found, strict=False):
        assert (score.outcome != "right", score.is_emulated, score.is_repaired) == (True, True, True), (name, score)
    assert [name for name, score in zip(sound, found[len(faulty) :], strict=True) if score.outcome != "right"] == []


STORY_IN_MXNET = """
import sys
import mxnet as mx

net = mx.gluon.SymbolBlock.imports(sys.argv[1] + ".json", ["data"], sys.argv[1] + ".params")
net.collect_params().setattr("grad_req", "null")
net.hybridize(static_alloc=True)
x = mx.nd.array([0.1, 0.4, 0.7, 1.0])
x.attach_grad()
with mx.autograd.record():
    y = net(x)
y.backward()
print(*x.grad.asnumpy())
"""


@pytest.mark.oracle
def test_mxnet_gets_the_readmes_gradient_right_after_the_repair(cli):
    cli("trace", Path(__file__).parents[2] / "samples" / "shared_gradient.py")
    assert cli("repair", "-o", "mended.json").status == 0
    before, after = (np.float64(run_in_mxnet(STORY_IN_MXNET, stem).split()) for stem in ("graph", "mended"))
    point = np.array([0.1, 0.4, 0.7, 1.0])
    expected = 2 * (np.sin(point) + 0.5) * np.cos(point)
    assert not np.allclose(before, expected, rtol=1e-3)
    np.testing.assert_allclose(after, expected, rtol=1e-5)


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
