"""The page tells the same story as `check`."""

import json
import re
from pathlib import Path

import pytest

import mxdc
from mxdc.render.picture import page as page_module
from support.browser import click, follow, names, press, trail
from support.fault_search import model_of
from support.faulty_graphs import pairs
from support.graphs import Sketch

pytestmark = pytest.mark.filterwarnings("ignore::mxdc.MxdcWarning", "ignore:.*not used by any computation")

HAZARDS = Path(__file__).parents[3] / "shared" / "hazards" / "hazards.json"
PAIRS = pairs()
SCRIPT = """
from mxnet import autograd, gluon, nd

class Net(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.w = self.params.get("w", shape=(3,))

    def hybrid_forward(self, F, x, h, skip, flag, w):
        def loop(weight):
            return F.contrib.foreach(lambda row, s: ([], [F.tanh(row * weight() + s[0] * 2)]), x, [h])[1][0]
        BODY

net = Net()
net.initialize()
net.hybridize(static_alloc=True)
with autograd.record():
    y = net(nd.ones((4, 3)), nd.zeros(3), nd.ones(3), nd.ones(1))
y.backward()
"""
# By kind of control flow: the end of the block, and the errors in it.
BODIES = {
    "foreach": ("return F.square(F.sin(loop(lambda: w)) + skip)", ["null-shared"]),
    "while_loop": (
        "step = lambda i, s: ([], [i + 1, F.tanh(s * w)]); "
        "return F.contrib.while_loop(lambda i, s: i < 3, step, [flag, h], 3)[1][1] * F.sum(x, axis=0) * skip",
        ["lost-state"],
    ),
    "cond": ("return F.sin(F.contrib.cond(flag, lambda: h * w * F.sum(x, axis=0), lambda: F.sin(skip * w)))", []),
    "loop in cond": (
        "return F.sin(F.contrib.cond(flag, lambda: F.sin(loop(lambda: F.clip(w, -1, 1))), lambda: skip * w))",
        ["add-ignored"],
    ),
}


def traced(cli, kind):
    Path("script.py").write_text(SCRIPT.replace("BODY", BODIES[kind][0]))
    assert cli("trace", "script.py").status == 0
    return mxdc.load("graph.json")


@pytest.fixture
def without_layout(monkeypatch):
    monkeypatch.setattr(page_module, "_sheets_json", lambda scene, tables: {})


def assert_same_story(cli, graph, *options):
    """The page's data has `check`'s findings under either allocation, and a node for each path in them."""
    assert cli("viz", graph, *options, "-o", "page.html").status == 0
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', Path("page.html").read_text("utf-8"))[1])
    opening = json.loads(cli("check", graph, *options, "--json").out)
    assert data["opening"]["alloc"] == opening["holds_for"]["alloc"]
    for alloc, shown in data["plans"].items():
        others = [each for each in options if each != "--static-shape" or alloc == "static"]
        report = json.loads(cli("check", graph, *others, f"--{alloc}-alloc", "--json").out)
        assert (shown["findings"], shown["reqs"]) == (report["findings"], report["holds_for"]["reqs"])
        for path in {path for finding in report["findings"] for path in finding["nodes"]}:
            found = [data["nodes"][number] for number in dict(shown["paths"])[path]]
            assert found, path
            assert "/" not in path or all(path.startswith(node["path"] or "?") for node in found), path
    return opening["findings"], data["plans"][data["opening"]["alloc"]]


@pytest.mark.parametrize("kind", BODIES)
def test_a_traced_script_has_the_findings_of_check(cli, without_layout, kind):
    traced(cli, kind)
    findings, shown = assert_same_story(cli, "graph.json")
    assert [each["rule"] for each in findings if each["severity"] == "error"] == BODIES[kind][1]
    assert shown["wrong"] == ([["net0_w", "wrong"]] if BODIES[kind][1] else [])


