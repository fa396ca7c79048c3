import shutil

import pytest

from actsure.review import server

# A file of the page, a text in it, and its replacement.
_TIMING_REPLACEMENTS = [
    ("editor.js", "MIN_VIEWING_MS = 600", "MIN_VIEWING_MS = 0"),
    ("main.js", "POLL_INTERVAL_MS = 1000", "POLL_INTERVAL_MS = 250"),
    ("player.js", "playing: true", "playing: false"),
]


@pytest.fixture(scope="session")
def fast_static_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page") / "static"
    shutil.copytree(server._STATIC_DIRECTORY, directory)
    for name, old_text, new_text in _TIMING_REPLACEMENTS:
        source = (directory / name).read_text(encoding="utf-8")
        assert old_text in source
        (directory / name).write_text(source.replace(old_text, new_text), encoding="utf-8")
    return directory


@pytest.fixture
def page(page, fast_static_directory, monkeypatch):
    """A tab that draws at 10 Hz. Servers of this process start paused, with short delays."""
    monkeypatch.setattr(server, "_STATIC_DIRECTORY", fast_static_directory)
    page.add_init_script(
        "window.requestAnimationFrame = callback => "
        "setTimeout(() => callback(performance.now()), 100)"
    )
    return page


@pytest.fixture
def real_time_page(page, monkeypatch):
    """A tab in which the page has its own delays, and plays."""
    monkeypatch.undo()
    return page
