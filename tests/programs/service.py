"""A WSGI application that answers with its worker's pid."""

import os

from work import steps


def application(environ, start_response):
    steps(10)
    start_response("200 OK", [])
    return [str(os.getpid()).encode()]
