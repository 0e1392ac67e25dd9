"""`mxdc check`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from mxdc import Model, RunOptions, report_check, rules
from mxdc.diagnostics import MxdcError, did_you_mean
from mxdc.render.findings import findings_lines, rule_lines, rules_table
from mxdc_cli.options import gradient_flags, json_option, read_gradients, seed_option, takes_mxnet, takes_run_options
from mxdc_cli.scripts import takes_model_or_script
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_json, show_lines

if TYPE_CHECKING:
    from mxdc import Interpreter


def _describe(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if not value or context.resilient_parsing:
        return
    known = rules()
    if not isinstance(value, str):
        show_lines(rules_table(screen(), known.values()))
    elif value.lower() in known:
        show_lines(rule_lines(screen(), known[value.lower()]))
    else:
        advice = did_you_mean(value.lower(), known) or f"the rules are {', '.join(known)}"
        raise MxdcError("usage", f"there is no rule `{value.lower()}`", help=advice)
    context.exit()


@click.command("check")
@takes_model_or_script
@takes_run_options
@takes_mxnet
@gradient_flags
@click.option(
    "--explain",
    metavar="RULE",
    is_eager=True,
    expose_value=False,
    callback=_describe,
    help="Describe a rule, with an example.",
)
@click.option("--list", is_flag=True, is_eager=True, expose_value=False, callback=_describe, help="List the rules.")
@click.option("--all", "everything", is_flag=True, help="Show every finding, routine notes too.")
@seed_option
@json_option
def command(
    model: Model,
    run_options: RunOptions,
    mxnet: Interpreter | None,
    everything: bool,
    seed: int,
    head_grads: str | None,
    initial_grads: str | None,
    as_json: bool,
) -> int:
    """Find what MXNet would get wrong, and faults in the files.

    That includes sparse values that turn dense. Exits 1 on an error or a warning.

    A graph runs only with --mxnet. If GRAPH is a .py file, this executes it as `trace` does, with your permissions.
    For a traced model, the allocation, the mode and the inputs' reqs default to the script's.

    \b
    Examples:
      mxdc check model-symbol.json --static-alloc --grad-req data=null
      mxdc check train.py
      mxdc check model --shape data=1,3,224,224 --mxnet /opt/serving/bin/python
      mxdc check --explain null-shared
    """
    heads, initial = read_gradients(head_grads, initial_grads)
    report = report_check(model, run_options, mxnet=mxnet, head_grads=heads, initial_grads=initial, seed=seed)
    if as_json:
        show_json(report.to_json())
    else:
        show_lines(findings_lines(screen(), report, everything))
    return FOUND_SOMETHING if report.serious else 0
