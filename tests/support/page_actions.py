"""What a user does in the page of `actsure label` and `actsure review`."""

import time

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)


def press_keys(page, keys, expected_status):
    """Press ``keys``, and wait for a new status that contains ``expected_status``."""
    page.locator("#status").evaluate("node => node.replaceChildren()")
    for key in keys.split():
        page.keyboard.press(key)
    expect(page.locator("#status")).to_contain_text(expected_status)


def wait_until_viewed(page):
    """Wait until the span has been on screen for long enough to be answered."""
    expect(page.locator("#editor")).to_have_attribute("data-is-viewed", "true")


def accept_span(page, expected_status="accepted"):
    wait_until_viewed(page)
    press_keys(page, "Enter", expected_status)


def open_page(page, url):
    page.goto(url)
    wait_until_viewed(page)


def get_position(page, seconds, lane="main"):
    """Return the screen position of a time on a lane of the timeline."""
    # One evaluation, because the page may replace the lane at any moment.
    window, box = page.evaluate(
        "selector => [document.getElementById('timeline').dataset.window, "
        "document.querySelector(selector).getBoundingClientRect().toJSON()]",
        f".lane.{lane} > div",
    )
    start, end = map(float, window.split(","))
    return box["x"] + box["width"] * (seconds - start) / (end - start), box["y"] + box["height"] / 2


def click_at(page, seconds, lane="main"):
    page.mouse.click(*get_position(page, seconds, lane))


def drag_mouse(page, start, end, lane="main"):
    page.mouse.move(*get_position(page, start, lane))
    page.mouse.down()
    page.mouse.move(*get_position(page, end, lane), steps=2)
    page.mouse.up()


def drag_fingers(page, *paths):
    """Touch the screen at the first position of each of ``paths``, and move to its last."""
    session = page.context.new_cdp_session(page)
    for event_type, index in [("touchStart", 0), ("touchMove", 1)]:
        points = [
            {"x": path[index][0], "y": path[index][1], "id": n} for n, path in enumerate(paths)
        ]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def wait_until(condition, timeout_seconds=20):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "The condition was not met before the timeout."
        time.sleep(0.05)
