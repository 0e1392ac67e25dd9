"""What `mxdc backward` prints: the backward nodes, the gradients and the memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from mxdc.arrays import DENSE
from mxdc.diagnostics import byte_size, counted, quoted
from mxdc.ir.graph import Node
from mxdc.ir.name_blocks import block_names
from mxdc.ops.base.backward import Backward
from mxdc.ops.math.sums import ZerosLike
from mxdc.planning.plan import ADD, INPLACE, NULL, WRITE, Plan
from mxdc.planning.reasons import Reasons
from mxdc.planning.subgraphs import holder_of, inner_plans, input_names
from mxdc.render.nodes import Selection, fallback_lines
from mxdc.render.table import Cell, Screen, Styled, joined
from mxdc.render.words import entry_shape, matches, storage_word

if TYPE_CHECKING:
    from mxdc.runtime.profile import RunMemory

LONGEST_TABLE = 40  # rows; a longer one gives way to a summary
REQ_STYLES = {NULL: "dim", WRITE: "green", INPLACE: "blue", ADD: "magenta"}


def backward_nodes(plan: Plan) -> list[Node]:
    """Return the backward nodes, without head gradients and the zeros that stand for auxiliary states' gradients."""
    graph = plan.graph
    asked = plan.options.reqs or {}
    pointless = {gradient.entry for gradient in plan.gradients if gradient.variable.entry not in asked}
    return [
        node
        for node in graph.nodes[plan.forward_nodes :]
        if not node.op.is_variable and not (node.entry in pointless and isinstance(node.op, ZerosLike))
    ]


def kept_values(plan: Plan, node: Node) -> dict[int, str]:
    """The forward entries that a backward node reads, under the names of its inputs."""
    read = plan.reads[node.index]
    names = [plan.graph.producers[entry].name for entry in node.inputs] if holder_of(node) else node.op.inputs
    return {
        entry: slot
        for slot, entry in zip(names, node.inputs, strict=True)
        if plan.graph.producers[entry].index < plan.forward_nodes and entry in read
    }


def gradient_outputs(plan: Plan, node: Node, owners: Mapping[int, str]) -> Iterator[tuple[int, str]]:
    """A backward node's entries that matter, each with what it is the gradient of."""
    if not isinstance(node.op, Backward):
        yield node.entry, owners.get(node.entry) or plan.forward_of.get(node.index, node).name
        return
    slots = input_names(plan, node) if node.op.forward.subgraphs else node.op.forward.inputs
    for slot, entry in zip(slots, node.outputs, strict=True):
        if entry in owners or plan.graph.readers[entry]:
            yield entry, slot


def heading(screen: Screen, plan: Plan) -> list[str]:
    nodes = backward_nodes(plan)
    options = plan.options
    running = sum(plan.runs[node.index] for node in nodes)
    title = (
        f"Backward plan: {'static' if options.static_alloc else 'dynamic'} allocation, "
        f"{'training' if options.training else 'predict'} mode"
    )
    counts = f"{counted(sum(plan.runs[: plan.forward_nodes]), 'forward node')}, {counted(running, 'backward node')}"
    if running < len(nodes):
        counts += f", {len(nodes) - running:,} skipped"
    return [screen.paint(title, "bold"), counts]


def _buffer_text(plan: Plan, entry: int) -> str:
    buffer = plan.buffer_of[entry]
    if buffer is not None:
        return f"#{buffer.index}"
    if plan.reqs[entry] == NULL:
        return ""
    if plan.facts.stypes[entry] != DENSE:
        return "sparse"
    return "late" if plan.facts.is_late(entry) else "grad"


def _node_rows(plan: Plan, selection: Selection, prefix: str = "") -> Iterator[list[Cell]]:
    owners = {gradient.entry: gradient.variable.name for gradient in plan.gradients}
    for node in backward_nodes(plan):
        runs = plan.runs[node.index]
        forward = plan.forward_of.get(node.index, node)
        if not selection.patterns or matches(
            selection.patterns, prefix + node.name, forward.name, node.op.spelling, forward.op.spelling
        ):
            kept = ", ".join(dict.fromkeys(kept_values(plan, node).values()))
            remark = kept if runs else "(skipped)"
            for index, (entry, slot) in enumerate(gradient_outputs(plan, node, owners)):
                req = plan.reqs[entry]
                dim = "" if runs else "dim"
                yield [
                    Styled("" if index else prefix + node.name, dim),
                    Styled(slot if isinstance(node.op, Backward) else node.op.spelling, dim),
                    Styled(req, REQ_STYLES[req]),
                    Styled(storage_word(plan.facts.stypes[entry]), dim),
                    Styled(entry_shape(plan.facts, entry), dim),
                    _buffer_text(plan, entry),
                    Styled("" if index else remark, dim),
                ]
        if selection.expand and forward.op.subgraphs:
            for title, inner in inner_plans(plan, node):
                path = forward.name if title == "body" else f"{forward.name}/{title}"
                yield from _node_rows(inner, selection, f"{prefix}{path}/")


