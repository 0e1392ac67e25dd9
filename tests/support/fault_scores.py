"""How `check`, the emulation and `repair` fare against real MXNet 1.9.1 on a list of jobs."""

import json
from typing import NamedTuple

import numpy as np

import mxdc
from mxdc.formats.symbol_writer import graph_text
from support.fault_search import model_of
from support.mxnet_gradients import agree, ask_mxnet

GROUP = 10  # jobs to a process
NOT_ABOUT_MXNET = {"zero-gradient", "fixed-gamma", "negative-variance", "fallback", "dense-gradient"}


class Score(NamedTuple):
    outcome: str  # right, wrong, raises, or "other outputs" where there is nothing to compare
    rules: set
    is_emulated: bool  # the emulation's numbers, where it gives any, are MXNet's
    is_spared: bool  # a fault is flagged, and the emulation finds that these values do not meet it
    is_repaired: bool | None = None
    error: str = ""


def _answers(jobs):
    groups = [jobs[start : start + GROUP] for start in range(0, len(jobs), GROUP)]
    return [answer for group in ask_mxnet(groups) for answer in group]


def _options(job):
    return {"static_alloc": job.static_alloc, "train": job.training, "grad_req": job.reqs}


def _is_close(got, want):
    return agree(got, want, tolerance=1e-3)


def _outcome(job, answer):
    if answer.error:
        return "raises"
    model = model_of(job)
    if not all(map(_is_close, answer.outputs, mxdc.run(model, train=job.training).values())):
        return "other outputs"
    true = mxdc.backward(mxdc.plan(model, **_options(job)), head_grads=job.head_grads, initial_grads=job.old_grads)
    return "right" if all(_is_close(answer.grads[name], grad) for name, grad in true.items()) else "wrong"


def _score(job, answer):
    model = model_of(job)
    rules = {each.rule for each in mxdc.check(model, **_options(job)) if each.severity != "note"} - NOT_ABOUT_MXNET
    outcome = _outcome(job, answer)
    if outcome not in ("right", "wrong"):
        return Score(outcome, rules, True, False, error=answer.error)
    plan = mxdc.plan(model, **_options(job))
    emulation = mxdc.emulate_mxnet(plan, head_grads=job.head_grads, initial_grads=job.old_grads)
    # Under write the emulation starts from zeros, and MXNet here from what the buffers held.
    comparable = [name for name, grad in emulation.gradients.items() if not np.isnan(grad).any()]
    written = [name for name in comparable if job.reqs[name] == "write"]
    shifts = {name: [0, job.old_grads[name]] if name in written else [0] for name in comparable}
    is_emulated = all(
        any(_is_close(answer.grads[name], emulation.gradients[name] + shift) for shift in shifts[name])
        for name in comparable
    )
    return Score(outcome, rules, is_emulated, bool(rules) and not emulation.differing)


def scores(jobs):
    """Each graph on which MXNet goes wrong or raises is repaired, and run there again."""
    found = [_score(job, answer) for job, answer in zip(jobs, _answers(jobs), strict=True)]
    failing = [index for index, score in enumerate(found) if score.outcome in ("wrong", "raises")]
    repaired = []
    for index in failing:
        job = jobs[index]
        graph = mxdc.repair(model_of(job), **_options(job)).model.graph
        repaired.append(job._replace(graph=json.loads(graph_text(graph))))
    for index, answer in zip(failing, _answers(repaired), strict=True):
        is_right = _outcome(jobs[index], answer) == "right"
        found[index] = found[index]._replace(is_repaired=is_right, error=found[index].error or answer.error)
    return found
