import shutil

import pytest

import mxdc

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("there is no Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-background-networking", "--disable-quic"]
        )


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page()
    page.set_default_timeout(20_000)
    return page


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page as a file. Afterwards the console must be clean, and nothing else may have been requested."""
    complaints = []
    requests = set()
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error.stack),
        "request": lambda request: requests.add(request.url.partition("#")[0]),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1366, "height": 680})
    path = tmp_path / "graph.html"

    def open_page(source, **options):
        mxdc.viz(source, path, **options)
        tab.goto(path.as_uri())
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert complaints == []
    assert requests == {path.as_uri()}