@pytest.mark.parametrize("name", PAIRS)
def test_each_kind_of_fault_is_on_the_page(cli, without_layout, name):
    rule, job, _ = PAIRS[name]
    mxdc.save(model_of(job), "graph.json")
    options = [f"--shape={each}={','.join(map(str, value.shape))}" for each, value in job.inputs.items()]
    options += [f"--grad-req={each}={req}" for each, req in job.reqs.items()]
    options += ["--static-alloc" if job.static_alloc else "--dynamic-alloc"]
    options += ["--train-mode" if job.training else "--predict-mode"]
    findings, shown = assert_same_story(cli, "graph.json", *options)
    assert rule in [each["rule"] for each in findings]
    assert shown["wrong"] or rule == "backward-raises"


@pytest.mark.skipif(not HAZARDS.exists(), reason="the recorded hazards are not beside the checkout")
def test_the_recorded_hazards_are_on_the_page(cli, without_layout):
    for case in json.loads(HAZARDS.read_text()):
        assert_same_story(cli, HAZARDS.parent / case["graph"], *case["options"])


@pytest.mark.parametrize(("options", "is_wrong"), [([], True), (["--no-onednn"], False)])
def test_a_wrong_output_is_on_the_page_for_the_build_that_has_it(cli, without_layout, options, is_wrong):
    s = Sketch()
    x = s.var("x", (1, 4, 5, 5))
    a, b = (s.add("Convolution", x, s.var(name), kernel=(1, 1), num_filter=4, no_bias=True) for name in "vw")
    s.add("elemwise_add", s.add("elemwise_add", a, b), s.add("Activation", b, act_type="relu"))
    s.save(Path("graph.json"))
    findings, _ = assert_same_story(cli, "graph.json", *options)
    assert ("wrong-output" in [each["rule"] for each in findings]) == is_wrong


def test_the_page_opens_on_the_scripts_allocation_and_points_to_the_other(cli, show):
    page = show(traced(cli, "foreach"))
    assert page.inner_text("#verdict").startswith("1 error")
    assert re.search(
        r"under static allocation.* write for net0_w; null for data0, data1 and data2", page.inner_text("#panel")
    )
    press(page, "b")
    assert names(page, ".box.differs") == ["w"]
    assert "MXNet: wrong" in page.text_content(".box.differs")
    press(page, "a")
    assert re.fullmatch(r"No (finding|error or warning .*) under dynamic allocation.", page.inner_text("#verdict"))
    assert "Only under static allocation: 1 error" in page.inner_text("#panel")
    assert names(page, ".box.differs") == []
    follow(page, "Show static")
    assert page.locator(".finding[data-severity=error]").count() == 1


def test_the_findings_of_a_plan_hold_for_that_plan_and_not_for_the_script(cli, show):
    page = show(mxdc.plan(traced(cli, "foreach"), static_alloc=True))
    assert page.inner_text("#verdict").startswith("No ")
    assert "write for 4 variables" in page.inner_text("#panel")


def test_a_path_into_a_loop_in_a_branch_is_marked_searched_linked_and_focused(cli, show):
    model = traced(cli, "loop in cond")
    path = mxdc.check(model)[0].nodes[0]
    assert re.fullmatch(r"\w*cond0/then/\w*foreach0/\w*clip0", path)

    def assert_arrived(page):
        assert trail(page)[2] == "then"
        assert names(page, ".selected:has(.pin.error)") == names(page, ".selected") != []
        assert page.inner_text("#panel h2") == path.rpartition("/")[2]
        click(page.locator("#trail button").first)

    page = show(model, focus=path)
    assert_arrived(page)
    follow(page, path)
    assert_arrived(page)
    page.fill("#search", path)
    press(page, "Enter")
    assert_arrived(page)
    page.goto(f"{page.url.partition('#')[0]}#node={path}")
    page.wait_for_selector(".selected")
    assert_arrived(page)
    for spelling in (path, path.replace("/then/", "/"), f"{path}_backward"):
        assert cli("viz", "--focus", spelling, "--depth", "0", "-o", "near.dot").status == 0
        assert ">clip<" in Path("near.dot").read_text()


def test_focus_says_how_to_draw_a_node_that_no_output_needs(cli):
    s = Sketch()
    x = s.var("x", (2,))
    s.add("cos", x, name="spare")
    s.add("sin", x)
    s.save(Path("graph.json"))
    assert "--output spare" in cli("viz", "--focus", "spare").err
