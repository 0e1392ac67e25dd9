"""The role of each variable, decided by the input slots of the operators that read it."""

from __future__ import annotations

from typing import Literal

from mxdc.ir.graph import Graph

Role = Literal["input", "label", "weight", "aux"]

# When slots disagree the later role wins: a tensor that is both data and a label has to be given.
PRECEDENCE: dict[Role, int] = {"label": 0, "input": 1, "weight": 2, "aux": 3}


def roles_by_place(graph: Graph) -> dict[int, Role]:
    """Return the roles by variable entry, looking through operators that only rearrange (reshape, cast, concat)."""
    roles: dict[int, Role] = dict.fromkeys(graph.heads, "input")
    for node in reversed(graph.nodes):
        op = node.op
        if op.is_variable:
            roles.setdefault(node.entry, "input")
            continue
        places = op.roles()
        if op.rearranges and (passed := roles.get(node.entry, "input")) != "input":
            places = [passed if place == "input" else place for place in places]
        for entry, role in zip(node.inputs, places, strict=True):
            old = roles.get(entry)
            if old is None or PRECEDENCE[role] > PRECEDENCE[old]:
                roles[entry] = role
    return {node.entry: roles[node.entry] for node in graph.variables}
