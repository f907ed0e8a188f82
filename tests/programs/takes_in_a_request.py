"""Records with --keep-slow from the middle of a request, as `attach` does."""

import time
from contextlib import ExitStack

import flask

import tracereel
from tracereel._probe import _native

app, recording = flask.Flask(__name__), ExitStack()


def query():
    pass


@app.route("/")
def view():
    recording.enter_context(tracereel.record("run.reel", keep_slow="100ms"))
    _native.take_in_running_calls()
    for _ in range(30):
        query()
        time.sleep(0.005)
    return ""


with recording:
    app.test_client().get("/")
