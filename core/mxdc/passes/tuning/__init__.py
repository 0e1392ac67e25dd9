"""The rewrites that make a graph run faster: channels last, folding and fusion. Users never see their result."""

from __future__ import annotations

from mxdc.inference.totals import multiply_adds
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Graph

LEAST_WORK = 2_000_000  # multiply-adds; below this, rewriting and planning again take longer than they save


def is_worth_tuning(graph: Graph, facts: Facts) -> bool:
    heavy = {op for op in graph.ops if op.has_tuned_form}
    return bool(heavy) and sum(multiply_adds(node, facts) for node in graph.nodes if node.op in heavy) >= LEAST_WORK
