"""Static = dynamic = an independent reference, on random graphs with shared entries and random reqs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mxdc
from mxdc.planning import assembly
from mxdc.planning.checker import check_plan
from mxdc.runs.as_planned import run_as_planned, starting_values
from mxdc.runs.starting_values import named_gradients
from support.random_graphs import random_case


def assert_matches_reference(seed):
    case = random_case(seed, "float64")
    model, (_, expected) = case.model(), case.reference()
    given_grads = {"head_grads": case.head_grads, "initial_grads": case.initial_grads}
    for static_alloc in (True, False):
        planned = mxdc.plan(model, static_alloc=static_alloc, grad_req=case.reqs)
        plan = planned.inner.plan
        poisoned = run_as_planned(plan, starting_values(model.inner, plan, 0), 0, **given_grads, poison=True)[1]
        for gradients in (named_gradients(plan, poisoned), mxdc.backward(planned, **given_grads)):
            assert gradients.keys() == expected.keys()
            for name, gradient in gradients.items():
                np.testing.assert_allclose(gradient, expected[name], rtol=1e-9, atol=1e-9)
        assert check_plan(plan) == []
        assert plan.memory.lower_bound <= plan.memory.planned <= plan.memory.unshared


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_both_allocators_match_the_reference(seed):
    assert_matches_reference(seed)


def test_the_property_fails_with_mxnets_rule_in_the_planner(monkeypatch):
    assign_reqs = assembly.assign_reqs

    def stamping_the_users_req_on_every_gradient_entry(full, options):
        live = assign_reqs(full, options)
        for index, gradient in enumerate(live.gradients):
            if gradient.req == "add" and not full.graph.producers[gradient.entry].is_variable:
                live.reqs[gradient.entry], live.gradients[index] = "add", gradient._replace(direct=True)
        return live

    def stamping_null(full, options):
        live = assign_reqs(full, options)
        for gradient in live.gradients:
            if gradient.req == "null":
                live.reqs[gradient.entry] = "null"
        return live

    for faulty in (stamping_the_users_req_on_every_gradient_entry, stamping_null):
        monkeypatch.setattr(assembly, "assign_reqs", faulty)
        with pytest.raises((AssertionError, mxdc.MxdcError)):
            for seed in range(100):
                assert_matches_reference(seed)
