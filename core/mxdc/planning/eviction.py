"""Simulating a plan under a memory limit: forward values are evicted when memory is short, and recomputed when read.

Values that are large, cheap to recompute and not needed soon go first. This is the heuristic of dynamic tensor
rematerialization, except that the plan's future is known.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from mxdc.inference.totals import multiply_adds
from mxdc.ir.graph import Node
from mxdc.planning.plan import Plan
from mxdc.planning.repeats import Rerun, can_repeat

_MULTIPLY_ADDS_PER_BYTE = 4  # that take as long as a kernel takes to read or write one
_SLACK = 0.03  # the share of the limit freed in addition, so that not every node starts a search
_MOST_RUNS = 6  # times the forward pass's nodes; a limit that takes more counts as not met
# Each search for room visits every forward node. On a large graph, a limit that takes many also counts as not met.
_MOST_VISITS = 500_000


class OverLimit(Exception):
    pass


class Costs:
    """The data that all simulations of one plan share. Lists are indexed by entry or by node."""

    def __init__(self, plan: Plan) -> None:
        graph = plan.graph
        self.plan = plan
        self.running = [node for node in graph.nodes if plan.runs[node.index]]
        self.forward = [node for node in self.running if node.index < plan.forward_nodes]
        self.sizes = [0 if buffer is None else buffer.size for buffer in plan.buffer_of]
        self.reads = [[entry for entry in dict.fromkeys(read) if self.sizes[entry]] for read in plan.reads]
        self.writes = [[entry for entry in node.outputs if self.sizes[entry]] for node in graph.nodes]
        self.work = [self._work(node) for node in graph.nodes[: plan.forward_nodes]]
        self.uses: list[list[int]] = [[] for _ in self.sizes]  # the indices of the readers, the last first
        for node in reversed(self.running):
            for entry in self.reads[node.index]:
                self.uses[entry].append(node.index)
        repeatable = [node for node in self.forward if can_repeat(node, plan.facts)]
        self.droppable = {entry for node in repeatable for entry in self.writes[node.index]}.difference(graph.heads)

    def _work(self, node: Node) -> float:
        moved = sum(self.sizes[entry] for entry in (*self.reads[node.index], *self.writes[node.index]))
        return 1 + multiply_adds(node, self.plan.facts) + (0 if node.op.view else moved * _MULTIPLY_ADDS_PER_BYTE)


class Simulation:
    """It gives each entry a buffer of its own, so the planner needs no more than it counts."""

    def __init__(self, costs: Costs, limit: float) -> None:
        self.costs = costs
        self.limit = limit
        self.now = 0  # the index of the plan's node that is about to run
        self.held: set[int] = set()
        self.bytes = 0
        self.pinned = [0] * len(costs.sizes)
        self.uses = [uses.copy() for uses in costs.uses]
        self.repeats: dict[int, list[Rerun]] = {}
        self.runs_left = _MOST_RUNS * len(costs.forward)
        self.searches_left = _MOST_VISITS // max(len(costs.forward), 1)

    def run(self) -> dict[int, list[Rerun]]:
        """Raises `OverLimit`."""
        costs = self.costs
        for node in costs.running:
            self.now = node.index
            self._compute(node)
            for entry in costs.reads[node.index]:
                self.uses[entry].pop()
            if node.index >= costs.plan.forward_nodes:  # a forward value may still help to recompute another
                touched = (*costs.reads[node.index], *costs.writes[node.index])
                self._drop(entry for entry in touched if not self.uses[entry] and not self._is_forward(entry))
        return self.repeats

    def _is_forward(self, entry: int) -> bool:
        return self.costs.plan.graph.producers[entry].index < self.costs.plan.forward_nodes

    def _compute(self, target: Node) -> None:
        """Run a node, after recomputing its missing inputs. This is a loop, since such chains are long."""
        costs = self.costs
        stack: list[tuple[Node, list[int]]] = [(target, [])]  # each with the inputs that it has pinned
        while stack:
            node, pinned = stack[-1]
            missing = [entry for entry in costs.reads[node.index] if entry not in self.held]
            for entry in costs.reads[node.index]:
                if entry in self.held and entry not in pinned:
                    pinned.append(entry)
                    self.pinned[entry] += 1
            if missing:  # the latest first: the others may lie on its longer chain
                stack.append((costs.plan.graph.producers[max(missing)], []))
                continue
            stack.pop()
            self._write(node, is_repeat=node is not target)
            for entry in pinned:
                self.pinned[entry] -= 1

    def _write(self, node: Node, is_repeat: bool) -> None:
        made = [entry for entry in self.costs.writes[node.index] if entry not in self.held]
        size = sum(self.costs.sizes[entry] for entry in made)
        reused = size if node.op.view else 0
        if self.bytes + size - reused > self.limit:
            self._make_room(size - reused)
        self.held.update(made)
        self.bytes += size
        if is_repeat:
            self.repeats.setdefault(self.now, []).append(Rerun(node, made))
            self.runs_left -= 1
            if self.runs_left < 0:
                raise OverLimit

    def _drop(self, entries: Iterable[int]) -> None:
        for entry in self.held.intersection(entries):
            self.held.remove(entry)
            self.bytes -= self.costs.sizes[entry]

    def _make_room(self, size: int) -> None:
        costs = self.costs
        self.searches_left -= 1
        if self.searches_left < 0:
            raise OverLimit
        needed_at, behind, ahead = self._eviction_costs()
        free = [entry for entry in self.held if not self.pinned[entry] and entry not in costs.plan.graph.heads]
        candidates = sorted(
            (entry for entry in free if entry in costs.droppable and not self._is_read_in_forward(entry)),
            key=lambda entry: (behind[entry] + ahead[entry]) / (costs.sizes[entry] * (needed_at[entry] - self.now + 1)),
        )
        self._drop(entry for entry in candidates if needed_at[entry] == inf)
        neighbours: set[int] = set()  # whose cost has just risen
        for entry in candidates:
            if self.bytes + size <= self.limit * (1 - _SLACK):
                return
            if entry in self.held and entry not in neighbours:
                self._drop([entry])
                neighbours.update(costs.reads[costs.plan.graph.producers[entry].index])
                neighbours.update(each for reader in costs.plan.graph.readers[entry] for each in reader.outputs)
        if self.bytes + size > self.limit:
            if self.held.isdisjoint(candidates):
                raise OverLimit
            self._make_room(size)

    def _is_read_in_forward(self, entry: int) -> bool:
        """Nodes run again only in the backward phase."""
        return bool(self.uses[entry]) and self.uses[entry][-1] < self.costs.plan.forward_nodes

    def _eviction_costs(self) -> tuple[dict[int, float], dict[int, float], dict[int, float]]:
        """Return by forward entry its next use, and the cost of the missing values before and after it."""
        costs = self.costs
        held = self.held
        done = [node for node in costs.forward if node.index < self.now]
        behind: dict[int, float] = {}
        for node in done:
            before = max([behind[entry] for entry in costs.reads[node.index] if entry not in held], default=0)
            for entry in costs.writes[node.index]:
                behind[entry] = costs.work[node.index] + before
        needed_at = {entry: self.uses[entry][-1] if self.uses[entry] else inf for entry in behind}
        ahead = dict.fromkeys(behind, 0.0)
        for node in reversed(done):
            for missing in costs.writes[node.index]:
                if missing not in held and needed_at[missing] != inf:
                    for entry in costs.reads[node.index]:
                        needed_at[entry] = min(needed_at[entry], needed_at[missing])
                        ahead[entry] = max(ahead[entry], costs.work[node.index] + ahead[missing])
        return needed_at, behind, ahead
