"""Running a command in the tests' own process, which saves the start of Python and pyarrow.

It is for checks of what a command prints or writes. Where signals, descriptors, workers or the
ending of the process are the point, use `support.cli`.
"""

import io
import json
import os
import signal
import subprocess
import tempfile
import warnings
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from unittest import mock

import tracereel
from tracereel._cli import commands
from tracereel._cli.terminal import say, warn


def command(*arguments, status=0):
    words = list(map(str, arguments))
    with ExitStack() as stack:
        stdout = stack.enter_context(redirect_stdout(io.StringIO()))
        stderr = stack.enter_context(redirect_stderr(io.StringIO()))
        # A command takes the process for its own, so put back what it changes.
        stack.enter_context(mock.patch.dict(os.environ))
        stack.enter_context(mock.patch.object(tempfile, "tempdir", tempfile.tempdir))
        stack.enter_context(
            warnings.catch_warnings(action="always", category=tracereel.TraceWarning)
        )
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.getsignal(number))
        warnings.showwarning = lambda message, *place, **more: warn(str(message))
        try:
            returncode = commands.run(words)
        except tracereel.TraceError as error:
            say(f"tracereel: error: {error}")
            returncode = 2
    assert returncode == status, stderr.getvalue()
    return subprocess.CompletedProcess(words, returncode, stdout.getvalue(), stderr.getvalue())


def command_json(*arguments, **options):
    return json.loads(command(*arguments, "--format", "json", **options).stdout)
