"""The worklist that runs one kind of rule (shape or dtype) to a fixed point, in both directions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, Generic, NamedTuple

from mxdc.ir.graph import Graph, Node
from mxdc.ops.base.op import Op
from mxdc.ops.base.scope import Fact, OpError, Scope


class Pass(NamedTuple):
    kind: str
    scope: type[Scope[Any]]
    rule: Callable[[Op, Any], None]
    declared: Callable[[Any], Any]  # what a variable's own attributes say


class Failure(Exception):
    """A rule rejected its facts. `explain` turns this into a diagnostic."""

    def __init__(self, solver: Solver[Any], node: Node, error: OpError) -> None:
        super().__init__(str(error))
        self.solver = solver
        self.node = node
        self.error = error
        self.enclosing: list[tuple[Solver[Any], Node]] = []  # the subgraph nodes around it, outermost first


class Rules(Generic[Fact]):
    """One pass's rules, with a cache of their results that subgraphs share."""

    def __init__(self, kind: Pass) -> None:
        self.kind = kind
        self.cache: dict[tuple[object, ...], list[tuple[int, Fact]]] = {}

    def derive(self, op: Op, facts: Sequence[Any]) -> list[tuple[int, Fact]]:
        """What the rule adds to `facts` (the inputs', then the outputs'), as (position, fact)."""
        split = len(facts) - len(op.outputs)
        scope = self.kind.scope(list(facts[:split]), list(facts[split:]), self)
        while True:
            inputs = scope.inputs.copy()
            self.kind.rule(op, scope)
            if scope.inputs == inputs:
                break
        after: list[Any] = scope.inputs + scope.outputs
        return [(position, new) for position, new in enumerate(after) if new != facts[position]]

    def solve(
        self, graph: Graph, inputs: Sequence[Fact | None], outputs: Sequence[Fact | None]
    ) -> tuple[list[Fact | None], list[Fact | None]]:
        solver = Solver(graph, self)
        for node, fact in zip(graph.arguments, inputs, strict=True):
            solver.seed(node.entry, self.kind.declared(node.op) if fact is None else fact, "the enclosing graph")
        solver.run()
        narrowed = [head for head, fact in zip(graph.heads, outputs, strict=True) if solver.narrow(head, fact)]
        solver.spread(narrowed)
        return [solver.table[node.entry] for node in graph.arguments], [solver.table[head] for head in graph.heads]


class Solver(Generic[Fact]):
    def __init__(self, graph: Graph, rules: Rules[Fact]) -> None:
        self.graph = graph
        self.rules = rules
        self.table: list[Fact | None] = [None] * graph.entry_count
        self.sources: list[Node | str | None] = [None] * graph.entry_count  # who last narrowed each entry

    def seed(self, entry: int, fact: Fact | None, source: str) -> None:
        if fact is not None:
            self.table[entry] = fact
            self.sources[entry] = source

    def narrow(self, entry: int, fact: Fact | None) -> bool:
        """Merge `fact` into an entry. A contradiction is left for the caller's own scope to report."""
        scope = self.rules.kind.scope([self.table[entry]], [], self.rules)
        try:
            merged = scope.input(0, fact)
        except OpError:
            return False
        changed = merged != self.table[entry]
        self.table[entry] = merged
        return changed

    def run(self) -> None:
        """One sweep settles most graphs; only facts that flowed back to an input call for more."""
        self.spread(self.visit(self.graph.nodes, outputs_too=False))

    def visit(self, nodes: Iterable[Node], outputs_too: bool) -> list[int]:
        """Apply each node's rule, and return the input entries (and output entries, if asked) that changed."""
        table = self.table
        sources = self.sources
        cache = self.rules.cache
        changed = []
        for node in nodes:
            op = node.op
            if op.is_variable:
                continue
            entries = (*node.inputs, node.entry) if len(op.outputs) == 1 else (*node.inputs, *node.outputs)
            key = (op, *[table[entry] for entry in entries])
            news = cache.get(key)
            if news is None:
                news = cache[key] = self._derive(node, key[1:])
            for position, fact in news:
                entry = entries[position]
                if table[entry] is key[position + 1]:
                    table[entry] = fact
                else:  # the entry feeds two inputs, and the other one was just narrowed
                    self.narrow(entry, fact)
                sources[entry] = node
                if outputs_too or position < len(node.inputs):
                    changed.append(entry)
        return changed

    def _derive(self, node: Node, facts: Sequence[Any]) -> list[tuple[int, Fact]]:
        try:
            return self.rules.derive(node.op, facts)
        except OpError as error:
            raise Failure(self, node, error) from None
        except Failure as failure:
            failure.enclosing.insert(0, (self, node))
            raise
        except (ArithmeticError, IndexError, ValueError) as error:
            problem = OpError(f"its attributes do not fit its inputs ({error})")
            raise Failure(self, node, problem) from error

    def _around(self, entries: Iterable[int]) -> Iterable[int]:
        graph = self.graph
        for entry in entries:
            producer, readers = graph.producers[entry], graph.readers[entry]
            if len(readers) > 1 or not producer.op.is_variable or self.sources[entry] not in readers:
                yield producer.index
                yield from (reader.index for reader in readers)

    def spread(self, changed: Iterable[int]) -> None:
        """Revisit the nodes around `changed` in alternating sweeps, so that no node is visited twice in one."""
        waiting = set(self._around(changed))
        direction = -1
        while waiting:
            heap = [direction * index for index in waiting]
            heapify(heap)
            queued = waiting
            waiting = set()
            while heap:
                current = heappop(heap)
                for index in self._around(self.visit([self.graph.nodes[direction * current]], outputs_too=True)):
                    if direction * index <= current:
                        waiting.add(index)
                    elif index not in queued:
                        queued.add(index)
                        heappush(heap, direction * index)
            direction = -direction
