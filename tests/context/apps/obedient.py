"""Prints its pid, and then runs each line of stdin and prints "done".

In a request to `/obeys/NAME`, and in the import of `obeys_too`, it goes on doing so until `leave`.
"""

import http.client
import os
import sys

import flask

import tracereel  # noqa: F401

app = flask.Flask("app")
client = app.test_client()
connection = http.client.HTTPConnection("127.0.0.1", 1)  # It never connects.


def obey():
    print("done", flush=True)
    while (line := sys.stdin.readline().strip()) not in ("", "leave"):
        exec(line, globals())
        print("done", flush=True)


def step():
    pass


def fill_the_pool():
    for _ in range(400_000):
        step()


@app.get("/<name>")
def quick(name):
    return ""


@app.get("/obeys/<name>")
def obeys(name):
    obey()
    return ""


print(os.getpid())
obey()
