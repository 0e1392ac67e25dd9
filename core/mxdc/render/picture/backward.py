"""Adding a plan's backward pass to a scene.

Kept forward values are labels: as arrows they make layout ten times slower.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from mxdc.arrays import DENSE
from mxdc.ir.graph import Node
from mxdc.ops.base.backward import Backward
from mxdc.ops.math.sums import GradAdd, ZerosLike
from mxdc.planning.plan import NULL, Gradient, Plan
from mxdc.planning.subgraphs import inner_plans
from mxdc.render.picture.captions import note_fallback
from mxdc.render.picture.parts import Arrow, Box, DrawnValue, GradientNote, Level, ancestors
from mxdc.render.picture.scene import Scene
from mxdc.render.plan import backward_nodes, kept_values

_MOST_KEPT = 6
WrongGradients: TypeAlias = Mapping[str, Mapping[str, str]]  # by allocation and then by variable name


class _BackwardPass:
    """Of the outer graph, or of one subgraph."""

    def __init__(self, scene: Scene, level: Level, plan: Plan, wrong: WrongGradients) -> None:
        self.wrong = wrong
        self.scene = scene
        self.level = level
        self.plan = plan
        self.makers: dict[int, Box] = {}  # by entry
        level.plan = plan
        level.facts = plan.facts

    def add(self) -> None:
        plan = self.plan
        gradients = [each for each in plan.gradients if each.variable.entry in (plan.options.reqs or {})]
        owned = {each.entry for each in gradients}
        for output, head, entry in zip(self.level.outputs, plan.source.heads, plan.head_grads, strict=True):
            if entry is not None and (plan.graph.readers[entry] or entry in owned):
                self._add_head(plan.graph.producers[entry], output or self.level.box_of[plan.graph.position(head)[0]])
        for node in backward_nodes(plan):
            is_idle = isinstance(node.op, ZerosLike) and not plan.graph.readers[node.entry] and node.entry not in owned
            if not is_idle:
                self._add_node(node)
        for gradient in gradients:
            if gradient.entry in self.makers:
                self._add_gradient(gradient)

    def _place(self, box: Box, home: Box) -> Box:
        """A node without a box in a subgraph belongs to the subgraph's own box."""
        box.parent = home if home is self.level.holder else home.parent
        box.beside = home
        return self.scene.add(box)

    def _claim(self, node: Node, box: Box) -> None:
        self.level.box_of[node.index] = box
        for entry in dict.fromkeys(node.inputs):
            if self.makers.get(entry, box) is not box:
                self._connect(entry, box)
        for entry in node.outputs:
            self.makers[entry] = box
            box.differs.update(self.level.mxnet.get(entry, ()))
        if self.plan.runs[node.index]:
            note_fallback(box, self.level, node)

    def _connect(self, entry: int, end: Box) -> None:
        req = "given" if self.plan.graph.producers[entry].is_variable else self.plan.reqs[entry]
        self.scene.arrows.append(Arrow(self.makers[entry], end, DrawnValue(self.level, entry), req))

    def _add_head(self, node: Node, home: Box) -> None:
        self._claim(node, self._place(Box("gradient", node.name, "head gradient", node=node), home))

    def _host(self, node: Node, home: Box) -> Box | None:
        """Return the box that shows a node without one of its own: a further term of a sum, or a prepared weight."""
        forward = self.plan.forward_of[node.index]
        before = next((self.makers[entry] for entry in node.inputs if entry in self.makers), None)
        if isinstance(node.op, GradAdd):
            is_sum = before and before.node and isinstance(before.node.op, GradAdd)
            return before if before and is_sum and before.beside is home else None
        if forward.is_variable or self.level.own_box(forward.index):
            return None
        return before

    def _add_node(self, node: Node) -> None:
        plan = self.plan
        forward = plan.forward_of[node.index]
        home = self.level.box_of.get(forward.index)
        if home is None:
            return
        if host := self._host(node, home):
            self._claim(node, host)
            return
        box = self._place(Box("backward", node.name, node.op.spelling, home.family, node=node), home)
        if not plan.runs[node.index]:
            box.marks.add("skipped")
            box.lines.append("skipped")
        elif kept := list(dict.fromkeys(kept_values(plan, node).values())):
            box.lines.append("keeps " + ", ".join(kept if len(kept) <= _MOST_KEPT else [*kept[:_MOST_KEPT], "…"]))
        self._claim(node, box)
        if isinstance(node.op, Backward) and forward.index in self.level.inner:
            self.scene.twins[home] = box
            if plan.runs[node.index]:
                for title, inner in inner_plans(plan, node):
                    _BackwardPass(self.scene, self.level.inner[forward.index][title], inner, {}).add()

    def _add_gradient(self, gradient: Gradient) -> None:
        value = DrawnValue(self.level, gradient.entry)
        name = gradient.variable.name
        wrong = {alloc: verdicts[name] for alloc, verdicts in self.wrong.items() if name in verdicts}
        if home := self.level.own_box(gradient.variable.index):
            box = self._place(Box("gradient", home.name, "gradient"), home)
            box.gradients.append(GradientNote("req", gradient.req, value, wrong))
            box.differs.update(wrong)
            if gradient.req == NULL:
                box.marks.add("skipped")
            self._connect(gradient.entry, box)
            return
        box = self.makers[gradient.entry]
        maker = self.plan.graph.producers[gradient.entry]
        if maker is box.node and isinstance(maker.op, Backward) and not maker.op.forward.subgraphs:
            name = maker.op.outputs[gradient.entry - maker.entry].removesuffix("_grad")
        box.gradients.append(GradientNote(name, gradient.req, value, wrong))
        box.differs.update(wrong)


def add_backward(scene: Scene, plan: Plan, mxnet: Mapping[int, Mapping[str, str]], wrong: WrongGradients) -> None:
    """`scene` shows `plan.source`. `mxnet` holds, by entry and allocation, what MXNet does where it differs."""
    scene.outer.mxnet = mxnet
    _BackwardPass(scene, scene.outer, plan, wrong).add()
    summarise_blocks(scene)


def summarise_blocks(scene: Scene) -> None:
    """Make one box for the backward pass of each block. A subgraph has its backward node for that."""
    twins = scene.twins = {container: twin for container, twin in scene.twins.items() if not twin.is_summary}
    running: Counter[Box] = Counter()
    skipped: Counter[Box] = Counter()
    for box in scene.boxes:
        if box.beside is None:
            continue
        gradients = box.gradients
        for container in reversed(ancestors(box)):
            if container not in twins:
                twins[container] = Box("backward", container.name, "", parent=container.parent, beside=container)
            twin = twins[container]
            twin.marks |= box.marks - {"skipped"}
            twin.differs |= box.differs
            if container.kind == "subgraph":  # its backward node lists the gradients of the graph around it
                gradients = []
            twin.gradients += gradients
            if box.kind == "backward":
                counts = skipped if "skipped" in box.marks else running
                counts[twin] += 1
    for level in scene.levels:
        for index, box in level.box_of.items():
            if box.beside and level.plan and level.plan.runs[index]:
                stypes = {level.facts.stypes[entry] for entry in level.graph.nodes[index].outputs} - {DENSE}
                for container in ancestors(box) if stypes else ():
                    twins[container].stypes |= stypes
    for container, twin in twins.items():
        if not twin.is_summary:
            continue
        twin.title = {"variable": "gradients", "output": "head gradients"}.get(container.kind, "backward")
        if skipped[twin] and not running[twin]:
            twin.marks.add("skipped")
            twin.title += ", skipped"
        elif skipped[twin]:
            twin.title += ", partly skipped"
