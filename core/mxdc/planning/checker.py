"""Proves a plan by simulating its reads and writes. It shares no logic with the planner."""

from __future__ import annotations

from bisect import bisect_right

from mxdc.ir.graph import Node
from mxdc.planning.plan import ADD, INPLACE, NULL, Plan


class _Memory:
    """Which entries each range of bytes holds. Under dynamic allocation every buffer is a range of its own."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.starts: list[int] = []
        self.ranges: list[tuple[int, list[int]]] = []  # (end, entries), disjoint and sorted
        self.intact: set[int] = set()
        self.stride = max((buffer.size for buffer in plan.buffers), default=0)

    def extent(self, entry: int) -> tuple[int, int] | None:
        buffer = self.plan.buffer_of[entry]
        if buffer is None:
            return None
        start = buffer.offset if self.plan.options.static_alloc else buffer.index * self.stride
        return start, start + (self.plan.facts.dense_bytes(entry) or 0)

    def write(self, entry: int) -> list[int]:
        """Returns the entries that this destroys."""
        self.intact.add(entry)
        start, end = self.extent(entry) or (0, 0)
        if start == end:
            return []
        low = bisect_right(self.starts, start)
        if low > 0 and self.ranges[low - 1][0] > start:
            low -= 1
        high = bisect_right(self.starts, end - 1)
        lost = [each for _, entries in self.ranges[low:high] for each in entries]
        self.starts[low:high] = [start]
        self.ranges[low:high] = [(end, [entry])]
        self.intact.difference_update(lost)
        return lost

    def alias(self, entry: int) -> None:
        self.intact.add(entry)
        start, end = self.extent(entry) or (0, 0)
        if start != end:
            self.ranges[bisect_right(self.starts, start) - 1][1].append(entry)


class _Proof:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.memory = _Memory(plan)
        self.written = {node.entry for node in plan.graph.variables}
        self.memory.intact |= self.written
        self.problems: list[str] = []

    def require_value(self, entry: int, reader: str, moment: int) -> None:
        plan = self.plan
        name = self.plan.graph.entry_name(entry)
        if entry not in self.written:
            self.problems.append(f"{reader} reads `{name}`, which is never written")
        elif entry not in self.memory.intact:
            self.problems.append(f"{reader} reads `{name}` after it was overwritten")
        elif plan.last_use[entry] < moment:
            self.problems.append(f"{reader} reads `{name}` after it was freed")
        elif plan.reqs[entry] == ADD:
            self.problems.append(f"{reader} reads `{name}`, whose buffer also holds the gradient's old value")

    def step(self, node: Node) -> None:
        plan = self.plan
        op = node.op
        who = f"`{node.name}`"
        wanted = [plan.reqs[entry] != NULL for entry in node.outputs]
        needs = op.reads(wanted) or [True] * len(node.inputs)
        read = {entry for entry, needed in zip(node.inputs, needs, strict=True) if needed}
        if not read.issubset(plan.reads[node.index]):
            self.problems.append(f"{who} needs a value that the plan does not give it")
        for entry in read:
            self.require_value(entry, who, node.index)
        for index, entry in enumerate(node.outputs):
            if wanted[index]:
                self.write(node, index, entry, read)

    def write(self, node: Node, index: int, entry: int, read: set[int]) -> None:
        plan = self.plan
        memory = self.memory
        extent = memory.extent(entry)
        name = plan.graph.entry_name(entry)
        self.written.add(entry)
        if extent and plan.options.static_alloc and extent[1] > plan.memory.planned:
            self.problems.append(f"`{name}` lies outside the arena")
        offers = [(0, 0)] if node.op.view else node.op.inplace
        offered = [node.inputs[source] for source, output in offers if output == index]
        sources = []
        if plan.reqs[entry] == INPLACE:
            sources = [each for each in offered if extent and memory.extent(each) == extent]
        if plan.reqs[entry] == INPLACE and not sources:
            self.problems.append(f"`{name}` is in place, but not over an input that `{node.name}` offers for that")
        if sources and node.op.view and sources[0] in memory.intact:
            memory.alias(entry)
            return
        for lost in memory.write(entry):
            is_offered_once = lost in sources and node.inputs.count(lost) == 1
            if (lost in read and not is_offered_once) or lost in node.outputs:
                self.problems.append(
                    f"`{node.name}` writes `{name}` over `{plan.graph.entry_name(lost)}`, which it is using"
                )

    def results(self) -> None:
        plan = self.plan
        for head in plan.graph.heads:
            self.require_value(head, "the caller", len(plan.graph.nodes))
        added = set()
        for gradient in plan.gradients:
            name = gradient.variable.name
            req = plan.reqs[gradient.entry]
            if gradient.req == NULL:
                continue
            if gradient.entry not in self.written:
                self.problems.append(f"the gradient of `{name}` is never written")
            elif gradient.direct and (req != gradient.req or plan.graph.producers[gradient.entry].is_variable):
                self.problems.append(f"the gradient of `{name}` never reaches the caller's buffer by {gradient.req}")
            elif gradient.direct and req == ADD:
                added.add(gradient.entry)
        for entry, req in enumerate(plan.reqs):
            if req == ADD and entry not in added:
                self.problems.append(f"`{plan.graph.entry_name(entry)}` is added to a buffer that holds nothing")


def check_plan(plan: Plan) -> list[str]:
    """Return the plan's problems. There are none if every read finds the value that it expects."""
    proof = _Proof(plan)
    for node in plan.graph.nodes:
        if plan.runs[node.index]:
            proof.step(node)
    proof.results()
    return proof.problems
