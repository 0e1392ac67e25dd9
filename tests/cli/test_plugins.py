"""A user's converter and rule, through the command."""

import json
from pathlib import Path
from unittest.mock import patch

import pytest

from mxdc.hazards.rule import RULES
from mxdc.hazards.rules import all_rules
from mxdc.ops.base.op import REGISTERED
from mxdc.ops.base.registry import all_ops

SAMPLES = Path(__file__).parents[2] / "samples" / "extending"
SWISH = (SAMPLES / "swish", "--load", SAMPLES / "swish.py")


@pytest.fixture(autouse=True)
def own_registries():
    all_ops()
    all_rules()
    with patch.dict(REGISTERED), patch.dict(RULES):
        yield


def test_an_operator_exports_once_it_has_a_converter(cli):
    assert "has no converter" in cli("export", *SWISH, "-o", "m.onnx").err
    assert cli("export", *SWISH, "--load", SAMPLES / "swish_onnx.py", "-o", "m.onnx", "--verify").status == 0


def test_a_rule_reports_beside_ours(cli):
    (finding,) = json.loads(cli("check", *SWISH, "--load", SAMPLES / "swish_rule.py", "--json").out)["findings"][:1]
    assert (finding["rule"], finding["nodes"]) == ("linear-swish", ["second"])
    assert "(2, 4)" in finding["message"]


@pytest.mark.parametrize(
    ("command", "decorator", "body", "expected"),
    [
        ("export", 'converts("Swish")', "1 / 0", "mine.py:3"),
        ("export", 'converts("Swish")', "None", "must return a Value"),
        ("export", 'converts("Swosh")', "None", "no operator `Swosh`"),
        ("check", 'rule("mine", "note", "Mine.")', "1 / 0", "mine.py:3"),
        ("check", 'rule("mine", "fatal", "Mine.")', "[]", "severity 'fatal'"),
    ],
)
def test_a_mistake_in_one_is_the_users_and_has_a_place(cli, command, decorator, body, expected):
    Path("mine.py").write_text(f"import mxdc\n@mxdc.{decorator}\ndef mine(*_): return {body}\n")
    done = cli(command, *SWISH, "--load", "mine.py", *(["-o", "m.onnx"] if command == "export" else []))
    assert done.status == 2
    assert expected in done.err
