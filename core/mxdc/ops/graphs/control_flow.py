"""Loops and branches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from mxdc.arrays import DENSE, Array, Spec, add_values, to_dense
from mxdc.ir.graph import CLASSIC, Dialect, Graph
from mxdc.ir.shapes import UNKNOWN, Shape, is_known
from mxdc.lazy import np
from mxdc.ops.base.attributes import Ints, attr, attribute_text
from mxdc.ops.base.context import Context, Given
from mxdc.ops.base.holds_graphs import HoldsGraphs, row_shape
from mxdc.ops.base.scope import OpError, Scope, ShapeScope

_EXPORTED = re.compile(r"(data|state)_subgraph(\d{1,9})")


def _is_true(value: Array) -> bool:
    if value.size != 1:
        raise OpError(f"its condition must give one value, but gives the shape {value.shape}")
    return bool(to_dense(value).reshape(()))


def _add_term(totals: list[Array | None], index: int, term: Array) -> None:
    totals[index] = term if totals[index] is None else add_values(totals[index], term)


class _ControlFlow(HoldsGraphs):
    """MXNet 2.0 exports these nodes without their attributes, which the names of the inner variables then give."""

    def __init__(
        self,
        text: Mapping[str, str],
        arity: int | None = None,
        dialect: Dialect = CLASSIC,
        spelling: str | None = None,
        subgraphs: tuple[Graph, ...] = (),
    ) -> None:
        names = [[node.name for node in graph.arguments] for graph in subgraphs]
        if "num_outputs" not in text and any(_EXPORTED.fullmatch(name) for inner in names for name in inner):
            found = {"num_args": (arity or 0) + len(subgraphs), "num_outputs": len(subgraphs[-1].heads)}
            found_too = self.lost_attributes(names, found["num_outputs"])
            text = {key: attribute_text(value) for key, value in {**found, **found_too, **text}.items()}
        super().__init__(text, arity, dialect, spelling, subgraphs)

    def lost_attributes(self, names: Sequence[Sequence[str]], outputs: int) -> Mapping[str, object]:
        """`names` are those of each subgraph's variables."""
        raise NotImplementedError


