"""Keeping a plan within a memory budget, with as little recomputation as the search finds."""

from __future__ import annotations

from functools import cache, cached_property

from mxdc.diagnostics import MxdcError, byte_size
from mxdc.planning.checkpoints import Checkpoints
from mxdc.planning.eviction import Costs, OverLimit, Simulation
from mxdc.planning.plan import Plan
from mxdc.planning.recompute import with_recomputation
from mxdc.planning.repeats import with_repeats

_LIMIT_RATIO = 0.96  # the ratio of each limit tried to the one before
_RUNGS = 128
_MOST_BISECTED = 1500  # forward nodes; on a larger graph, only the limits that beat checkpointing are tried
_CORRECTIONS = 3
_MIB = 1 << 20


class Search:
    """The limits tried do not depend on the budget, so the reported minimum can always be met."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.costs = Costs(plan)
        self.checkpoints = Checkpoints(self.costs)
        self.at = cache(self._at)
        self.is_large = len(self.costs.forward) > _MOST_BISECTED

    def _limit(self, rung: int) -> float:
        """The first limit is above the plan's own peak, since the simulation does nothing in place."""
        return 1.5 * self.plan.memory.lower_bound * _LIMIT_RATIO**rung

    def _rung_below(self, size: int) -> int:
        return next((rung for rung in range(_RUNGS) if self._limit(rung) < size), _RUNGS)

    def _at(self, rung: int) -> Plan | None:
        try:
            return with_repeats(self.plan, Simulation(self.costs, self._limit(rung)).run())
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

    def _checkpointed(self, limit: float) -> Plan | None:
        repeats = self.checkpoints.repeats(limit)
        return None if repeats is None else with_repeats(self.plan, repeats)

    def _checkpointed_within(self, budget: int) -> Plan | None:
        """A limit leaves out the gradients, so it is lowered by as much as its plan turns out to exceed the budget."""
        limit = float(budget)
        for _ in range(_CORRECTIONS):
            plan = self._checkpointed(limit)
            if plan is None or plan.memory.planned <= budget:
                return plan
            limit -= plan.memory.planned - budget
        return None

    @cached_property
    def _cheaply_recomputed(self) -> Plan:
        return with_recomputation(self.plan)

    def least(self) -> Plan:
        plans = [self.plan, self._cheaply_recomputed, self._checkpointed(self.checkpoints.least_limit()) or self.plan]
        if not self.is_large or self.at(self._rung_below(min(plan.memory.planned for plan in plans))):
            plans += self._around(self._first_limit(0))
        return min(plans, key=lambda plan: plan.memory.planned)

    def within(self, budget: int) -> Plan:
        """Return the cheapest plan that fits, or the smallest if none does."""
        checkpointed = self._checkpointed_within(budget)
        simulated = [self.at(self._rung_below(budget))] if self.is_large else self._around(self._first_limit(budget))
        plans = [self._cheaply_recomputed, *simulated, checkpointed]
        fitting = [plan for plan in plans if plan is not None and plan.memory.planned <= budget]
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
