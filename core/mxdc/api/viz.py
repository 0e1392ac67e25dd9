"""`viz`: a picture of a model or of a backward plan."""

from __future__ import annotations

import os

from mxdc.api.backward import BackwardPlan
from mxdc.diagnostics import MxdcError, did_you_mean, note
from mxdc.formats.files import PathLike
from mxdc.formats.writing import write_file
from mxdc.gc_pause import without_gc
from mxdc.model.model import Model
from mxdc.model.planning import PlannedModel, plan_backward
from mxdc.planning.plan import Plan
from mxdc.planning.planner import replanned
from mxdc.render.picture.backward import add_backward
from mxdc.render.picture.dot import dot_source
from mxdc.render.picture.layout import TooSlow, lay_out
from mxdc.render.picture.outline import add_blocks, around, depth_within, folded
from mxdc.render.picture.scene import Box, Scene

FORMATS = ("svg", "png", "pdf", "dot", "html")
_MOST_BOXES = 260  # in a picture, unless a depth is asked for
_OUTLINE_BOXES = 50  # on the page as it opens, and in a picture whose layout was too slow
_SECONDS, _PATIENT_SECONDS = 5, 60


def _focused(scene: Scene, name: str) -> list[Box]:
    """A weight that is folded away is found as the layers that use it."""
    boxes = [box for box in scene.boxes if box.name == name and box.kind != "gradient"] or [
        box
        for box in scene.boxes
        if box.source
        and not box.beside
        and any(box.source[0].entry_name(entry) == name for entry in box.source[2].inputs)
    ]
    if not boxes:
        raise MxdcError(
            "unknown-name",
            f"the picture has no node `{name}`",
            help=did_you_mean(name, (box.name for box in scene.boxes)),
        )
    return boxes


def _picture(scene: Scene, file_format: str, focus: str | None, depth: int | None) -> bytes:
    def drawn(source: str, seconds: float) -> bytes:
        return source.encode() if file_format == "dot" else lay_out(source, file_format, seconds)

    try:
        if focus is not None:
            view = around(scene, _focused(scene, focus), 2 if depth is None else depth, _MOST_BOXES)
            return drawn(dot_source(view), _PATIENT_SECONDS)
        if depth is not None:
            return drawn(dot_source(folded(scene, depth)), _PATIENT_SECONDS)
        depth = depth_within(scene, _MOST_BOXES)
        try:
            picture = drawn(dot_source(folded(scene, depth)), _SECONDS)
        except TooSlow:
            depth = depth_within(scene, _OUTLINE_BOXES)
            picture = drawn(dot_source(folded(scene, depth)), _PATIENT_SECONDS)
    except TooSlow:
        message = f"Graphviz did not finish the layout in {_PATIENT_SECONDS} s"
        raise MxdcError("layout", message, help="use a smaller --depth, or -o graph.html") from None
    if depth is not None:
        help = f"see more with -o graph.html, --focus NODE or --depth {depth + 1}"
        note("folded", "the graph is too large to draw whole, so its blocks are folded", help=help)
    return picture


def _page(
    scene: Scene, planned: PlannedModel, shown: Plan, mxnet_reqs: dict[int, str], start: dict[str, object]
) -> bytes:
    from mxdc.api.check import findings_of
    from mxdc.render.picture.page import page_html

    plans = {}
    for alloc, is_static in (("dynamic", False), ("static", True)):
        ours = replanned(planned.plan, static_alloc=is_static)
        drawn = ours if shown is planned.plan else replanned(shown, static_alloc=is_static)
        plans[alloc] = drawn, findings_of(planned.model, ours, planned.named)
    start |= {"alloc": "static" if shown.options.static_alloc else "dynamic"}
    return page_html(scene, plans, planned.model.said.weights, mxnet_reqs, start).encode()


@without_gc
def viz(
    source: Model | BackwardPlan,
    path: PathLike = "graph.svg",
    *,
    weights: bool = False,
    focus: str | None = None,
    depth: int | None = None,
    emulate_mxnet: bool = False,
) -> None:
    """Draw a model, or a plan with its backward pass, in the format that `path` ends in.

    `weights` gives weights boxes of their own. With `focus`, only nodes within `depth` arrows of it are drawn; without,
    `depth` is the number of levels of blocks that are open. `emulate_mxnet` marks where MXNet's plan differs.
    """
    file_format = os.path.splitext(path)[1][1:].lower()
    if file_format not in FORMATS:
        raise MxdcError(
            "usage", f"cannot tell a picture format from `{os.fspath(path)}`", help=f"end it in .{', .'.join(FORMATS)}"
        )
    model = source.inner if isinstance(source, Model) else source.inner.model
    shows_backward = isinstance(source, BackwardPlan) or emulate_mxnet
    if not shows_backward and file_format != "html":
        scene = Scene(model.graph, model.facts, model.roles, weights)
        add_blocks(scene)
        write_file(path, _picture(scene, file_format, focus, depth))
        return

    planned = source.inner if isinstance(source, BackwardPlan) else plan_backward(model)
    shown = planned.plan
    mxnet_reqs = dict[int, str]()
    if emulate_mxnet:
        from mxdc.hazards.emulation import compare_with_mxnet

        comparison = compare_with_mxnet(shown)
        shown = comparison.ours
        for fault in comparison.faults:
            mxnet_reqs[fault.entry] = "raises" if fault.raises else comparison.stamped.get(fault.entry, "lost")
    scene = Scene(shown.source, shown.facts, model.with_graph(shown.source).roles, weights)
    add_blocks(scene)
    outline = depth_within(scene, _OUTLINE_BOXES) if depth is None or focus else depth
    add_backward(scene, shown, mxnet_reqs)
    if file_format == "html":
        start: dict[str, object] = {
            "backward": shows_backward,
            "depth": outline,
            "focus": focus and _focused(scene, focus)[0],
        }
        write_file(path, _page(scene, planned, shown, mxnet_reqs, start))
    else:
        write_file(path, _picture(scene, file_format, focus, depth))