def _grouped_table(
    screen: Screen, plan: Plan, title: str, keys: Callable[[Sequence[Node]], Sequence[str]], most: int | None
) -> list[str]:
    nodes = backward_nodes(plan)
    groups = dict[str, list[Node]]()
    for node, key in zip(nodes, keys(nodes), strict=True):
        groups.setdefault(key, []).append(node)
    if most is not None:
        ranked = sorted(groups.items(), key=lambda item: -len(item[1]))
        groups = dict(ranked[: most - 1] if len(ranked) > most else ranked)
        if len(ranked) > most:
            groups[f"{len(ranked) - most + 1} others"] = [node for _, rest in ranked[most - 1 :] for node in rest]
    rows = []
    for key, members in groups.items():
        running = [node for node in members if plan.runs[node.index]]
        reqs = Counter(plan.reqs[entry] for node in running for entry in node.outputs)
        kept = {buffer for node in running for entry in kept_values(plan, node) if (buffer := plan.buffer_of[entry])}
        counts = (len(running), len(members) - len(running), reqs[WRITE], reqs[INPLACE], reqs[ADD])
        rows.append(
            [
                key,
                *(f"{count:,}" if count else "" for count in counts),
                byte_size(sum(each.size for each in kept)) if kept else "",
            ]
        )
    return screen.table([title, "run", "skipped", "write", "inplace", "add", "keeps"], rows, right=range(1, 7))


def _gradient_lines(screen: Screen, plan: Plan, selection: Selection, norms: Mapping[int, float]) -> list[str]:
    gradients = [each for each in plan.gradients if each.variable.entry in (plan.options.reqs or {})]
    if selection.patterns:
        gradients = [each for each in gradients if matches(selection.patterns, each.variable.name)]
    if len(gradients) > LONGEST_TABLE // 2 and not (selection.everything or selection.patterns):
        reqs = Counter(f"{each.req}{'' if each.stype == DENSE else ' ' + each.stype}" for each in gradients)
        text = "Gradients: " + ", ".join(f"{count:,} {req}" for req, count in reqs.most_common())
        if all(each.stype == DENSE for each in gradients):
            text += "; all dense"
        return screen.paragraph(
            text + (f"; norms from {min(norms.values()):.3g} to {max(norms.values()):.3g}" if norms else ""), rest="  "
        )
    rows = []
    for each in gradients:
        maker = plan.graph.producers[each.entry]
        variable = each.variable.entry
        source = maker.name
        if maker.is_variable:
            source = "the head gradient"
        elif isinstance(maker.op, ZerosLike):
            source = "always zero"
        row: list[Cell] = [
            each.variable.name,
            Styled(each.req, REQ_STYLES[each.req]),
            storage_word(each.stype),
            entry_shape(plan.facts, variable),
        ]
        rows.append([*row, f"{norms[variable]:.4g}" if variable in norms else "", source if each.req != NULL else ""])
    return screen.table(["gradient", "req", "storage", "shape", "norm", "from"], rows, right=[4])


def beside_bytes(plan: Plan) -> tuple[int, int]:
    """The bytes of the variables and of the requested gradients, which are not part of the planned memory."""
    facts = plan.facts
    variables = [node.entry for node in plan.graph.variables if plan.reqs[node.entry] != NULL]
    gradients = [each.variable.entry for each in plan.gradients if each.req != NULL and each.stype == DENSE]
    return sum(facts.dense_bytes(entry) or 0 for entry in variables if not facts.is_late(entry)), sum(
        facts.dense_bytes(entry) or 0 for entry in gradients
    )


