"""Fixtures that drive real Chromium."""

import shutil

import pytest


@pytest.fixture(scope="session")
def chromium():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])


@pytest.fixture(scope="session")
def browser_context(chromium):
    """One window for all tests, which a blank tab keeps open: a new one is slow to create."""
    with chromium.new_context(viewport={"width": 1200, "height": 900}) as context:
        context.set_default_timeout(20_000)
        context.new_page()
        yield context


@pytest.fixture
def page(browser_context):
    """A new tab; ``page.context.new_page()`` opens another. An uncaught error fails the test."""
    errors = []

    def record_error(event):
        errors.append(event.error)

    browser_context.on("weberror", record_error)
    yield browser_context.new_page()
    for tab in browser_context.pages[1:]:
        tab.close()
    browser_context.remove_listener("weberror", record_error)
    assert not errors
