"""`viz`: a picture of a model or of a backward plan."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mxdc.api.backward import BackwardPlan, plan
from mxdc.diagnostics import MxdcError, note, noting_once
from mxdc.formats.files import PathLike
from mxdc.formats.guard import DefaultName, Output
from mxdc.gc_pause import without_gc
from mxdc.model.model import Model, as_model
from mxdc.planning.plan import Plan
from mxdc.planning.planner import replanned
from mxdc.render.picture.backward import add_backward
from mxdc.render.picture.blocks import add_blocks, dissolve_blocks
from mxdc.render.picture.folding import around, boxes_named, deepest_level, fitting_depth, folded
from mxdc.render.picture.printing import LEGIBLE, Picture, one_page
from mxdc.render.picture.scene import Scene
from mxdc.runs.options import RunOptions, combined, following_script
from mxdc.runs.planning import PlannedModel, plan_backward

if TYPE_CHECKING:
    from mxdc.hazards.emulate.plan_pair import PlanPair

FORMATS = ("svg", "png", "pdf", "dot", "html")
_FOCUS_RADIUS = 2
_MOST_TRIED = 4  # depths, in the search for one that fits a page
_DEFAULT_PATH = DefaultName("graph.svg")


def _alloc(shown: Plan) -> str:
    return "static" if shown.options.static_alloc else "dynamic"


def _emulated(planned: PlannedModel, ours: Plan) -> PlanPair:
    from mxdc.hazards.emulate.plan_pair import compare_with_mxnet

    return compare_with_mxnet(ours, planned.named, planned.options)


def _differences(pairs: Mapping[str, PlanPair]) -> dict[int, dict[str, str]]:
    """Return by entry and allocation what MXNet does where it differs."""
    found: dict[int, dict[str, str]] = {}
    for alloc, pair in pairs.items():
        for fault in pair.faults:
            what = "raises" if fault.raises else pair.stamped.get(fault.entry, "wrong")
            found.setdefault(fault.entry, {})[alloc] = what
    return found


def _planned_scene(planned: PlannedModel, shown: Plan, weights: bool) -> Scene:
    scene = Scene(shown.source, shown.facts, planned.model.with_graph(shown.source).roles, weights)
    add_blocks(scene)
    return scene


def _backward_scene(planned: PlannedModel, weights: bool, emulate_mxnet: bool) -> Scene:
    if not emulate_mxnet:
        scene = _planned_scene(planned, planned.plan, weights)
        add_backward(scene, planned.plan, {}, {})
        return scene
    from mxdc.hazards.find.wrong_gradients import wrong_gradients

    alloc = _alloc(planned.plan)
    pair = _emulated(planned, planned.plan)
    scene = _planned_scene(planned, pair.ours, weights)
    add_backward(scene, pair.ours, _differences({alloc: pair}), {alloc: wrong_gradients(pair.analysis)})
    return scene


def _picture(scene: Scene, file_format: str, focus: str | None, depth: int | None) -> bytes:
    centre = None if focus is None else boxes_named(scene, focus)

    def at(depth: int) -> Picture:
        if centre is None and depth == 0:
            return one_page(scene)
        return Picture(folded(scene, depth) if centre is None else around(scene, centre, depth), scene.prefix)

    whole = max(deepest_level(scene), 1)
    if centre is not None:
        depth = _FOCUS_RADIUS if depth is None else depth
    elif depth is None and (depth := fitting_depth(scene)) is not None:
        help = f"see more with -o graph.html, --focus NODE or --depth {depth + 1}"
        note("folded", "the graph is too large to draw whole, so its blocks are folded", help=help)
    else:
        depth = whole if depth is None else min(depth, whole)
    picture = at(depth)
    content = picture.content(file_format)
    if file_format != "dot" and not picture.is_legible:
        fitting = next((each for each in reversed(range(min(depth, _MOST_TRIED))) if at(each).is_legible), None)
        advice = None if centre is None else "--depth 0 without --focus makes it fit"
        message = f"on an A4 page, this picture's text would be smaller than {LEGIBLE} pt"
        note("too-large-to-print", message, help=advice if fitting is None else f"--depth {fitting} makes it fit")
    return content


def _page(
    source: Model | BackwardPlan,
    options: RunOptions | None,
    weights: bool,
    focus: str | None,
    depth: int | None,
    emulate_mxnet: bool,
) -> bytes:
    from mxdc.api.check import report_check, report_under
    from mxdc.inference.totals import totals
    from mxdc.render.picture.page import Allocation, Opening, page_html

    backward = isinstance(source, BackwardPlan) or options is not None or emulate_mxnet
    if isinstance(source, BackwardPlan):  # The findings must hold for the plan that is drawn, whatever the script did.
        planned = source.inner
        options = planned.options
    else:
        options = combined(options)
        planned = plan_backward(source.inner, following_script(source.graph, options))
    model = planned.model
    check = report_under if isinstance(source, BackwardPlan) else report_check
    reports = {
        "dynamic": check(as_model(model), options._replace(static_alloc=False, static_shape=False)),
        "static": check(as_model(model), options._replace(static_alloc=True)),
    }
    plans = {alloc: replanned(planned.plan, static_alloc=alloc == "static") for alloc in reports}
    pairs = {alloc: _emulated(planned, each) for alloc, each in plans.items() if emulate_mxnet}
    plans |= {alloc: pair.ours for alloc, pair in pairs.items()}
    first = _alloc(planned.plan)
    scene = _planned_scene(planned, plans[first], weights)
    if depth and focus is None:
        dissolve_blocks(scene, depth)
    wrong = {alloc: report.wrong_gradients for alloc, report in reports.items()}
    add_backward(scene, plans[first], _differences(pairs), wrong)
    allocations = {alloc: Allocation(plans[alloc], report) for alloc, report in reports.items()}
    opening = Opening(first, backward, None if focus is None else boxes_named(scene, focus)[0], emulate_mxnet)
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

    With `options`, a model is drawn with its backward pass under them. A model's page has the findings of `check`, and
    its defaults. `weights` gives weights boxes of their own. With `focus`, only nodes within `depth` arrows of it are
    drawn. Otherwise `depth` levels of blocks are open, and 0 fits an A4 page. `emulate_mxnet` marks where MXNet's plan
    differs.
    """
    file_format = os.path.splitext(path)[1][1:].lower()
    if file_format not in FORMATS:
        raise MxdcError(
            "usage", f"cannot tell a picture format from `{os.fspath(path)}`", help=f"end it in .{', .'.join(FORMATS)}"
        )
    if options is not None and not isinstance(source, Model):
        raise MxdcError("usage", "a plan has its own options, so `options` goes only with a model")
    names_a_build = options and (options.release, options.executor, options.onednn) != (None, None, None)
    if names_a_build and file_format != "html" and not emulate_mxnet:
        raise MxdcError("usage", "--release, --executor and --onednn go with an .html page, or with --emulate mxnet")
    model = source.inner if isinstance(source, Model) else source.inner.model
    if focus in {node.name for node in model.whole_graph.nodes} - {node.name for node in model.graph.nodes}:
        raise MxdcError("unknown-name", f"no output needs `{focus}`, so it is not drawn", help=f"add --output {focus}")
    output = Output(os.fspath(path), used_files=model.bindings.files, force=force)
    output.check()
    if file_format == "html":
        with noting_once():
            content = _page(source, options, weights, focus, depth, emulate_mxnet)
    elif isinstance(source, Model) and options is None and not emulate_mxnet:
        scene = Scene(model.graph, model.facts, model.roles, weights)
        add_blocks(scene)
        content = _picture(scene, file_format, focus, depth)
    else:
        planned = (plan(source, options) if isinstance(source, Model) else source).inner
        content = _picture(_backward_scene(planned, weights, emulate_mxnet), file_format, focus, depth)
    has_comments = file_format in ("svg", "html")  # Only these two are ever written under a default name.
    output.write(lambda stamp: content + f"<!-- {stamp} -->\n".encode() if has_comments else content)
