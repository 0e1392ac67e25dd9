"""The page, driven in headless Chromium."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import mxdc
from mxdc.diagnostics import byte_size
from support import outlines
from support.browser import box, click, follow, is_whole, names, press, trail
from support.graphs import Sketch
from support.networks import convnet, convnet_weights, embedding_twice, shared_gradient

COLLISIONS = Path(outlines.__file__).with_name("collisions.js").read_text(encoding="utf-8")
FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")
NASTY = '</script><b>"x'


def test_a_click_shows_details_and_lights_up_neighbours(show):
    page = show(convnet().model(weights=convnet_weights()).given(shapes={"data": (1, 3, 8, 8)}))
    box(page, "conv0").click()
    panel = page.inner_text("#panel")
    for expected in ("num_filter", "1x4x8x8 float32 dense", "fcompute", "whose req is write", "mean"):
        assert expected in panel
    assert (names(page, ".producer"), names(page, ".consumer")) == (["data"], ["bn0"])


def test_an_encoder_opens_whole_and_legible_with_its_inputs_and_totals(show):
    page = show(outlines.masked_encoder().model())
    assert names(page, ".block") == ["embeddings", *(f"layer{index}" for index in range(12)), "head"]
    assert is_whole(page)
    assert page.locator(".box .name").first.bounding_box()["height"] >= 11
    assert (page.title(), trail(page)) == ("sketch · mxdc", ["sketch"])
    assert re.search(r"(?s)INPUTS.*ids.*OUTPUTS.*score_output.*parameters\s+228", page.inner_text("#panel"))


@pytest.mark.parametrize("network", ["residual_network", "masked_encoder", "loop"])
def test_nothing_collides_as_it_opens_in_blocks_or_after_a_search(show, network):
    page = show(getattr(outlines, network)().model())
    for key in ("0", "b"):
        press(page, "Escape", key)
        assert page.evaluate(COLLISIONS) == []
        click(page.locator(".box:has(.opener)").nth(1 if network != "loop" else 0))
        assert len(trail(page)) == 2
        assert page.evaluate(COLLISIONS) == []
        page.fill("#search", "elemwise_add")
        press(page, "Enter")
        assert len(names(page, ".selected")) == 1
        assert page.evaluate(COLLISIONS) == []
        click(page.locator("#trail button").first)


def test_a_value_is_followed_through_folded_blocks(show):
    page = show(outlines.masked_encoder().model())
    click(page.locator(".arrow", has_text="encoder_layer4_sum_output"))
    assert page.inner_text("#panel h2") == "encoder_layer4_sum_output"
    follow(page, "layer5_query")
    assert (trail(page), names(page, ".selected")) == (["sketch", "layer5"], ["query"])
    click(box(page, "layer4_sum"))
    assert (trail(page), names(page, ".selected")) == (["sketch", "layer4"], ["sum"])
    page.go_back()
    page.wait_for_selector("#trail button:text-is('layer5')")


def test_search_finds_weights_storage_and_fallbacks_and_says_when_it_cuts(show):
    page = show(embedding_twice().model().given(stypes={"left": "row_sparse"}))
    for query, expected in (("tabl", "table"), ("row_sparse", "left"), ("fallback", "Embedding")):
        page.fill("#search", query)
        assert expected in page.inner_text("#panel ul")
    assert names(page, ".found") == names(page, ".fallback") != []

    s = Sketch()
    x = s.var("data", (2,))
    for index in range(130):
        x = s.add("sin", x, name=f"net_stage{index // 10}_op{index}")
    page = show(s.model())
    page.fill("#search", "_OP")
    assert "The first 100 of 261 are listed" in page.inner_text("#panel")  # backward nodes too
    follow(page, "List all")
    assert page.locator("#panel li").count() == 261


@pytest.mark.parametrize("opened_static", [False, True])
def test_reqs_and_memory_are_those_of_the_command_under_both_allocations(show, cli, opened_static):
    convnet().save(Path("net.json"))
    model = mxdc.load("net.json").given(shapes={"data": (2, 3, 8, 8)})
    page = show(mxdc.plan(model, static_alloc=opened_static, grad_req={"data": "null", "conv0_weight": "add"}))
    options = ["--shape", "data=2,3,8,8", "--grad-req", "data=null", "--grad-req", "conv0_weight=add"]
    press(page, "m")
    for alloc, flags in (("static", ["--static-alloc"]), ("dynamic", [])):
        plan = json.loads(cli("backward", "net.json", "--plan-only", "--json", *options, *flags).out)
        click(page.locator(f"#{alloc}"))

        drawn = page.locator(".arrow[class*=req-]:not(.req-given)").evaluate_all(
            "lines => lines.map(line => [line.arrow.start.box.name, line.querySelector('tspan').textContent])"
        )
        first_reqs = {node["name"]: node["outputs"][0]["req"] for node in plan["nodes"] if node["phase"] == "backward"}
        assert len(drawn) >= 6
        assert {(name, first_reqs[name]) for name, _ in drawn} <= set(map(tuple, drawn))
        assert "weight: add" in box(page, "conv0_backward").text_content()

        memory = {key.removesuffix("_bytes"): byte_size(size) for key, size in plan["memory"].items()}
        summary = page.inner_text("#memory-summary")
        assert re.findall(r"\d[\d.,]* \w*B", summary) == [
            memory[key] for key in ("planned", "lower_bound", "unshared", "variable", "gradient")
        ]
        assert page.inner_text("#panel h2").endswith(f"alive, {memory['lower_bound']}")
        buffers = {output["buffer"] for node in plan["nodes"] for output in node["outputs"]} - {None}
        assert page.locator("#chart polygon").count() == len(buffers)


@pytest.mark.parametrize("opened_static", [False, True])
def test_marks_and_findings_follow_the_allocation(show, cli, opened_static):
    shared_gradient().save(Path("net.json"))
    page = show(
        mxdc.plan(mxdc.load("net.json"), static_alloc=opened_static, grad_req={"b": "null"}), emulate_mxnet=True
    )
    for alloc, flags, marked in (("static", ["--static-alloc"], ["x", "y_backward"]), ("dynamic", [], [])):
        findings = json.loads(cli("check", "net.json", "--json", "--grad-req", "b=null", *flags).out)["findings"]
        click(page.locator(f"#{alloc}"))
        cards = page.locator(".finding > :first-child").all_text_contents()
        assert cards == [f"{each['severity']}: {each['rule']}" for each in findings]
        assert any(each["severity"] == "error" for each in findings) == bool(marked)
        assert names(page, ".box.differs") == marked
        assert ("MXNet: null" in page.text_content("#drawing")) == bool(marked)


def test_memory_says_what_it_could_not_count(show):
    page = show(convnet().model())
    press(page, "m")
    assert re.search(r"at least .* Not counted: \d+ entries", page.inner_text("#memory-summary"))


def test_all_buffers_at_a_step_are_listed_sorted_and_linked(show):
    s = Sketch()
    x = s.var("data", (2,))
    for index in range(120):
        x = s.add("sin", x, name=f"sin{index}")
    page = show(s.model())
    press(page, "m")
    assert page.locator("#panel td:first-child").count() >= 120  # the gradient of each keeps its input
    press(page, "Home", "ArrowRight", "ArrowRight")
    assert page.inner_text("#panel h2") == "3 buffers alive, 24 B"
    follow(page, "from")
    follow(page, "from ▴")
    assert page.locator("#panel td:first-child").all_text_contents() == ["sin2_output", "sin1_output", "sin0_output"]
    click(page.locator("#chart-in"))
    assert page.locator("#chart polygon").count() == 120
    click(page.locator("#chart-in"))
    assert page.locator("#chart polygon").count() == 60
    follow(page, "sin1_output")
    assert names(page, ".producer") == ["sin1"]


def test_the_list_of_buffers_keeps_its_place(show):
    page = show(outlines.residual_network(stages=6).model())
    press(page, "m")
    row = page.locator("#panel td:first-child button").nth(28)
    row.scroll_into_view_if_needed()
    title, name, scroll = page.inner_text("#panel h2"), row.inner_text(), page.evaluate("PANEL.scrollTop")
    row.click()
    assert (page.inner_text("#panel h2"), page.evaluate("PANEL.scrollTop")) == (title, scroll)
    assert scroll > 0
    assert len(trail(page)) == 2
    follow(page, "Details")
    assert page.inner_text("#panel h2").endswith(name)
    follow(page, "← The list of buffers")
    assert (page.inner_text("#panel h2"), page.evaluate("PANEL.scrollTop")) == (title, scroll)


def test_enter_goes_to_the_exact_name_and_then_the_keys_work_in_the_drawing(show):
    s = Sketch()
    x = s.var("data", (2,))
    for index in (10, 11, 1, *range(12, 50)):
        x = s.add("sin", x, name=f"op{index}")
    page = show(s.model())
    assert names(page, ".block")[0].startswith("op10 … ")
    for name in ("op10", "op1"):  # A block begins with the one, and earlier nodes with the other.
        page.fill("#search", name)
        press(page, "Enter")
        assert names(page, ".selected") == [name]
    press(page, "b", "n")
    assert (page.input_value("#search"), page.get_attribute("#backward", "aria-pressed")) == ("op1", "true")
    assert page.inner_text("#status").startswith("2 of")


def test_a_reload_keeps_the_block_the_node_and_the_switches(show):
    page = show(outlines.masked_encoder(4).model())
    click(box(page, "layer2"))
    press(page, "a", "b")
    page.reload()
    assert trail(page) == ["sketch", "layer2"]
    assert {"Static", "+ Backward"} <= set(page.locator("[aria-pressed=true]").all_text_contents())
    click(box(page, "query"))
    page.reload()
    assert names(page, ".selected") == ["query"]
    press(page, "a")
    page.go_back()
    page.wait_for_function("() => state.container === null")
    assert page.get_attribute("#dynamic", "aria-pressed") == "true"


def test_a_small_window_shows_the_backward_blocks_and_the_whole_trail(show):
    s = outlines.masked_encoder()
    unused = [s.add("zeros_like", s.var(f"an_input_without_a_gradient{index}", (1,))) for index in range(3)]
    s.add("add_n", [len(s.nodes) - 7, 0, 0], *unused, num_args=4)
    page = show(s.model())
    page.set_viewport_size({"width": 800, "height": 600})
    page.click("#backward")
    window = page.locator("#canvas").bounding_box()
    layer = page.locator(".box.backward", has_text="layer1").first.bounding_box()
    assert window["x"] <= layer["x"] <= window["x"] + window["width"] - layer["width"]
    assert window["y"] <= layer["y"] <= window["y"] + window["height"] - layer["height"]

    s = Sketch()
    x = s.var("data", (2,))
    for index in range(40):
        x = s.add("sin", x, name=f"residualbottleneckwithattentionandsqueezing{index // 20}_sin{index}")
    page = show(s.model(), focus="residualbottleneckwithattentionandsqueezing1_sin30")
    for width in (800, 1200):
        page.set_viewport_size({"width": width, "height": 600})
        cut = page.locator("#trail button").evaluate_all("all => all.map(each => each.scrollWidth > each.clientWidth)")
        assert (len(cut) > 1, any(cut)) == (True, False)


def test_a_subgraph_shows_its_backward_only_on_request_and_its_finding_leads_there(show):
    page = show(outlines.call_with_sparse_input().model().given(stypes={"x": "csr"}))
    click(box(page, "call"))
    assert "squared" in names(page)
    assert "write" not in page.text_content("#drawing")
    press(page, "Escape")
    follow(page, "warning: fallback")
    assert names(page, ".selected.fallback") == ["squared_backward"]


def test_the_keyboard_alone_opens_blocks_and_follows_values(show):
    page = show(outlines.residual_network().model())
    press(page, "Backspace")
    assert page.get_attribute("#up", "aria-disabled") == "true"
    assert "no block is open" in page.inner_text("#status")
    press(page, "ArrowDown", "ArrowDown", "ArrowDown", "Enter")
    assert trail(page) == ["sketch", "stage1"]
    press(page, "Backspace", "ArrowDown", "Enter")
    assert trail(page) == ["sketch", "stage2"]
    press(page, "/", *"flatten", "ArrowDown", "Enter")
    assert names(page, ".selected") == ["flatten"]
    press(page, "Tab", "Tab", "Enter")
    assert page.inner_text("#panel h2").startswith("net_stage3_activation")


def test_a_small_window_refits_its_panel_closes_and_dark_mode_is_followed(show):
    page = show(outlines.residual_network().model())
    page.set_viewport_size({"width": 480, "height": 560})
    page.get_by_label("Close the panel").click()
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.is_hidden("#panel")
    assert is_whole(page)
    brightness = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(brightness) < 50
    page.emulate_media(color_scheme="light")
    assert page.evaluate(brightness) > 200


def test_focus_and_depth_say_where_the_page_opens(show):
    model = outlines.masked_encoder(4).model()
    assert names(show(model, focus="encoder_layer2_query_weight"), ".selected") == ["query"]
    assert "layer2_query" in names(show(model, depth=1))


def test_pan_and_zoom(show):
    page = show(shared_gradient().model())
    before = box(page, "x").bounding_box()
    page.mouse.move(30, 300)
    page.mouse.down()
    page.mouse.move(130, 300)
    page.mouse.up()
    assert box(page, "x").bounding_box()["x"] == pytest.approx(before["x"] + 100)
    page.keyboard.down("Control")
    page.mouse.wheel(0, 100)
    page.keyboard.up("Control")
    page.wait_for_function("() => view.scale < 1.2")
    assert box(page, "x").bounding_box()["width"] < before["width"]


def test_a_name_stays_text(show):
    s = Sketch()
    s.add("sin", s.var("x", (2,)), name=NASTY, __note__="<!--<img src=x onerror=alert(1)>@@DATA@@")
    page = show(mxdc.plan(s.model()))
    click(box(page, NASTY))
    assert page.inner_text("#panel h2") == NASTY
    assert page.locator("b, img").count() == 0


IN_FIREFOX = """<script>
SEARCH.value = "encoder_layer2_query";
SEARCH.oninput();
SEARCH.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
for (const id of ["backward", "static", "memory-toggle"]) byId(id).click();
const texts = selector => [...document.querySelectorAll(selector)].map(each => each.textContent);
const found = {trail: texts("#trail button"), names: texts("#drawing .name"), bands: texts("#chart polygon").length};
dump(`found ${JSON.stringify({...found, errors: window.errors, address: location.hash})}\\n`);
</script>"""


@pytest.mark.skipif(FIREFOX is None, reason="there is no Firefox on the PATH")
def test_the_page_works_in_firefox(tmp_path):
    path = tmp_path / "graph.html"
    mxdc.viz(outlines.masked_encoder(4).model(), path)
    watch = "<head><script>window.errors = []; onerror = text => errors.push(text)</script>"
    path.write_text(path.read_text("utf-8").replace("<head>", watch, 1) + IN_FIREFOX, "utf-8")
    profile = tmp_path / "profile"
    profile.mkdir()
    settings = ("browser.dom.window.dump.enabled", "network.dns.disabled")  # The second keeps Firefox off the network.
    (profile / "user.js").write_text("".join(f'user_pref("{name}", true);\n' for name in settings))
    command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--screenshot", tmp_path / "page.png"]
    done = subprocess.run([*command, path.as_uri()], capture_output=True, text=True, timeout=120, check=True)
    found = json.loads(re.search(r"^found (.*)", done.stdout, re.MULTILINE)[1])
    assert (found["errors"], found["trail"]) == ([], ["sketch", "layer2"])
    assert {"query", "query_backward"} <= set(found["names"])
    assert found["bands"] > 0
    assert "alloc=static" in found["address"]
