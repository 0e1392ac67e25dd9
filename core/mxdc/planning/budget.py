"""Keeping a plan within a memory budget, with as little recomputation as the search finds."""

from __future__ import annotations

from functools import cache

from mxdc.diagnostics import MxdcError, byte_size
from mxdc.planning.eviction import Costs, OverLimit, Simulation
from mxdc.planning.plan import Plan
from mxdc.planning.recompute import with_recomputation
from mxdc.planning.repeats import with_repeats

_LIMIT_RATIO = 0.96  # the ratio of each limit tried to the one before
_RUNGS = 128
_MIB = 1 << 20


class Search:
    """The limits tried do not depend on the budget, so the reported minimum can always be met."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.costs = Costs(plan)
        self.at = cache(self._at)

    def _at(self, rung: int) -> Plan | None:
        """The first limit is above the plan's own peak, since the simulation does nothing in place."""
        limit = 1.5 * self.plan.memory.lower_bound * _LIMIT_RATIO**rung
        try:
            return with_repeats(self.plan, Simulation(self.costs, limit).run())
        except OverLimit:
            return None

    def _first_limit(self, budget: int) -> int:
        """Bisect for the first limit whose plan fits the budget, or that has no plan."""
        low, high = 0, _RUNGS
        while low < high:
            middle = (low + high) // 2
            plan = self.at(middle)
            if plan is None or plan.memory.planned <= budget:
                high = middle
            else:
                low = middle + 1
        return low

    def _around(self, rung: int) -> list[Plan]:
        """The heuristic is not monotonic, so a limit's neighbours may do better."""
        near = (self.at(each) for each in range(max(rung - 2, 0), rung + 2))
        return [plan for plan in near if plan is not None]

    def least(self) -> Plan:
        plans = [self.plan, with_recomputation(self.plan), *self._around(self._first_limit(0))]
        return min(plans, key=lambda plan: plan.memory.planned)

    def within(self, budget: int) -> Plan:
        """Return the cheapest plan that fits, or the smallest if none does."""
        plans = [with_recomputation(self.plan), *self._around(self._first_limit(budget))]
        fitting = [plan for plan in plans if plan.memory.planned <= budget]
        return min(fitting, key=self._extra_work) if fitting else self.least()

    def _extra_work(self, plan: Plan) -> float:
        return sum(self.costs.work[plan.forward_of[node.index].index] for node in plan.repeated)


def budget_option(size: int) -> str:
    """Return the option `--memory-budget` with a round size of at least this many bytes."""
    return f"--memory-budget {-(-size // _MIB)}MiB" if size >= 10 * _MIB else f"--memory-budget {size}"


def within_budget(plan: Plan, budget: int) -> Plan:
    if plan.memory.planned <= budget:
        return plan
    found = Search(plan).within(budget)
    least = found.memory.planned
    if least > budget:
        raise MxdcError(
            "memory-budget",
            f"no plan was found that keeps to {byte_size(budget)}; the least is {byte_size(least)}",
            notes=[f"without recomputing, it takes {byte_size(plan.memory.planned)}"],
            help=f"give {budget_option(least)}, or use a smaller batch",
        )
    return found
