"""`foreach`, `while_loop` and `cond`: Python loops on arrays, and subgraph operators on symbols and in recordings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mxdc.frontend.engine.errors import mxnet_errors
from mxdc.frontend.engine.invoke import apply, call
from mxdc.frontend.engine.nodes import (
    Entry,
    LinkedNode,
    in_order,
    serials,
    substitute,
    to_graph,
    variable,
    variables_of,
)
from mxdc.frontend.engine.session import NameManager, origin, session
from mxdc.frontend.engine.structure import as_list, flatten, regroup
from mxdc.frontend.engine.tensor import symbol_of
from mxdc.ir.graph import Graph
from mxdc.ops.base.attributes import attribute_text
from mxdc.ops.base.registry import create, make


class _Subgraphs:
    """Traces the functions of one loop or branch, and gathers the node's inputs: first its own, then what they use."""

    def __init__(self, name: str, own: Sequence[Any], symbolic: bool, numpy: bool) -> None:
        self.name = session.names.get(None, name)
        self.symbolic = symbolic
        self.numpy = numpy
        self.inputs: list[Any] = list(own)
        self.positions: dict[Entry, int] = {}  # by a placeholder, or by an entry from outside
        self.graphs: list[Graph] = []
        self.wiring: list[list[int]] = []

    def placeholder(self, position: int, row: bool = False) -> Any:
        """Return what a function sees in place of an input, or of one `row` of it."""
        entry = variable(f"{self.name}_input{position}"), 0
        self.positions[entry] = position
        if session.recorder is None or self.symbolic:
            return symbol_of([entry], self.numpy)
        with session.using(recorder=None, block=self):
            array = (self.inputs[position][0] if row else self.inputs[position]).__copy__()
        session.recorder.bind([array], [entry])
        return array

    def trace(self, function: Callable[[], Any], keep: Sequence[Any] = ()) -> list[Any]:
        """Add the graph of `function`, which returns a tuple. It must have `keep` among its variables."""
        start = next(serials)
        recorder = None if self.symbolic else session.recorder
        outer_used = recorder.used if recorder else None
        used: dict[Entry, Any] = {}
        if recorder:
            recorder.used = used
        try:
            parts = [flatten(part) for part in function()]
            entry_of = recorder.entry if recorder else lambda symbol: symbol._entry
            heads = [entry_of(tensor) for tensors, _ in parts for tensor in tensors]
            kept = list(map(entry_of, keep))
        finally:
            if recorder:
                recorder.used = outer_used

        def is_outer(entry: Entry) -> bool:
            return entry[0].serial < start or entry[0].op.is_variable

        # MXNet needs each head to be a distinct computed value, and every sequence and state to be a body variable.
        heads = [
            self._node("_copy", [head]) if is_outer(head) or head in heads[:index] else head
            for index, head in enumerate(heads)
        ]
        outer = dict.fromkeys(entry for node in in_order(heads, is_outer) for entry in node.inputs if is_outer(entry))
        for entry in kept:
            if entry not in outer:
                heads[0] = self._also_reading(heads[0], entry)
                outer[entry] = None
        inner = {entry: (variable(entry[0].name or f"{self.name}_outer{i}"), 0) for i, entry in enumerate(outer)}
        for entry in outer:
            # On symbols, MXNet gives each graph an input of its own for a computed value, and its faults follow that.
            if entry not in self.positions or (self.symbolic and not entry[0].op.is_variable):
                self.positions[entry] = len(self.inputs)
                self.inputs.append(used[entry] if recorder else symbol_of([entry], self.numpy))
        heads = substitute(heads, inner)
        position = {node: self.positions[entry] for entry, (node, _) in inner.items()}
        self.graphs.append(to_graph(heads))
        self.wiring.append([position[node] for node in variables_of(heads)])
        return parts

    def _node(self, operator: str, inputs: Sequence[Entry], **attributes: Any) -> Entry:
        op = make(operator, len(inputs), session.dialect(self.numpy), **attributes)
        return LinkedNode(op, session.names.get(None, f"{self.name}{operator}"), inputs, origin()), 0

    def _also_reading(self, head: Entry, unused: Entry) -> Entry:
        """Make `head` depend on `unused` without changing it, by reshaping it like itself."""
        bounds = {"lhs_begin": 0, "lhs_end": 0, "rhs_begin": 0, "rhs_end": 0}
        return self._node("reshape_like", [head, unused], **bounds)

    def finish(self, operator: str, attributes: Mapping[str, Any]) -> list[Any]:
        arguments = len(self.inputs) + (len(self.graphs) if session.api == 1 else 0)  # 1.x counts subgraphs too
        counts = {"num_args": arguments, "num_outputs": len(self.graphs[-1].heads)}
        text = {key: attribute_text(value) for key, value in {**attributes, **counts}.items()}
        spelling = f"_npx{operator}" if session.api == 2 else operator
        if spelling == "_npx_foreach":
            text["in_state_index"] = attribute_text(list(range(len(attributes["in_state_locs"]))))
        with mxnet_errors(self.name):
            op = create(spelling, text, len(self.inputs), session.dialect(self.numpy), tuple(self.graphs))
        if not self.symbolic:
            with session.using(names=NameManager()):  # the name has its prefix already
                return apply(op, self.inputs, self.name, "", self.numpy)
        node = LinkedNode(op, self.name, [symbol._entry for symbol in self.inputs], origin())
        return [symbol_of([entry], self.numpy) for entry in node.visible()]


