"""`mxdc check`."""

from __future__ import annotations

from typing import Any

import click

from mxdc.api.check import all_rules, check, find_rule
from mxdc.api.files import read_gradients
from mxdc.api.model import Model
from mxdc.render.findings import findings_lines, rule_lines, rules_table
from mxdc_cli.options import gradient_flags, json_option, takes_model, takes_plan_options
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
@takes_model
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

    That includes sparse values that turn dense. Nothing is run. Exits 1 on an error or a warning.

    \b
    Examples:
      mxdc check model-symbol.json --static-alloc --grad-req data=null
      mxdc check --explain null-shared
    """
    # No rule depends on their values, but a line that `backward` refuses is refused here too.
    read_gradients(head_grads, initial_grads)
    findings = check(model, **plan_options)
    if as_json:
        show_json({"findings": [finding.to_json() for finding in findings]})
    else:
        show_lines(findings_lines(screen(), findings))
    return FOUND_SOMETHING if any(finding.severity != "note" for finding in findings) else 0
