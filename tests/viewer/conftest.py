import os

import pytest

pytest.register_assert_rewrite("viewing")

FLAGS = ("--disable-gpu", "--disable-background-networking", "--disable-component-update")


@pytest.fixture(autouse=True)
def pools(tmp_path, monkeypatch):
    """Unlike the usual one, this leaves processes alone: tests share a browser and a server."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pools").mkdir()
    monkeypatch.setenv("TRACEREEL_POOL_DIR", os.fspath(tmp_path / "pools"))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    from viewing import write_scene

    return write_scene(tmp_path_factory.mktemp("scene") / "scene.reel")


@pytest.fixture(scope="module")
def url(scene):
    from viewing import serving

    with serving(scene) as (_, url):
        yield url


@pytest.fixture(scope="module")
def tab():
    """Tests take turns in one tab, since opening one takes as long as many a test."""
    from playwright.sync_api import sync_playwright
    from viewing import CHROMIUM

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        tab = browser.new_page()
        tab.set_default_timeout(30_000)
        yield tab


@pytest.fixture
def page(tab):
    """The tab, reset. It must throw nothing, break no policy, and ask no other host anything."""
    tab.set_viewport_size({"width": 1300, "height": 900})
    tab.emulate_media(color_scheme="light")
    tab.context.set_offline(False)
    tab.mouse.move(0, 0)
    faults, lines, urls = [], [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: lines.append(line.text),
        "request": lambda request: urls.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.evaluate("() => { try { localStorage.clear(); } catch {} }")  # A blank page has none.
    tab.goto("about:blank")
    assert faults + [line for line in lines if "Security Policy" in line] == []
    own = ("http://127.0.0.1:", "data:", "file:", "about:")
    assert [url for url in urls if not url.startswith(own)] == []
