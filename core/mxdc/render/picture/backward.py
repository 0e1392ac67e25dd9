"""Adding a plan's backward pass to a scene.

Kept forward values are labels: as arrows they make layout ten times slower.
"""

from __future__ import annotations

from collections.abc import Mapping

from mxdc.arrays import DENSE
from mxdc.inference.fallbacks import fallback_text
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.math.sums import GradAdd, ZerosLike
from mxdc.planning.plan import NULL, Plan
from mxdc.planning.subgraphs import inner_plans
from mxdc.render.picture.scene import Arrow, Box, Scene, value_label
from mxdc.render.plan import backward_nodes, gradient_outputs, kept_values


def _home(scene: Scene, plan: Plan, forward: Node) -> Box | None:
    """The forward box beside which a node's backward work is drawn; for a folded weight, its first reader's."""
    source = plan.source
    node = source.nodes[forward.index]
    return scene.box_of.get(node) or next((scene.box_of[each] for each in source.readers[node.entry]), None)


def _note_inner_reqs(scene: Scene, plan: Plan, node: Node) -> None:
    """A subgraph's backward is one box. Its inner reqs are written on the inner forward boxes."""
    for _, inner in inner_plans(plan, node):
        boxes = {
            (box.name, box.title): box
            for box in scene.inside.get(plan.source.nodes[plan.forward_of[node.index].index], ())
        }
        owners = {gradient.entry: gradient.variable.name for gradient in inner.gradients}
        for each in backward_nodes(inner):
            forward = inner.forward_of[each.index]
            if isinstance(each.op, Backward) and (box := boxes.get((forward.name, forward.op.spelling))):
                box.reqs = [
                    (f"grad {slot}", inner.reqs[entry]) for entry, slot in gradient_outputs(inner, each, owners)
                ]


def add_backward(scene: Scene, plan: Plan, mxnet_reqs: Mapping[int, str]) -> None:
    """`scene` shows `plan.source`. `mxnet_reqs` holds, by entry, what MXNet does where it differs."""
    graph = plan.graph
    facts = plan.facts
    owners = {each.entry: each for each in plan.gradients if each.variable.entry in (plan.options.reqs or {})}
    makers: dict[int, Box] = {}

    def connect(entry: int, end: Box) -> None:
        req = "given" if graph.producers[entry].is_variable else plan.reqs[entry]
        sparse = facts.stypes[entry] != DENSE
        scene.arrows.append(Arrow(makers[entry], end, value_label(facts, entry), sparse, req, mxnet_reqs.get(entry)))

    for output, entry in zip(scene.outputs, plan.head_grads, strict=True):
        if entry is not None and (graph.readers[entry] or entry in owners):
            node = graph.producers[entry]
            makers[entry] = scene.add(
                Box("gradient", node.name, "head gradient", beside=output, source=(graph, facts, node))
            )

    for node in backward_nodes(plan):
        home = _home(scene, plan, plan.forward_of[node.index])
        if home is None or (isinstance(node.op, ZerosLike) and not graph.readers[node.entry]):
            continue
        chain = makers.get(node.inputs[0]) if isinstance(node.op, GradAdd) else None
        if chain and chain.title == "_grad_add" and chain.beside is home:  # one box for a sum of however many terms
            makers[node.entry] = chain
            if node.inputs[1] in makers:
                connect(node.inputs[1], chain)
            continue
        box = scene.add(
            Box(
                "backward",
                node.name,
                node.op.spelling,
                home.family,
                parent=home.parent,
                beside=home,
                source=(graph, facts, node),
            )
        )
        makers.update(dict.fromkeys(node.outputs, box))
        if not plan.runs[node.index]:
            box.marks.add("skipped")
            box.lines.append("skipped")
        elif kept := kept_values(plan, node):
            box.lines.append("keeps " + ", ".join(list(dict.fromkeys(kept.values()))[:6]))
        if plan.runs[node.index] and (text := fallback_text(graph, facts, node)):
            box.marks.add("fallback")
            box.lines.append(f"FALLBACK: {text}")
        box.marks.update("differs" for entry in node.outputs if entry in mxnet_reqs)
        for entry in dict.fromkeys(node.inputs):
            if entry in makers and makers[entry] is not box:
                connect(entry, box)
        _note_inner_reqs(scene, plan, node)

    for entry, gradient in owners.items():
        shown = scene.box_of.get(plan.source.nodes[gradient.variable.index])
        maker = graph.producers[entry]
        if shown is not None and entry in makers:
            box = scene.add(Box("gradient", gradient.variable.name, "gradient", parent=shown.parent, beside=shown))
            box.reqs = [("req", gradient.req)]
            box.marks = {"skipped"} if gradient.req == NULL else set()
            connect(entry, box)
        elif entry in makers:
            is_layer = isinstance(maker.op, Backward) and not maker.op.forward.subgraphs
            what = maker.op.outputs[entry - maker.entry].removesuffix("_grad") if is_layer else gradient.variable.name
            makers[entry].reqs.append((what + f" ({gradient.stype})" * (gradient.stype != DENSE), gradient.req))