def _builds_graph(tensors: Sequence[Any]) -> bool:
    return bool(tensors[0]._symbolic) or session.deferring


def _stacked(steps: Sequence[Sequence[Any]]) -> list[Any]:
    return [call("stack", *column, axis=0) for column in zip(*steps, strict=True)]


def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "foreach") -> tuple[Any, Any]:
    sequences, data_layout = flatten(data)
    states, state_layout = flatten(init_states)
    if not _builds_graph(sequences):
        steps = []
        current = init_states
        for index in range(len(sequences[0])):
            outputs, current = body(regroup([each[index] for each in sequences], data_layout), current)
            flat, layout = flatten(outputs)
            steps.append(flat)
        return regroup(_stacked(steps), layout, list), current
    node = _Subgraphs(name, [*sequences, *states], sequences[0]._symbolic, sequences[0]._numpy)
    rows = [node.placeholder(index, row=True) for index in range(len(sequences))]
    seen = [node.placeholder(len(rows) + index) for index in range(len(states))]
    (outputs, layout), (_, new_layout) = node.trace(
        lambda: body(regroup(rows, data_layout), regroup(seen, state_layout)), [*rows, *seen]
    )
    places = [node.wiring[0].index(position) for position in range(len(node.inputs))]
    own = len(rows) + len(seen)
    attributes = {
        "in_data_locs": places[: len(rows)],
        "in_state_locs": places[len(rows) : own],
        "remain_locs": places[own:],
    }
    results = node.finish("_foreach", attributes | {"num_out_data": len(outputs)})
    return regroup(results[: len(outputs)], layout, list), regroup(results[len(outputs) :], new_layout, list)


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str = "while_loop",
) -> tuple[Any, Any]:
    if max_iterations is None:
        raise ValueError("max_iterations should be specified")
    states, _ = flatten(loop_vars)
    if not states:
        raise ValueError("loop_vars should contain at least one element")

    def step(values: Any) -> tuple[Any, Any]:
        outputs, new = func(*as_list(values))
        return [] if outputs is None else outputs, new

    if not _builds_graph(states):
        steps: list[list[Any]] = []
        current = loop_vars
        layout = flatten([])[1]
        while len(steps) < max_iterations and bool(cond(*as_list(current))):
            outputs, current = step(current)
            flat, layout = flatten(outputs)
            steps.append(flat)
        padding = (
            [[call("zeros_like", each) for each in steps[0]]] * (int(max_iterations) - len(steps)) if steps else []
        )
        return regroup(_stacked(steps + padding), layout, list), current
    node = _Subgraphs(name, states, states[0]._symbolic, states[0]._numpy)
    seen = [node.placeholder(index) for index in range(len(states))]
    values = regroup(seen, flatten(loop_vars)[1])
    node.trace(lambda: [cond(*as_list(values))])
    (outputs, layout), (_, new_layout) = node.trace(lambda: step(values), seen)
    attributes = {
        "max_iterations": int(max_iterations),
        "num_out_data": len(outputs),
        "cond_input_locs": node.wiring[0],
        "func_input_locs": node.wiring[1],
        "func_var_locs": [node.wiring[1].index(position) for position in range(len(seen))],
    }
    results = node.finish("_while_loop", attributes)
    return regroup(results[: len(outputs)], layout, list), regroup(results[len(outputs) :], new_layout, list)


def cond(
    pred: Any, then_func: Callable[..., Any], else_func: Callable[..., Any], inputs: Any = None, name: str = "cond"
) -> Any:
    """In 1.x `pred` is a value and the branches take nothing; in 2.0 all three are functions of `inputs`."""
    if isinstance(inputs, str):  # 1.x has the name in this place
        return cond(pred, then_func, else_func, None, inputs)
    arguments = [] if inputs is None else as_list(inputs)
    condition = pred if inputs is None else pred(*arguments)
    if not _builds_graph([condition]):
        return (then_func if bool(condition) else else_func)(*arguments)
    node = _Subgraphs(name, [], condition._symbolic, condition._numpy)
    node.trace(lambda: [condition])
    ((_, layout),) = node.trace(lambda: [then_func(*arguments)])
    node.trace(lambda: [else_func(*arguments)])
    keys = ("cond_input_locs", "then_input_locs", "else_input_locs")
    return regroup(node.finish("_cond", dict(zip(keys, node.wiring, strict=True))), layout, list)
