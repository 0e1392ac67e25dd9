"""`viz`: a picture of a model or of a backward plan."""

from __future__ import annotations

import os

from mxdc.api.backward import BackwardPlan, plan
from mxdc.diagnostics import MxdcError, note
from mxdc.formats.files import PathLike
from mxdc.formats.guard import DefaultName, Output
from mxdc.gc_pause import without_gc
from mxdc.model.model import Model, as_model
from mxdc.planning.plan import Plan
from mxdc.planning.planner import replanned
from mxdc.render.picture.backward import add_backward
from mxdc.render.picture.blocks import add_blocks, dissolve_blocks
from mxdc.render.picture.dot import dot_source
from mxdc.render.picture.folding import around, boxes_named, fitting_depth, folded
from mxdc.render.picture.layout import draw
from mxdc.render.picture.scene import Scene
from mxdc.runs.options import RunOptions
from mxdc.runs.planning import PlannedModel, plan_backward

FORMATS = ("svg", "png", "pdf", "dot", "html")
_FOCUS_RADIUS = 2
_DEFAULT_PATH = DefaultName("graph.svg")


def _alloc(shown: Plan) -> str:
    return "static" if shown.options.static_alloc else "dynamic"


def _as_shown(
    planned: PlannedModel, plans: dict[str, Plan], emulate_mxnet: bool
) -> tuple[dict[str, Plan], dict[int, dict[str, str]]]:
    """By allocation the plan to draw; and by entry and allocation, what MXNet does where it differs."""
    if not emulate_mxnet:
        return plans, {}
    from mxdc.hazards.emulate.plan_pair import compare_with_mxnet

    shown = {}
    differences: dict[int, dict[str, str]] = {}
    for alloc, each in plans.items():
        pair = compare_with_mxnet(each, planned.named)
        shown[alloc] = pair.ours
        for fault in pair.faults:
            what = "raises" if fault.raises else pair.stamped.get(fault.entry, "wrong")
            differences.setdefault(fault.entry, {})[alloc] = what
    return shown, differences


def _planned_scene(planned: PlannedModel, shown: Plan, weights: bool) -> Scene:
    scene = Scene(shown.source, shown.facts, planned.model.with_graph(shown.source).roles, weights)
    add_blocks(scene)
    return scene


def _backward_scene(planned: PlannedModel, weights: bool, emulate_mxnet: bool) -> Scene:
    alloc = _alloc(planned.plan)
    shown, differences = _as_shown(planned, {alloc: planned.plan}, emulate_mxnet)
    scene = _planned_scene(planned, shown[alloc], weights)
    add_backward(scene, shown[alloc], differences)
    return scene


def _picture(scene: Scene, file_format: str, focus: str | None, depth: int | None) -> bytes:
    if focus is not None:
        part = around(scene, boxes_named(scene, focus), _FOCUS_RADIUS if depth is None else depth)
    else:
        if depth is None and (depth := fitting_depth(scene)) is not None:
            help = f"see more with -o graph.html, --focus NODE or --depth {depth + 1}"
            note("folded", "the graph is too large to draw whole, so its blocks are folded", help=help)
        part = folded(scene, depth)
    source = dot_source(part, scene.prefix)
    return source.encode() if file_format == "dot" else draw(source, file_format)


def _page(
    planned: PlannedModel, backward: bool, weights: bool, focus: str | None, depth: int | None, emulate_mxnet: bool
) -> bytes:
    from mxdc.api.check import report_under
    from mxdc.inference.totals import totals
    from mxdc.render.picture.page import Allocation, Opening, page_html

    model = planned.model
    plans = {
        "dynamic": replanned(planned.plan, static_alloc=False),
        "static": replanned(planned.plan, static_alloc=True),
    }
    shown, differences = _as_shown(planned, plans, emulate_mxnet)
    alloc = _alloc(planned.plan)
    scene = _planned_scene(planned, shown[alloc], weights)
    if depth and focus is None:
        dissolve_blocks(scene, depth)
    add_backward(scene, shown[alloc], differences)
    allocations = {}
    for name, each in shown.items():
        options = planned.options._replace(static_alloc=name == "static", static_shape=False)
        allocations[name] = Allocation(each, report_under(as_model(model), options).findings)
    opening = Opening(alloc, backward, None if focus is None else boxes_named(scene, focus)[0], emulate_mxnet)
    counts = totals(model.graph, model.facts, model.roles)
    return page_html(scene, allocations, model.bindings.weights, counts, opening).encode()


@without_gc
def viz(
    source: Model | BackwardPlan,
    path: PathLike = _DEFAULT_PATH,
    *,
    options: RunOptions | None = None,
    weights: bool = False,
    focus: str | None = None,
    depth: int | None = None,
    emulate_mxnet: bool = False,
    force: bool = False,
) -> None:
    """Draw a model, or a plan with its backward pass, in the format that `path` ends in.

    With `options`, a model is drawn with its backward pass under them.
    `weights` gives weights boxes of their own. With `focus`, only nodes within `depth` arrows of it are drawn; without,
    `depth` is the number of levels of blocks that are open. `emulate_mxnet` marks where MXNet's plan differs.
    """
    file_format = os.path.splitext(path)[1][1:].lower()
    if file_format not in FORMATS:
        raise MxdcError(
            "usage", f"cannot tell a picture format from `{os.fspath(path)}`", help=f"end it in .{', .'.join(FORMATS)}"
        )
    if options is not None:
        if not isinstance(source, Model):
            raise MxdcError("usage", "a plan has its own options, so `options` goes only with a model")
        source = plan(source, options)
    model = source.inner if isinstance(source, Model) else source.inner.model
    output = Output(os.fspath(path), used_files=model.bindings.files, force=force)
    output.check()
    shows_backward = isinstance(source, BackwardPlan) or emulate_mxnet
    if not shows_backward and file_format != "html":
        scene = Scene(model.graph, model.facts, model.roles, weights)
        add_blocks(scene)
        content = _picture(scene, file_format, focus, depth)
    else:
        planned = source.inner if isinstance(source, BackwardPlan) else plan_backward(model, RunOptions())
        if file_format == "html":
            content = _page(planned, shows_backward, weights, focus, depth, emulate_mxnet)
        else:
            content = _picture(_backward_scene(planned, weights, emulate_mxnet), file_format, focus, depth)
    has_comments = file_format in ("svg", "html")  # Only these two are ever written under a default name.
    output.write(lambda stamp: content + f"<!-- {stamp} -->\n".encode() if has_comments else content)
