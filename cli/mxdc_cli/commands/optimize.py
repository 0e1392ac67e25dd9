"""`mxdc optimize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from mxdc.api.infer import SCHEMA
from mxdc.api.optimize import Stage, backends, optimize
from mxdc.diagnostics import Diagnostic, MxdcError, byte_size, printable
from mxdc.model.model import save
from mxdc.render.table import joined
from mxdc.render.words import short_count
from mxdc_cli.destination import Destination
from mxdc_cli.options import FILE, Assignment, json_option, load_plugins, model_flags, open_model, seed_option
from mxdc_cli.progress import showing_progress
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


def _stage_lines(stages: Sequence[Stage]) -> list[str]:
    rows = [
        [
            stage.backend or "(before)",
            f"{stage.nodes:,}",
            f"{stage.parameters:,}",
            f"{stage.extra_inputs:,}",
            short_count(stage.multiply_adds),
            byte_size(stage.memory_bytes),
            "" if stage.difference is None else f"{stage.difference:.1g}",
        ]
        for stage in stages
    ]
    header = ["backend", "nodes", "parameters", "extra inputs", "mult-adds", "memory", "difference"]
    return screen().table(header, rows, right=range(1, 7))


def _backend_named(typed: str) -> str:
    known = backends()
    if typed in known:
        return typed
    return next((name for name in known if name.lower() == typed.lower()), typed)


@click.command("optimize")
@click.argument("graph", required=False, type=FILE)
@click.option("--backend", "chain", multiple=True, metavar="NAME", help="Repeat it to chain backends in order.")
@click.option(
    "--option", "options", multiple=True, type=Assignment("KEY=VALUE", from_left=True), help="Given to every backend."
)
@click.option(
    "-o", "out", type=Destination(".json"), metavar="OUT.json", help="Write the graph, and its weights beside it."
)
@click.option("--list", "list_backends", is_flag=True, help="List the backends.")
@model_flags
@seed_option
@json_option
def command(
    graph: str | None,
    chain: tuple[str, ...],
    options: tuple[tuple[str, str], ...],
    out: str | None,
    list_backends: bool,
    seed: int,
    as_json: bool,
    **flags: Any,
) -> int:
    """Rewrite a graph with a chain of backends.

    The outputs are compared after each. If they differ, it exits 1 and writes nothing.

    \b
    Examples:
      mxdc optimize model-symbol.json --backend inference -o lean.json
      mxdc optimize --backend default --option op_names=sin,tanh -o out.json
    """
    if list_backends:
        load_plugins(flags["plugins"])
        listed = backends()
        if as_json:
            show_json(
                {"schema": SCHEMA, "backends": [{"name": name, "summary": text} for name, text in listed.items()]}
            )
        else:
            show_lines(screen().table(["backend", ""], list(listed.items())))
        return 0
    if not chain:
        raise MxdcError("usage", "no backend is given", help="add --backend inference; --list shows the others")
    with showing_progress("optimizing"):
        model = open_model(graph, flags)  # which loads the user's backends
        names = [_backend_named(name) for name in chain]
        result = optimize(model, names, dict(options), seed=seed)
        written = save(result.model, out) if out and not result.culprit else []
    if as_json:
        show_json(result.to_json() | {"written": written})
    else:
        ending = (
            f"Wrote {' and '.join(written)}" if written else "Nothing was written" + "; add -o OUT.json" * (not out)
        )
        show_lines(joined([_stage_lines(result.stages), [printable(ending)]]))
    if result.culprit:
        message = (
            f"the backend `{result.culprit}` changes the outputs, by {result.stages[-1].difference:.2g} of their size"
        )
        show_diagnostic(Diagnostic("error", "outputs-differ", message))
    return FOUND_SOMETHING if result.culprit else 0
