"""`mxdc infer`."""

from __future__ import annotations

import shlex

import click

from mxdc import Model, infer
from mxdc.diagnostics import MxdcError, note, quoted
from mxdc.gc_pause import without_gc
from mxdc.render.inference import inference_lines, needed_lines, partial_lines
from mxdc.render.json_views import inference_json
from mxdc.render.nodes import Selection
from mxdc_cli.options import json_option, takes_model, takes_selection
from mxdc_cli.terminal import screen, show_json, show_lines


@click.command("infer")
@takes_model
@takes_selection
@json_option
@without_gc
def command(model: Model, selection: Selection, as_json: bool) -> None:
    """Show every shape, dtype and storage type, and the totals.

    \b
    Examples:
      mxdc infer model-symbol.json --shape data=1,3,224,224
      mxdc infer model.tar.gz --depth 1
    """
    try:
        inference = infer(model)
    except MxdcError as error:
        if not as_json and (lines := partial_lines(screen(), model, error, selection)):
            show_lines(lines)
        raise
    needed = inference.needed_inputs()
    options = " ".join(each.option for each in needed)
    if as_json:
        show_json(inference_json(model))
        if needed:
            note(
                "needs-shape",
                f"the shape of {quoted(each.name for each in needed)} is not known",
                help=f"add {options}, with your own sizes; these are a guess",
            )
        return
    view = screen()
    lines = inference_lines(view, model, selection)
    if needed:
        typed = shlex.join(click.get_current_context().meta["typed"])
        lines += needed_lines(view, needed, f"mxdc {typed} {options}")
    show_lines(lines)
