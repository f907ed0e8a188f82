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
def browser():
    from playwright.sync_api import sync_playwright
    from viewing import CHROMIUM

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    """It must throw nothing, break no policy, and ask no other host for anything."""
    page = browser.new_page(viewport={"width": 1300, "height": 900})
    page.set_default_timeout(30_000)
    faults, urls = [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    page.close()
    assert faults == []
    own = ("http://127.0.0.1:", "data:", "file:", "about:")
    assert [url for url in urls if not url.startswith(own)] == []
