"""`mxdc ops`."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase

import click

from mxdc import OperatorInfo, load, operators
from mxdc.diagnostics import MxdcError, did_you_mean, quoted
from mxdc.render.operators import detail_lines, graph_lines, list_lines, operators_json
from mxdc_cli.model_request import load_plugins
from mxdc_cli.options import FILE, json_option, load_option
from mxdc_cli.terminal import screen, show_json, show_lines


def _names(info: OperatorInfo) -> tuple[str, ...]:
    return info.name, *info.aliases


def _matching(infos: list[OperatorInfo], patterns: tuple[str, ...]) -> list[OperatorInfo]:
    return [
        info
        for info in infos
        if not patterns or any(fnmatchcase(name.lower(), glob.lower()) for name in _names(info) for glob in patterns)
    ]


def _show_graph(graph: str, patterns: tuple[str, ...], as_json: bool) -> None:
    used = operators(load(graph, params=False))
    shown = _matching(used, patterns)
    if as_json:
        show_json(operators_json(shown, used))
    else:
        show_lines(graph_lines(screen(), used, shown))


@click.command("ops")
@click.argument("target", metavar="[GRAPH|NAME]", required=False, type=FILE)
@click.option(
    "--filter", "patterns", multiple=True, metavar="GLOB", help="Only operators with a matching name or alias."
)
@load_option
@json_option
def command(target: str | None, patterns: tuple[str, ...], plugins: tuple[str, ...], as_json: bool) -> None:
    """List the operators, or say whether a graph's can run and export.

    With an operator's NAME, show its attributes and what it supports.

    \b
    Examples:
      mxdc ops model-symbol.json
      mxdc ops Convolution
      mxdc ops --filter '*roi*'
    """
    load_plugins(plugins)
    if target is not None and os.path.isfile(target):
        return _show_graph(target, patterns, as_json)
    known = operators()
    shown = [info for info in _matching(known, patterns) if target is None or target in _names(info)]
    if target is not None and not any(target in _names(info) for info in known):
        try:
            return _show_graph(target, patterns, as_json)  # a checkpoint's prefix or folder, or standard input
        except MxdcError as error:
            if not target.replace(":", "").isidentifier() or error.diagnostic.code != "bad-path":
                raise
            advice = did_you_mean(target, [name for info in known for name in _names(info)])
            raise MxdcError("unknown-name", f"`{target}` is neither a file nor an operator", help=advice) from None
    if as_json:
        show_json(operators_json(shown))
    elif not shown:
        show_lines(screen().paragraph(f"No operator matches {quoted(patterns)}."))
    else:
        show_lines(list_lines(screen(), shown) if target is None else detail_lines(screen(), shown[0]))
    return None
