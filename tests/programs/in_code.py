"""Runs another program under `tracereel.record`: in_code.py OPTIONS PROGRAM [ARGUMENTS]."""

import ast
import os
import runpy
import sys

import tracereel

_, options, *sys.argv = sys.argv
sys.path[0] = os.path.dirname(sys.argv[0])
with tracereel.record("run.reel", **ast.literal_eval(options)):
    runpy.run_path(sys.argv[0], run_name="__main__")