def memory_lines(screen: Screen, plan: Plan, ran: RunMemory | None = None) -> list[str]:
    memory = plan.memory
    graph = plan.graph
    ratios = peak = ""
    if memory.lower_bound:
        ratios = f"{memory.planned / memory.lower_bound:.2f} x the lower bound"
        ratios += f", {memory.planned / memory.unshared:.0%} of no sharing"
        peak = f"alive at {graph.nodes[memory.peak_node].name}"
    kept = sum(each.size for each in plan.buffers if each.first < plan.forward_nodes <= each.last)
    beside = dict(zip(("variables", "gradients"), beside_bytes(plan), strict=True))
    if ran and ran.workspace:
        beside["workspace"] = ran.workspace
    parts = ", ".join(f"{name} {byte_size(size)}" for name, size in beside.items())
    rows: list[list[Cell]] = [
        [Styled("planned", "bold"), Styled(byte_size(memory.planned), "bold"), ratios],
        ["lower bound", byte_size(memory.lower_bound), peak],
        ["no sharing", byte_size(memory.unshared), ""],
        ["kept by forward", byte_size(kept), ""],
        ["beside the plan", byte_size(sum(beside.values())), parts],
    ]
    if ran and ran.planned != memory.planned:
        rows.insert(1, ["as run", byte_size(ran.planned), "the plan of the faster rewrite of this graph"])
    computed = (entry for entry, req in enumerate(plan.reqs) if req != NULL and not graph.producers[entry].is_variable)
    if late := sum(map(plan.facts.is_late, computed)):
        rows.append(["not counted", "", f"{counted(late, 'entry', 'entries')}, sparse or of unknown shape"])
    return screen.table(["memory", "", ""], rows, right=[1])


def plan_lines(
    screen: Screen,
    plan: Plan,
    selection: Selection,
    norms: Mapping[int, float] | None = None,
    ran: RunMemory | None = None,
) -> list[str]:
    """`norms` holds the gradients' norms by variable entry, after a run."""
    hint = []
    if selection.depth is not None:
        depth = selection.depth
        table = _grouped_table(
            screen,
            plan,
            "block",
            lambda nodes: block_names([plan.forward_of.get(node.index, node).name for node in nodes], depth),
            None,
        )
    elif sum(len(node.op.outputs) for node in backward_nodes(plan)) > LONGEST_TABLE and not any(selection):
        table = _grouped_table(screen, plan, "backward operator", lambda nodes: [node.op.spelling for node in nodes], 8)
        hint = screen.paragraph(
            "See nodes with --all, --filter GLOB or --depth N; ask why with --explain NAME.", style="dim"
        )
    else:
        table = screen.table(
            ["backward node", "for", "req", "storage", "shape", "buffer", "keeps"], list(_node_rows(plan, selection))
        )
    fallbacks = fallback_lines(
        screen, ((node.name, plan.graph, plan.facts, node) for node in plan.graph.nodes if plan.runs[node.index])
    )
    if any(gradient.stype != DENSE for gradient in plan.gradients):
        from mxdc.hazards.rules.storage import sparser_than_mxnet

        fallbacks += [
            line for found in sparser_than_mxnet(plan) for line in screen.paragraph(f"note: {found.message}", rest="  ")
        ]
    sections = [
        heading(screen, plan),
        table,
        fallbacks,
        _gradient_lines(screen, plan, selection, norms or {}),
        memory_lines(screen, plan, ran) + hint,
    ]
    return joined(sections)


def explanation_lines(screen: Screen, plan: Plan, entries: Sequence[int]) -> list[str]:
    reasons = Reasons(plan)
    graph = plan.graph
    lines = []
    for entry in entries:
        node = graph.producers[entry]
        facts = f"{entry_shape(plan.facts, entry)} {plan.facts.dtypes[entry]} {storage_word(plan.facts.stypes[entry])}"
        buffer = plan.buffer_of[entry]
        lines += screen.paragraph(
            f"{graph.entry_name(entry)}: {facts}" + (f", buffer #{buffer.index}" if buffer else ""),
            rest="  ",
            style="bold",
        )
        lines += screen.paragraph(reasons(entry), "  ")
        keepers = [
            each.name
            for each in graph.readers[entry]
            if each.index >= plan.forward_nodes and entry in plan.reads[each.index]
        ]
        if node.index < plan.forward_nodes and buffer is not None:
            end = graph.nodes[min(plan.last_use[entry], len(graph.nodes) - 1)].name
            if keepers:
                fate = f"kept for {quoted(keepers, 3)}"
            elif entry in graph.heads:
                fate = "kept to the end"
            else:
                fate = f"freed after `{end}`"
            lines += screen.paragraph(fate, "  ")
    return lines
