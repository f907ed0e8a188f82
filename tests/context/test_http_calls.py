"""Outgoing HTTP calls."""

import pytest
from serving import assert_keeps_the_secret, by_start, line_of, origin, record_app

from tracereel._collector.context.columns import http_call_columns, request_columns


def test_each_library(tmp_path):
    trace, printed = record_app(tmp_path, "calls")
    port, closed_port = printed.split()
    expected = [
        ("GET", "http", port, "plain", 203),
        ("GET", "http", port, "abandoned", None),
        ("GET", "https", closed_port, "refused", None),
        ("GET", "http", port, "urllib", 203),
        ("GET", "http", 1, "proxied", 203),
        ("POST", "http", port, "requests", 203),
        ("GET", "http", port, "moved", 302),
        ("GET", "http", port, "arrived", 203),
        ("GET", "https", closed_port, "insecure", None),
        ("GET", "http", port, "httpx", 203),
        ("GET", "http", port, "async-httpx", 203),
        ("GET", "http", port, "gathered", 203),
        ("GET", "http", port, "aiohttp", 203),
        ("GET", "http", closed_port, "unanswered", None),
        ("GET", "http", port, "threaded", 203),
    ]
    calls = by_start(trace.http_calls)
    assert [(call["name"], call["text"], call["status"], origin(call)) for call in calls] == [
        (
            f"{method} 127.0.0.1:{port}",
            f"{method} {scheme}://127.0.0.1:{port}/{path}",
            status,
            line_of("calls", "moved" if path == "arrived" else path),
        )
        for method, scheme, port, path, status in expected
    ]
    assert all(call["finished"] for call in calls)
    assert all(call["dur_ns"] >= 20e6 for call in calls if call["status"])
    assert_keeps_the_secret(trace.path)


@pytest.mark.parametrize(
    ("scheme", "host", "port", "target", "url"),
    [
        ("https", "example.org", 0, "", "https://example.org:443/"),
        ("http", "me:secret@example.org", 0, "/a#secret", "http://example.org:80/a"),
        ("http", "me:s@cret@example.org:81", 0, "/a?b?c", "http://example.org:81/a"),
        ("http", "me:cut-off-secret", 0, "/", "http://me:80/"),
        ("http", "::1", 81, "/", "http://[::1]:81/"),
        ("http", "[::1]:81", 0, "/", "http://[::1]:81/"),
        ("http", "[::1]", 0, "/", "http://[::1]:80/"),
        ("http", "proxy", 3128, "https://me:secret@example.org?b", "https://example.org:443/"),
        ("http", "proxy", 3128, "me:secret@example.org:443", "http://proxy:3128"),
        ("http", "a", 80, "/" * 5000, "http://a:80" + "/" * 1000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_urls(scheme, host, port, target, url):
    assert http_call_columns("GET", scheme, host, port, target)[1] == f"GET {url}"


def test_a_request_for_a_whole_url_loses_its_credentials():
    assert request_columns("GET", "http://me:secret@example.org/a", None)[2] == "/a"