class Loop(_ControlFlow):
    """The last subgraph is the body. Its first `num_out_data` outputs are stacked; the others are the states."""

    num_args: int = attr(min=1)
    num_outputs: int = attr(min=1)
    num_out_data: int = attr(min=0)

    def carry(self, carried: dict[int, int]) -> None:
        self.expect_outputs(self.num_outputs, -1)
        self.name_outputs(self.num_outputs)
        self.carried = {source: self.num_out_data + state for source, state in carried.items()}
        if self.num_out_data > self.num_outputs or not all(
            self.num_out_data <= head < self.num_outputs for head in self.carried.values()
        ):
            raise OpError("`num_outputs` and `num_out_data` do not fit the number of its states")

    def length(self, s: ShapeScope) -> int:
        """The first dimension of the stacked outputs."""
        raise NotImplementedError

    def steps(self, current: list[Array], context: Context) -> Iterator[None]:
        """Yields before each step, having put what that step sees into `current`."""
        raise NotImplementedError

    def infer_shape(self, s: ShapeScope) -> None:
        length = self.length(s)
        stacked = self.num_out_data
        self._infer(
            s, [(shape and shape[1:]) or None for shape in s.outputs[:stacked]] + s.outputs[stacked:], (length,)
        )

    def infer_dtype(self, s: Scope[str]) -> None:
        self._infer(s, s.outputs, "")

    def _infer(self, s: Scope[Any], known: Sequence[Any], leading: Any) -> None:
        for index, fact in enumerate(self.solve(s, -1, known)):
            s.output(leading + fact if index < self.num_out_data and fact is not None else fact, index)
        for source, head in self.carried.items():
            s.same([source], [head])
        if len(self.subgraphs) > 1:
            self.solve(s, 0)

    def _steps_over_sparse(self, stypes: Sequence[str | None]) -> bool:
        return any(stypes[source] != DENSE for source in (*self.sliced, *self.carried))

    def infer_storage(self, s: Scope[str]) -> None:
        if any(stype != DENSE for stype in s.inputs) and not self._steps_over_sparse(s.inputs):
            s.output(DENSE)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        if not self._steps_over_sparse([spec.stype for spec in inputs]) and set(dys) <= {DENSE, None}:
            terms = self.inner_gradient_stypes(s, -1, inputs, [DENSE] * len(dys))
            for source in (*self.sliced, *self.carried):
                terms[source] = {DENSE}
            self.state_gradient_stypes(s, terms, s.inputs)

    def _forward(self, inputs: Sequence[Array], context: Context) -> Iterator[tuple[list[Array], list[Array]]]:
        """Return for each step the body's inputs (indexed as the node's) and its outputs."""
        current = list(inputs)
        for step, _ in enumerate(self.steps(current, context)):
            results = [
                to_dense(value) for value in context.child(step).run(self.subgraphs[-1], self.arguments(-1, current))
            ]
            yield current.copy(), results
            for source, head in self.carried.items():
                current[source] = results[head]

    def stacked_length(self, inputs: Sequence[Array]) -> int:
        raise NotImplementedError

    def call(self, inputs: Sequence[Array], context: Context) -> list[Array]:
        context = context.looping()
        outputs: list[Array] = []
        for step, (_, results) in enumerate(self._forward(inputs, context)):
            outputs = outputs or self._blank_outputs(inputs, results)
            for index in range(self.num_out_data):
                outputs[index][step] = results[index]
            outputs[self.num_out_data :] = results[self.num_out_data :]
        if not outputs:  # no step ran, and only the body can tell the shapes of what it would have given
            rows = [
                np.zeros(row_shape(x.shape), x.dtype) if index in self.sliced else x for index, x in enumerate(inputs)
            ]
            outputs = self._blank_outputs(inputs, context.run(self.subgraphs[-1], self.arguments(-1, rows)))
            for source, head in self.carried.items():
                outputs[head] = inputs[source]
        return outputs

    def _blank_outputs(self, inputs: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        leading = [(self.stacked_length(inputs),) if index < self.num_out_data else () for index in range(len(results))]
        return [np.zeros(lead + result.shape, result.dtype) for lead, result in zip(leading, results, strict=True)]

    def call_gradient(self, g: Given, context: Context) -> list[Array | None]:
        context = context.looping()
        seen = [values for values, _ in self._forward(g.inputs, context)]
        wanted = [is_wanted or index in self.carried for index, is_wanted in enumerate(g.wanted)]
        totals: list[Array | None] = [
            np.zeros(x.shape, x.dtype) if index in self.sliced and wanted[index] else None
            for index, x in enumerate(g.inputs)
        ]
        dys = g.arrived()
        stacked, states = dys[: self.num_out_data], dys[self.num_out_data :]
        if not seen:  # of the inputs that stand for one state, the last is the output
            for head, source in {head: source for source, head in self.carried.items()}.items():
                totals[source] = dys[head]
        for step in reversed(range(len(seen))):
            heads = [None if dy is None else dy[step, ...] for dy in stacked] + states
            states = [None] * len(states)
            for source, term in self.inner_gradients(-1, context.child(step), seen[step], heads, wanted):
                if source in self.carried and step:
                    _add_term(states, self.carried[source] - self.num_out_data, to_dense(term))
                elif source in self.carried:
                    _add_term(totals, source, to_dense(term))
                elif (total := totals[source]) is not None and source in self.sliced:
                    total[step] += to_dense(term).reshape(total.shape[1:])
                else:
                    _add_term(totals, source, term)
        return totals


class Foreach(Loop, name="_foreach", aliases=["_npx_foreach"]):
    """Its inputs are the sequences, then the states, then what the body uses unchanged."""

    in_data_locs: Ints = attr(min=0)
    in_state_locs: Ints = attr(min=0)
    remain_locs: Ints = attr(min=0)
    in_state_index: Ints | None = None  # which state output each state input follows; by default in order

    has_tuned_form = True

    def lost_attributes(self, names: Sequence[Sequence[str]], outputs: int) -> Mapping[str, object]:
        matches = [_EXPORTED.fullmatch(name) for name in names[0]]
        data, states, others = (
            [place for place, match in enumerate(matches) if (match and match[1]) == kind]
            for kind in ("data", "state", None)
        )
        numbers = [int(match[2]) for match in matches if match and match[1] == "state"]
        return {
            "num_out_data": outputs - max(numbers, default=-1) - 1,
            "in_data_locs": data,
            "in_state_locs": states,
            "remain_locs": others,
            "in_state_index": numbers,
        }

    def prepare(self) -> None:
        super().prepare()
        self.expect_subgraphs("body")
        places = (*self.in_data_locs, *self.in_state_locs, *self.remain_locs)
        if sorted(places) != list(range(len(self.inputs))) or not self.in_data_locs:
            raise OpError("`in_data_locs`, `in_state_locs` and `remain_locs` must place each input once")
        self.wire(sorted(range(len(places)), key=places.__getitem__))
        self.sliced = range(len(self.in_data_locs))
        states = self.in_state_index or range(len(self.in_state_locs))
        if len(states) != len(self.in_state_locs):
            raise OpError("`in_state_index` must be as long as `in_state_locs`")
        self.carry(dict(enumerate(states, len(self.sliced))))

    def length(self, s: ShapeScope) -> int:
        shapes = [*s.inputs[: len(self.sliced)], *s.outputs[: self.num_out_data]]
        if () in shapes:
            raise OpError("a sequence needs at least one dimension")
        length = next((shape[0] for shape in shapes if shape and shape[0] is not UNKNOWN), UNKNOWN)
        for source in self.sliced:
            if shape := s.inputs[source]:
                s.input(source, (length, *shape[1:]))
        return length

    def stacked_length(self, inputs: Sequence[Array]) -> int:
        return len(inputs[0])

    def most_steps(self, inputs: Sequence[Shape | None]) -> int:
        sequence = inputs[0]
        return sequence[0] if sequence and is_known(sequence) else 1

    def steps(self, current: list[Array], context: Context) -> Iterator[None]:
        sequences = current[: len(self.sliced)]
        for step in range(len(sequences[0])):
            current[: len(sequences)] = [
                sequence[step, ...].reshape(row_shape(sequence.shape)) for sequence in sequences
            ]
            yield


class WhileLoop(Loop, name="_while_loop", aliases=["_npx_while_loop"]):
    """Stacked outputs have `max_iterations` rows; those after the last step are zero."""

    max_iterations: int = attr(min=0)
    cond_input_locs: Ints = attr(min=0)
    func_input_locs: Ints = attr(min=0)
    func_var_locs: Ints = attr(min=0)

    def lost_attributes(self, names: Sequence[Sequence[str]], outputs: int) -> Mapping[str, object]:
        raise OpError(
            "MXNet 2.0 exported it without its attributes, and nothing else in the file gives `max_iterations`",
            help="MXNet cannot load this file either; `mxdc trace` makes the graph from the script itself",
        )

    def prepare(self) -> None:
        super().prepare()
        self.expect_subgraphs("condition", "body")
        self.wire(self.cond_input_locs, self.func_input_locs)
        self.expect_outputs(1, 0)
        if max(self.func_var_locs, default=-1) >= len(self.func_input_locs):
            raise OpError("`func_var_locs` names a variable that its body does not have")
        self.carry({self.func_input_locs[place]: state for state, place in enumerate(self.func_var_locs)})

    def length(self, s: ShapeScope) -> int:
        return self.max_iterations

    def stacked_length(self, inputs: Sequence[Array]) -> int:
        return self.max_iterations

    def most_steps(self, inputs: Sequence[Shape | None]) -> int:
        return self.max_iterations

    def steps(self, current: list[Array], context: Context) -> Iterator[None]:
        for step in range(self.max_iterations):
            if not _is_true(context.child(step, 0).run(self.subgraphs[0], self.arguments(0, current))[0]):
                return
            yield


class Cond(_ControlFlow, name="_cond", aliases=["_npx_cond"]):
    num_args: int = attr(min=1)
    num_outputs: int = attr(min=1)
    cond_input_locs: Ints = attr(min=0)
    then_input_locs: Ints = attr(min=0)
    else_input_locs: Ints = attr(min=0)

    def lost_attributes(self, names: Sequence[Sequence[str]], outputs: int) -> Mapping[str, object]:
        """The node has one input for each name, in the order in which they first appear."""
        places = {name: place for place, name in enumerate(dict.fromkeys(chain(*names)))}
        return {
            f"{title}_input_locs": [places[name] for name in inner]
            for title, inner in zip(("cond", "then", "else"), names, strict=False)
        }

    def prepare(self) -> None:
        super().prepare()
        self.expect_subgraphs("condition", "then", "else")
        self.wire(self.cond_input_locs, self.then_input_locs, self.else_input_locs)
        self.expect_outputs(1, 0)
        self.expect_outputs(self.num_outputs, 1, 2)
        self.name_outputs(self.num_outputs)

    def infer_shape(self, s: ShapeScope) -> None:
        self._infer(s)

    def infer_dtype(self, s: Scope[str]) -> None:
        self._infer(s)

    def _infer(self, s: Scope[Any]) -> None:
        self.solve(s, 0)
        for branch in (1, 2):
            for index, fact in enumerate(self.solve(s, branch, s.outputs)):
                s.output(fact, index)

    def infer_storage(self, s: Scope[str]) -> None:
        stypes = [a if a == b else DENSE for a, b in zip(self.solve(s, 1), self.solve(s, 2), strict=True)]
        if any(stype != DENSE for stype in (*s.inputs, *stypes)):
            for index, stype in enumerate(stypes):
                s.output(stype, index)

    def gradient_storage(self, s: Scope[str], dys: Sequence[str | None], inputs: Sequence[Spec]) -> None:
        then, otherwise = (self.inner_gradient_stypes(s, branch, inputs, dys) for branch in (1, 2))
        self.state_gradient_stypes(s, [a | b for a, b in zip(then, otherwise, strict=True)], s.inputs)

    def _branch(self, inputs: Sequence[Array], context: Context) -> int:
        return 1 if _is_true(context.child(0).run(self.subgraphs[0], self.arguments(0, inputs))[0]) else 2

    def call(self, inputs: Sequence[Array], context: Context) -> list[Array]:
        branch = self._branch(inputs, context)
        return context.run(self.subgraphs[branch], self.arguments(branch, inputs))

    def call_gradient(self, g: Given, context: Context) -> list[Array | None]:
        totals: list[Array | None] = [None] * len(g.inputs)
        for source, term in self.inner_gradients(
            self._branch(g.inputs, context), context, g.inputs, g.arrived(), g.wanted
        ):
            _add_term(totals, source, term)
        return totals
