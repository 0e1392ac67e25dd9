"""Where the time and the memory of a run go, in the graph that really runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mxdc.inference.totals import multiply_adds
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.planning.plan import NULL, Plan


class RunMemory(NamedTuple):
    """Bytes that a run holds besides its variables and gradients."""

    planned: int  # intermediate entries of the plan that really runs
    workspace: int
    prepared: int  # weights that were folded and laid out once


class Cost(NamedTuple):
    name: str  # of a node, or of an operator
    op: str
    nodes: int
    seconds: float
    multiply_adds: int

    @property
    def gflops(self) -> float | None:
        return 2e-9 * self.multiply_adds / self.seconds if self.multiply_adds and self.seconds else None

    def to_json(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "multiply_adds": self.multiply_adds, "gflops": self.gflops}


def _total(name: str, costs: Sequence[Cost]) -> Cost:
    return Cost(name, name, len(costs), sum(cost.seconds for cost in costs), sum(cost.multiply_adds for cost in costs))


class Profile(NamedTuple):
    nodes: Sequence[Cost]  # in the order in which they run

    @property
    def total(self) -> Cost:
        return _total("total", self.nodes)

    @property
    def operators(self) -> list[Cost]:
        """The cost of each operator, the slowest first."""
        by_op: dict[str, list[Cost]] = {}
        for cost in self.nodes:
            by_op.setdefault(cost.op, []).append(cost)
        return sorted((_total(op, costs) for op, costs in by_op.items()), key=lambda cost: -cost.seconds)

    def to_json(self) -> dict[str, Any]:
        return self.total.to_json() | {
            "operators": [{"op": cost.op, "nodes": cost.nodes} | cost.to_json() for cost in self.operators],
            "nodes": [{"name": cost.name, "op": cost.op} | cost.to_json() for cost in self.nodes],
        }


def work_of(plan: Plan, node: Node) -> int:
    opens = isinstance(node.op, Backward) and node.op.forward.subgraphs
    work = multiply_adds(plan.forward_of[node.index] if opens else node, plan.facts)
    if opens:  # it runs the inner graph again, and then about two products for each
        return 3 * work
    if isinstance(node.op, Backward):  # a product's two operands each cost as much as the product
        work *= sum(plan.reqs[entry] != NULL for entry in node.outputs[:2])
    return work
