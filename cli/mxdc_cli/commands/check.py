"""`mxdc check`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.check import all_rules, check_report, find_rule
from mxdc.api.files import read_gradients
from mxdc.api.model import Model
from mxdc.render.findings import findings_lines, rule_lines, rules_table
from mxdc_cli.options import gradient_flags, json_option, takes_plan_options, typed_only
from mxdc_cli.scripts import takes_model_or_script
from mxdc_cli.terminal import FOUND_SOMETHING, screen, show_json, show_lines


def _describe(context: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if value and not context.resilient_parsing:
        show_lines(
            rule_lines(screen(), find_rule(value.lower()))
            if isinstance(value, str)
            else rules_table(screen(), all_rules().values())
        )
        context.exit()


@click.command("check")
@takes_model_or_script
@takes_plan_options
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
@json_option
def command(
    model: Model, plan_options: dict[str, Any], head_grads: str | None, initial_grads: str | None, as_json: bool
) -> int:
    """Find what MXNet would get wrong, and faults in the files.

    That includes sparse values that turn dense. Exits 1 on an error or a warning.

    A graph is not run. If GRAPH is a .py file, this executes it as `trace` does, with your permissions. For a traced
    model, the allocation, the mode and the inputs' reqs default to the script's.

    \b
    Examples:
      mxdc check model-symbol.json --static-alloc --grad-req data=null
      mxdc check train.py
      mxdc check --explain null-shared
    """
    # No rule depends on their values, but a line that `backward` refuses is refused here too.
    read_gradients(head_grads, initial_grads)
    report = check_report(model, typed_only(plan_options))
    if as_json:
        findings = [finding.to_json() for finding in report.findings]
        show_json({"findings": findings, "holds_for": report.coverage.to_json()})
    else:
        show_lines(findings_lines(screen(), report))
    return FOUND_SOMETHING if report.serious else 0
