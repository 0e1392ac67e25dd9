"""A scene as one HTML file that works offline. The page lays the graph out itself, so that blocks can fold."""

from __future__ import annotations

import html
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import accumulate
from typing import Any

from mxdc.diagnostics import printable
from mxdc.formats.stored import Stored
from mxdc.hazards.rule import Finding
from mxdc.ir.graph import Node
from mxdc.planning.plan import Plan
from mxdc.planning.reasons import Reasons
from mxdc.render.picture.dot import FILLS, REQ_COLOURS
from mxdc.render.picture.scene import Box, Scene, value_label
from mxdc.render.values import statistics

_SCRIPTS = ("layout.js", "drawing.js", "panel.js", "memory.js", "main.js")
_MOST_ROWS = 40


def _shown(value: Any) -> Any:
    """`value` with every text in it made printable."""
    if isinstance(value, str):
        return "\n".join(map(printable, value.split("\n")))
    if isinstance(value, dict):
        return {key: _shown(each) for key, each in value.items()}
    return [_shown(each) for each in value] if isinstance(value, list | tuple) else value


class _Details:
    """The sections of the panel that a click on a box opens, each a list of (name, text) rows."""

    def __init__(self, plan: Plan, weights: Mapping[str, Stored], mxnet_reqs: Mapping[int, str]) -> None:
        self.plan = plan
        self.weights = weights
        self.mxnet_reqs = mxnet_reqs
        self.reasons = Reasons(plan)
        self._described: dict[str, str] = {}
        self.gradient_of = {gradient.variable.entry: gradient.entry for gradient in plan.gradients}

    def __call__(self, box: Box) -> dict[str, list[tuple[str, str]]]:
        if box.source is None:
            variable = box.beside.source[2] if box.kind == "gradient" and box.beside and box.beside.source else None
            return {"Reqs": self._reqs([self.gradient_of[variable.entry]])} if variable else {}
        graph, facts, node = box.source
        is_planned = graph is self.plan.graph or graph is self.plan.source

        def values(slots: Sequence[str], entries: Sequence[int]) -> list[tuple[str, str]]:
            described = zip(slots[:_MOST_ROWS], entries, strict=False)
            return [
                (slot, f"{graph.entry_name(entry)}\n{' '.join(value_label(facts, entry).split())}")
                for slot, entry in described
            ]

        variables = [
            each for entry in (node.inputs or [node.entry])[:_MOST_ROWS] if (each := graph.producers[entry]).is_variable
        ]
        wanted = [
            self.gradient_of[each.entry]
            for each in variables
            if is_planned and box.beside is None and each.entry in (self.plan.options.reqs or {})
        ]
        sections = {
            "Node": [("dispatch", facts.dispatch[node.index]), *[("script", node.origin or "")] * bool(node.origin)],
            "Attributes": [
                (key, text[:300]) for key, text in node.op.text.items() if key != "__origin__" and box.beside is None
            ],
            "Inputs": values(node.op.inputs, node.inputs),
            "Outputs": values(node.op.outputs, node.outputs),
            "Reqs": self._reqs([*node.outputs[:_MOST_ROWS], *wanted]) if is_planned else [],
            "Weights": [row for each in variables if box.beside is None for row in self._statistics(each)],
        }
        return {title: rows for title, rows in sections.items() if rows}

    def _reqs(self, entries: Sequence[int]) -> list[tuple[str, str]]:
        rows = []
        for entry in entries:
            buffer = self.plan.buffer_of[entry]
            theirs = self.mxnet_reqs.get(entry)
            notes = [
                self.reasons(entry),
                *([f"buffer #{buffer.index}"] if buffer else []),
                *([f"MXNet: {theirs}"] if theirs else []),
            ]
            rows.append((self.plan.graph.entry_name(entry), "\n".join(notes)))
        return rows

    def _statistics(self, variable: Node) -> list[tuple[str, str]]:
        name = variable.name
        if name in self.weights and name not in self._described:  # a shared weight has many boxes
            found = statistics(self.weights[name].load()).items()
            self._described[name] = ", ".join(
                f"{key} {'not finite' if value is None else format(value, '.4g')}" for key, value in found
            )
        return [(name, self._described[name])] if name in self.weights else []


def _plan_json(plan: Plan, findings: Sequence[Finding], scene: Scene, numbers: Mapping[Box, int]) -> dict[str, Any]:
    graph = plan.graph
    time = list(accumulate(plan.runs, initial=0))  # by node: how many run before it
    by_node = {
        box.source[2].index: numbers[box] for box in scene.boxes if box.source and box.source[0] in (graph, plan.source)
    }
    by_name: dict[str, list[int]] = {}
    for box in scene.boxes:
        folded_weights = (
            [box.source[0].producers[entry] for entry in box.source[2].inputs] if box.source and not box.beside else []
        )
        if box.source:
            for name in {box.name, *(each.name for each in folded_weights if each not in scene.box_of)}:
                by_name.setdefault(name, []).append(numbers[box])
    return {
        "memory": plan.memory._asdict()
        | {
            "peak_node": time[plan.memory.peak_node],
            "steps": time[-1],
            "turn": time[plan.forward_nodes],
            "peak_name": graph.nodes[plan.memory.peak_node].name,
        },
        "buffers": [
            [
                each.size,
                each.offset,
                time[each.first],
                time[each.last],
                graph.entry_name(each.entries[0]),
                by_node.get(each.first),
            ]
            for each in plan.buffers
        ],
        "findings": [
            each.to_json()
            | {
                "boxes": [
                    number
                    for name in each.nodes
                    for number in by_name.get(name.rpartition("/")[2], by_name.get(name, ()))
                ]
            }
            for each in findings
        ],
    }


def page_html(
    scene: Scene,
    plans: Mapping[str, tuple[Plan, Sequence[Finding]]],
    weights: Mapping[str, Stored],
    mxnet_reqs: Mapping[int, str],
    start: Mapping[str, Any],
) -> str:
    """`plans` is by allocation; `start` holds the page's first state: `alloc`, `backward`, `depth` and `focus`."""
    plan = plans[start["alloc"]][0]
    numbers = {box: index for index, box in enumerate(scene.boxes)}
    details = _Details(plan, weights, mxnet_reqs)
    data = {
        "boxes": [
            {
                **{key: getattr(box, key) for key in ("kind", "name", "title", "family", "lines", "reqs")},
                "marks": sorted(box.marks),
                "parent": box.parent and numbers[box.parent],
                "beside": box.beside and numbers[box.beside],
                "details": details(box),
            }
            for box in scene.boxes
        ],
        "arrows": [
            [numbers[each.start], numbers[each.end], each.label, each.sparse, each.req, each.mxnet_req]
            for each in scene.arrows
        ],
        "plans": {alloc: _plan_json(each, findings, scene, numbers) for alloc, (each, findings) in plans.items()},
        "start": {**start, "focus": start["focus"] and numbers[start["focus"]]},
        "colours": {"fills": FILLS, "reqs": REQ_COLOURS},
    }
    folder = files(__package__) / "assets"
    parts = {
        "TITLE": html.escape(printable(plan.graph.source or "graph")),
        "STYLE": (folder / "style.css").read_text(encoding="utf-8"),
        "DATA": json.dumps(_shown(data), separators=(",", ":")).replace("<", "\\u003c"),
        "SCRIPT": "\n".join((folder / name).read_text(encoding="utf-8") for name in _SCRIPTS),
    }
    pieces = (folder / "index.html").read_text(encoding="utf-8").split("@@")
    return "".join(parts[piece] if index % 2 else piece for index, piece in enumerate(pieces))
