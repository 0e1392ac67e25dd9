"""`mxdc optimize`."""

from __future__ import annotations

import click

from mxdc import backends, optimize, save
from mxdc.diagnostics import Diagnostic, MxdcError, printable
from mxdc.render.json_views import written_json
from mxdc.render.stages import backends_json, stage_lines
from mxdc.render.table import joined
from mxdc_cli.destination import Destination
from mxdc_cli.model_request import ModelRequest, load_plugins, open_model
from mxdc_cli.options import FILE, Assignment, force_option, json_option, seed_option, takes_model_request
from mxdc_cli.progress import showing_progress
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_diagnostic, show_json, show_lines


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
@takes_model_request
@seed_option
@force_option
@json_option
def command(
    graph: str | None,
    chain: tuple[str, ...],
    options: tuple[tuple[str, str], ...],
    out: str | None,
    list_backends: bool,
    seed: int,
    force: bool,
    as_json: bool,
    request: ModelRequest,
) -> int:
    """Rewrite a graph with a chain of backends.

    The outputs are compared after each. If they differ, it exits 1 and writes nothing.

    \b
    Examples:
      mxdc optimize model-symbol.json --backend inference -o lean.json
      mxdc optimize --backend default --option op_names=sin,tanh -o out.json
    """
    if list_backends:
        load_plugins(request.plugins)
        listed = backends()
        if as_json:
            show_json(backends_json(listed))
        else:
            show_lines(screen().table(["backend", ""], list(listed.items())))
        return 0
    if not chain:
        raise MxdcError("usage", "no backend is given", help="add --backend inference; --list shows the others")
    with showing_progress("optimizing"):
        model = open_model(graph, request)  # which loads the user's backends
        names = [_backend_named(name) for name in chain]
        result = optimize(model, names, dict(options), seed=seed)
        written = save(result.model, out, force=force) if out and not result.culprit else []
    if as_json:
        show_json(written_json(written, result.to_json()))
    else:
        ending = "Nothing was written" if out else "Nothing was written; add -o OUT.json"
        if written:
            ending = f"Wrote {' and '.join(written)}"
        show_lines(joined([stage_lines(screen(), result.stages), [printable(ending)]]))
    if result.culprit:
        message = (
            f"the backend `{result.culprit}` changes the outputs, by {result.stages[-1].difference:.2g} of their size"
        )
        show_diagnostic(Diagnostic("error", "outputs-differ", message))
    return FOUND_SOMETHING if result.culprit else 0
