"""Writing a `foreach` of a known length out step by step.

The planner then keeps each step's values for the gradient, every call is bound once, and what does not depend on the
state is computed once for all steps. As in `rewrite`, new nodes are appended, so variables keep their entries.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from mxdc.arrays import DENSE, Spec
from mxdc.inference.infer import infer_call
from mxdc.inference.subgraphs import inner_facts
from mxdc.ir.builder import GraphBuilder
from mxdc.ir.facts import DENSE_KERNEL, Facts
from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.base.registry import make
from mxdc.ops.graphs.control_flow import Foreach
from mxdc.ops.nn.dense import FullyConnected

MOST_NODES = 20_000  # for one loop; a longer one stays a loop, whose body is bound once


def _is_plain(op: Op) -> bool:
    """Tell whether a node behaves the same outside a loop, where random streams and state updates differ."""
    draws = op.random and not op.view
    return not (draws or op.updates_states or op.refusal or op.gradient_kind == "loss")


def can_unroll(node: Node, facts: Facts) -> bool:
    if not isinstance(node.op, Foreach) or any(map(facts.is_late, (*node.inputs, *node.outputs))):
        return False
    ((_, body, known),) = inner_facts(node, facts)
    sequences = [facts.shapes[node.inputs[source]] or () for source in node.op.sliced]
    return (
        all(len(shape) > 1 and 0 not in shape for shape in sequences)
        and sequences[0][0] * len(body.nodes) <= MOST_NODES
        and all(map(_is_plain, body.ops))
        and not any(map(known.is_late, range(body.entry_count)))
    )


class _Unroller:
    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.builder = GraphBuilder.extending(graph)
        self.facts = facts.copy()

    def copy(self, node: Node, facts: Facts, name: str, inputs: Sequence[int]) -> range:
        for entry in node.outputs:
            self.facts.append_like(facts, entry)
        self.facts.dispatch.append(facts.dispatch[node.index])
        return self.builder.add(node.op, name, inputs, node.origin).outputs

    def add(self, op: Op, name: str, inputs: Sequence[int]) -> range:
        shapes, dtypes, _, _ = infer_call(op, tuple(cast(Spec, self.facts.spec(entry)) for entry in inputs))
        self.facts.shapes += shapes
        self.facts.dtypes += dtypes
        self.facts.stypes += [DENSE] * len(shapes)
        self.facts.dispatch.append(DENSE_KERNEL)
        return self.builder.add(op, name, inputs).outputs

    def rows(self, sequence: int, name: str) -> range:
        length = (self.facts.shapes[sequence] or ())[0]
        split = make("SliceChannel", 1, self.builder.dialect, num_outputs=length, axis=0, squeeze_axis=True)
        return self.add(split, f"{name}_rows", [sequence])

    def lift(self, loop: Node, body: Graph, known: Facts, fixed: dict[int, int], whole: dict[int, int]) -> list[Node]:
        """Computes what is the same in each step into `fixed`, and the dense layers of rows into `whole`.

        Both are by the body's entry. Returns the nodes that are left for the steps.
        """
        left = []
        for node in body.depth_first(body.heads):
            if node.is_variable:
                continue
            name = f"{loop.name}/{node.name}"
            if all(entry in fixed for entry in node.inputs):
                outputs = self.copy(node, known, name, [fixed[entry] for entry in node.inputs])
                fixed.update(zip(node.outputs, outputs, strict=True))
            elif _is_dense_of_rows(node, known, fixed, whole):
                inputs = [whole[node.inputs[0]], *(fixed[entry] for entry in node.inputs[1:])]
                whole[node.entry] = self.add(node.op.with_text({"flatten": "False"}), name, inputs)[0]
            else:
                left.append(node)
        return left

    def unroll(self, loop: Node, facts: Facts, inputs: Sequence[int]) -> list[int]:
        op = cast(Foreach, loop.op)
        ((_, body, known),) = inner_facts(loop, facts)
        fixed: dict[int, int] = {}
        whole: dict[int, int] = {}
        states: dict[int, int] = {}
        successors: dict[int, int] = {}
        for variable, source in zip(body.arguments, op.wiring[0], strict=True):
            if source in op.sliced:
                whole[variable.entry] = inputs[source]
            elif source in op.carried:
                states[variable.entry] = inputs[source]
                successors[variable.entry] = body.heads[op.carried[source]]
            else:
                fixed[variable.entry] = inputs[source]
        left = self.lift(loop, body, known, fixed, whole)
        rows = {
            entry: self.rows(sequence, f"{loop.name}/{body.entry_name(entry)}") for entry, sequence in whole.items()
        }

        results = []
        for step in range(len(next(iter(rows.values())))):
            entries = fixed | states | {entry: pieces[step] for entry, pieces in rows.items()}
            for node in left:
                outputs = self.copy(node, known, f"{loop.name}/{node.name}", [entries[each] for each in node.inputs])
                entries.update(zip(node.outputs, outputs, strict=True))
            states = {entry: entries[head] for entry, head in successors.items()}
            results.append([entries[head] for head in body.heads])
        stack = make("stack", len(results), self.builder.dialect, axis=0, num_args=len(results))
        stacked = [
            self.add(stack, f"{loop.name}/stack{index}", [heads[index] for heads in results])[0]
            for index in range(op.num_out_data)
        ]
        return stacked + results[-1][op.num_out_data :]


def _is_dense_of_rows(node: Node, known: Facts, fixed: dict[int, int], whole: dict[int, int]) -> bool:
    if not isinstance(node.op, FullyConnected) or node.inputs[0] not in whole:
        return False
    on_last_axis = not node.op.flatten or len(known.shapes[node.inputs[0]] or ()) == 2
    return on_last_axis and all(entry in fixed for entry in node.inputs[1:])


def unrolled(graph: Graph, facts: Facts) -> tuple[Graph, Facts]:
    """`graph` is already in its mode."""
    loops = {node for node in graph.nodes if can_unroll(node, facts)}
    if not loops:
        return graph, facts
    new = _Unroller(graph, facts)
    entries = {node.entry: node.entry for node in graph.variables}
    for node in graph.nodes:
        if node.is_variable:
            continue
        inputs = [entries[entry] for entry in node.inputs]
        outputs = new.unroll(node, facts, inputs) if node in loops else new.copy(node, facts, node.name, inputs)
        entries.update(zip(node.outputs, outputs, strict=True))
    return new.builder.finish([entries[head] for head in graph.heads], graph.output_names), new.facts
