"""The page, driven in headless Chromium."""

import shutil

import pytest

import mxdc
from support.graphs import Sketch
from support.networks import convnet, convnet_weights, shared_gradient

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on the PATH")
NASTY = '</script><b>"x'


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking", "--disable-quic"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. Afterwards the console must be clean, and nothing but the file may have been requested."""
    page, path, complaints, requests = (
        browser.new_page(viewport={"width": 1400, "height": 1000}),
        tmp_path / "graph.html",
        [],
        [],
    )
    page.set_default_timeout(20_000)
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))

    def open_page(source, **options):
        mxdc.viz(source, path, **options)
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert complaints == []
    assert set(requests) == {path.as_uri()}


def box(page, name):
    return page.locator(".box").filter(has=page.get_by_text(name, exact=True)).first


def names(page, selector=".box"):
    return page.locator(f"{selector} > text:first-of-type").all_text_contents()


def test_a_click_shows_details_and_lights_up_neighbours(show):
    page = show(convnet().model(weights=convnet_weights()).given(shapes={"data": (1, 3, 8, 8)}))
    box(page, "conv0").click()
    panel = page.locator("#panel").inner_text()
    for expected in ("num_filter", "1x4x8x8 float32 dense", "fcompute", "whose req is write", "mean"):
        assert expected in panel
    assert (names(page, ".producer"), names(page, ".consumer")) == (["data"], ["bn0"])


def test_a_large_network_opens_folded_and_search_unfolds_it(show):
    s = Sketch()
    x = s.var("data", (2,))
    for index in range(120):
        x = s.add("tanh" if index == 70 else "sin", x, name=f"net_stage{index // 20}_op{index}")
    page = show(s.model())
    assert names(page, ".block") == [f"net_stage{index}" for index in range(6)]
    box(page, "net_stage0").locator(".toggle").click()
    assert "net_stage0_op3" in names(page)
    box(page, "net_stage0").locator(".toggle").click()
    assert "net_stage0_op3" not in names(page)
    page.fill("#search", "TANH")
    assert names(page, ".found") == ["net_stage3"]
    page.press("#search", "Enter")
    assert names(page, ".selected") == ["net_stage3_op70"]


def test_switching_pass_and_allocation(show):
    page = show(mxdc.plan(shared_gradient().model(), grad_req={"b": "null"}))
    assert "sin0_backward" in names(page)
    assert page.locator(".pin.error").count() == 0
    assert "Dynamic peak" in page.inner_text("#memory-summary")
    page.click("#static")
    assert "Static arena: 24 B" in page.inner_text("#memory-summary")
    assert page.locator("#chart polygon").count() == 3
    assert box(page, "b").locator(".pin.error").count() == 1
    page.click("#forward")
    assert "sin0_backward" not in names(page)


def test_entries_on_which_mxnet_differs_stand_out(show):
    page = show(mxdc.plan(shared_gradient().model(), static_alloc=True, grad_req={"b": "null"}), emulate_mxnet=True)
    assert names(page, ".differs") == ["y_backward"]
    assert page.get_by_text("write; MXNet: null").count() == 2


def test_a_subgraph_folds(show):
    page = show(mxdc.plan(mxdc.optimize(shared_gradient().model(), ["default"], {"op_names": "sin"}).model))
    assert "sin0" in names(page)
    page.locator(".subgraph .toggle").click()
    assert "sin0" not in names(page)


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
    page.wait_for_function("() => state.scale < 1.2")
    assert box(page, "x").bounding_box()["width"] < before["width"]


def test_a_name_stays_text(show):
    s = Sketch()
    s.add("sin", s.var("x", (2,)), name=NASTY, __note__="<!--<img src=x onerror=alert(1)>@@DATA@@")
    page = show(mxdc.plan(s.model()))
    box(page, NASTY).click()
    assert page.inner_text("#panel h2") == NASTY
    assert page.locator("b, img").count() == 0
