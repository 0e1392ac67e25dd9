"""The function that stands for a node that could not be written."""

from __future__ import annotations

from mxdc.exporters.conversion import operator_label
from mxdc.exporters.pytorch.printing import INDENT, comment_lines, literal_lines, wrapped
from mxdc.exporters.pytorch.spelling import GLOBAL_NAMES, Identifiers, string_literal
from mxdc.ir.facts import Facts
from mxdc.ir.graph import Node
from mxdc.ir.shapes import shape_text


def stub_lines(name: str, node: Node, facts: Facts, reason: str) -> list[str]:
    """Every text of the graph goes in as a quoted string."""
    op = node.op
    identifiers = Identifiers(GLOBAL_NAMES)
    arguments = ", ".join(f"{identifiers.new(slot)}: Tensor" for slot in op.inputs)
    result = "Tensor" if len(node.outputs) == 1 else f"tuple[{', '.join('Tensor' for _ in node.outputs)}]"
    attributes = ", ".join(f"{key}={value}" for key, value in op.text.items() if not key.startswith("__"))
    results = ", ".join(f"{facts.dtypes[entry]} {shape_text(facts.shapes[entry])}" for entry in node.outputs)
    task = string_literal(f"{operator_label(op)}({attributes})")[1:-1]
    message = string_literal(f"{node.name} was not ported: {operator_label(op)} {reason}")
    return [
        *wrapped(f"def {name}({arguments}) -> {result}:", ""),
        *comment_lines(f"TODO: write MXNet's {task}, which gives {results}.", f"{INDENT}# ", f"{INDENT}# "),
        *literal_lines("raise NotImplementedError(", [message], ")", INDENT),
    ]
