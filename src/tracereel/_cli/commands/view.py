"""`tracereel view`."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from tracereel._cli import options
from tracereel._cli.part import describe_part
from tracereel._cli.reading import mention_gaps, open_trace
from tracereel._cli.record_options import SERVING
from tracereel._cli.signals import end_on_signals
from tracereel._cli.terminal import say

_PATIENCE_SECONDS = 2

ARGUMENTS = (options.TRACE, *SERVING, *options.PART, *options.READING)


def view(
    trace: str,
    port: int = 0,
    browser: bool = True,
    end: Callable[[], NoReturn] = lambda: os._exit(0),
    **given: Any,
) -> None:
    # An ignored Ctrl-C is inherited from a shell's `&`, and there is no other way to end this.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    end_on_signals(lambda number: end())

    from tracereel._viewer.index import Index
    from tracereel._viewer.routes import Routes
    from tracereel._viewer.server import serve

    opening, part = options.split_opening(given)
    strict = opening.get("strict", False)
    # A picture takes the GIL many times, and should not wait 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    with ExitStack() as stack:
        routes: Future[Routes] = Future()
        url = serve(routes, port, _report_bug)
        with _announcing_url(url, browser, None if strict else _PATIENCE_SECONDS):
            opened = stack.enter_context(open_trace(trace, mention_losses=False, **opening))
            opened._part_listener = describe_part
            index = Index(opened._part_to_show(part), opened._estimates_to_show(part))
            routes.set_result(Routes(index))
            if strict:
                index.build(is_watched=False)  # Only reading finds all the damage.
        if not strict:
            index.build()
        mention_gaps(index.source)
        say(f"Serving {trace}; Ctrl-C ends it.")
        threading.Event().wait()


def _report_bug(error: Exception) -> str:
    from tracereel._util.bugs import report_bug

    words = report_bug(error)
    for line in f"tracereel: error: a request failed through {words}".splitlines():
        say(line)
    return words


@contextmanager
def _announcing_url(url: str, browser: bool, patience: float | None) -> Iterator[None]:
    """Print the URL once the block has succeeded, or has taken `patience` seconds.

    So bad input gives an error and no URL, and yet a slow trace's page need not wait.
    """
    ended, succeeded = threading.Event(), threading.Event()

    def announce() -> None:
        if not ended.wait(patience) or succeeded.is_set():
            print(url, flush=True)
            if browser:
                _open_browser(url)

    with ThreadPoolExecutor(1) as announcer:
        announced = announcer.submit(announce)
        try:
            yield
            succeeded.set()
        finally:
            ended.set()
    announced.result()  # A server whose URL nobody can see is of no use.


def _open_browser(url: str) -> None:
    import webbrowser

    # Without a screen, `webbrowser` would give the terminal to a text browser.
    screens = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    if sys.platform == "darwin" or any(map(os.environ.get, screens)):
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    else:
        say("There is no screen here: open the URL yourself, through `ssh -L` if need be.")
