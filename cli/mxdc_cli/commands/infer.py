"""`mxdc infer`."""

from __future__ import annotations

import shlex

import click

from mxdc.api.infer import infer, inference_lines
from mxdc.diagnostics import MxdcError, note, printable, quoted
from mxdc.gc_pause import without_gc
from mxdc.ir.shapes import is_known
from mxdc.model.model import Model
from mxdc.render.nodes import Selection, node_table
from mxdc.render.table import Screen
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
        if not as_json and (partial := getattr(error, "shapes", None)):
            show_lines(
                node_table(
                    screen(),
                    model.graph,
                    partial,
                    model.inner.roles,
                    selection._replace(expand=False),
                    getattr(error, "stopped_at", 0),
                )
            )
        raise
    facts = inference._facts
    needed = []
    # An input of which something was said, such as a batch of `?`, was left open on purpose.
    if any(not is_known(facts.shapes[node.entry]) for node in model.graph.variables):
        from mxdc.model.missing import needed_inputs

        needed = [each for each in needed_inputs(model.inner, facts) if each.name not in model.inner.said.shapes]
    options = " ".join(each.option for each in needed)
    if as_json:
        show_json(inference._json())
        if needed:
            note(
                "needs-shape",
                f"the shape of {quoted(each.name for each in needed)} is not known",
                help=f"add {options}, with your own sizes; these are a guess",
            )
        return
    view = screen()
    lines = inference_lines(view, inference, selection)
    if needed:
        lines += [
            "",
            *view.table(["input needed", "what follows so far"], [[each.name, each.must_be] for each in needed]),
        ]
        lines += ["", *_next_command(view, options)]
    show_lines(lines)


def _next_command(view: Screen, options: str) -> list[str]:
    typed = click.get_current_context().meta["typed"]
    return [
        view.paint("Next:", "bold") + " give your own sizes; these are a guess",
        printable(f"  mxdc {shlex.join(typed)} {options}"),
    ]
