"""Reading and driving the page in a browser."""


def box(page, name):
    return page.locator(".box").filter(has=page.get_by_text(name, exact=True)).first


def click(locator):
    """Without Playwright's wait for two still frames, which is most of a test's time."""
    locator.dispatch_event("click")


def follow(page, name):
    click(page.locator("#panel").get_by_role("button", name=name, exact=True).first)


def names(page, selector=".box"):
    return page.locator(f"#drawing {selector} .name").all_text_contents()


def trail(page):
    return page.locator("#trail button").all_text_contents()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def is_whole(page):
    drawing = page.locator("#drawing").bounding_box()
    window = page.locator("#canvas").bounding_box()
    return all(
        window[start] <= drawing[start] and drawing[start] + drawing[size] <= window[start] + window[size]
        for start, size in (("x", "width"), ("y", "height"))
    )
