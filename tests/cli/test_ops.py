"""`mxdc ops`, the operator page, and operators of a user's own."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import mxdc
from mxdc.ops.base import registry
from mxdc.ops.base.op import REGISTERED
from support.graphs import Sketch

ROOT = Path(__file__).parents[2]
GRAPH, PLUGIN = ROOT / "samples" / "custom-symbol.json", ROOT / "samples" / "custom_op.py"


@pytest.fixture(autouse=True)
def _only_our_operators():
    """Whatever this test or an earlier one registers stays out of the other."""
    registry.all_ops()
    before = dict(REGISTERED)
    for name in [name for name, cls in before.items() if not cls.__module__.startswith("mxdc.")]:
        del REGISTERED[name]
    yield
    REGISTERED.clear()
    REGISTERED.update(before)


def listed(cli, *args):
    outcome = cli("ops", *args, "--json")
    document = json.loads(outcome.out)
    assert (outcome.status, document["schema"]) == (0, 1)
    return document, {each["name"]: each for each in document["operators"]}


def test_the_list_has_every_public_operator_and_fits_80_columns(cli):
    lines = cli("ops").out.splitlines()
    assert max(map(len, lines)) <= 80
    public = {cls.name for cls in registry.all_ops() if not cls.internal}
    assert public <= {line.split(" ")[0] for line in lines}
    assert listed(cli)[1].keys() == public


def test_it_says_what_each_supports(cli):
    found = listed(cli)[1]
    gradients = {
        "Convolution": "yes",
        "SoftmaxOutput": "loss",
        "argmax": "zero",
        "_contrib_gradientmultiplier": "defined",
    }
    assert {name: found[name]["gradient"] for name in gradients} == gradients
    assert (found["dot"]["sparse"], found["LRN"]["sparse"]) == (True, False)
    assert "dequantize" in found["_contrib_quantized_rnn"]["refusal"]


def test_the_filter_matches_aliases_in_any_case(cli):
    assert listed(cli, "--filter", "*npx_roi*", "--filter", "lrn")[1].keys() == {"ROIPooling", "LRN"}
    assert "No operator matches" in cli("ops", "--filter", "nothing*").out


def test_one_operator_by_its_alias(cli):
    lines = [line.split() for line in cli("ops", "_npx_roi_pooling").out.splitlines()]
    assert lines[0] == ["ROIPooling"]
    assert ["pooled_size", "required"] in [line[:2] for line in lines]


def test_a_misspelt_name_gets_a_suggestion(cli):
    outcome = cli("ops", "Convoluton")
    assert outcome.status == 2
    assert "`Convolution`" in outcome.err


def test_a_file_wins_over_an_operator_of_its_name(cli):
    Path("LRN").write_text(GRAPH.read_text())
    assert "ChannelScale" in listed(cli, "LRN")[1]


def test_a_graph_runs_once_its_operators_are_loaded(cli):
    missing = cli("ops", GRAPH)
    assert missing.status == 0
    assert "cannot run because of `ChannelScale` and `Custom:soft_clip`" in missing.out
    assert listed(cli, GRAPH, "--filter", "Fully*")[0]["runs"] is False
    assert listed(cli, GRAPH, "--load", PLUGIN)[0]["runs"] is True


def test_subgraphs_and_unknown_attributes_are_covered(cli):
    inner, outer = Sketch(), Sketch()
    inner.add("Forked", inner.add("LRN", inner.var("x"), nsize=3, colour="red"), name="deep")
    outer.add("_CachedOp", outer.var("data"), name="block", subgraphs=[inner.document()])
    document, found = listed(cli, outer.save(Path("net.json")))
    assert (document["runs"], found["Forked"]["nodes"]) == (False, ["block/deep"])
    assert found["LRN"]["unknown_attributes"] == ["colour"]


def test_the_sample_operators_compute_and_differentiate():
    mxdc.load_plugin(PLUGIN)
    rng = np.random.default_rng(0)
    values = {"data": rng.normal(size=(2, 8)), "fc_weight": rng.normal(size=(6, 8)), "scale_weight": rng.normal(size=3)}
    hidden = values["data"] @ values["fc_weight"].T
    squashed = np.tanh(hidden * values["scale_weight"].repeat(2) / 2)
    model = mxdc.load(GRAPH).given(values)
    np.testing.assert_allclose(mxdc.run(model)["clip_output"], 2 * squashed)
    expected = (hidden * (1 - squashed**2)).reshape(2, 3, 2).sum(axis=(0, 2))
    np.testing.assert_allclose(mxdc.backward(mxdc.plan(model))["scale_weight"], expected)


def test_an_installed_package_adds_operators_through_its_entry_point(cli, tmp_path, monkeypatch):
    (tmp_path / "forked_operators.py").write_text(PLUGIN.read_text())
    (metadata := tmp_path / "forked-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: forked\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[mxdc.plugins]\nforked = forked_operators\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.load_entry_points.cache_clear()
    assert listed(cli, GRAPH)[0]["runs"] is True


def test_the_operator_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "operators_page.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run `python scripts/operators_page.py`"
