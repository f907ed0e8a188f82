"""The programs that overhead.py measures. Usage: overhead_programs.py NAME LIBRARIES PROFILER [FD].

A program sets itself up and prints a reading of its clocks. For each line of input it then does
that many loops of its work, and prints the readings from before and after. The service gets
requests on the socket FD instead, and gives a reading for `/clocks`.
"""

import argparse
import gc
import json
import os
import runpy
import sys
import time
import types
from pathlib import Path

#: For each of pyperformance's benchmarks: its folder, and arguments that keep a loop short.
PYPERFORMANCE = {
    "chameleon": ("chameleon",),
    "django_template": ("django_template", "--table-size=50"),
    "docutils": ("docutils",),
    "dulwich_log": ("dulwich_log",),
    "genshi_xml": ("genshi", "xml"),
    "html5lib": ("html5lib",),
    "sqlalchemy": ("sqlalchemy_declarative", "--rows=20"),
    "sqlglot_optimize": ("sqlglot_v2", "optimize"),
    "sympy_integrate": ("sympy", "integrate"),
    "tornado_http": ("tornado_http",),
    "xdsl": ("xdsl", "--size=200"),
    "yaml": ("yaml",),
}
SERVICE = "django_service"
PROGRAMS = (*PYPERFORMANCE, SERVICE, "fib")


def read_clocks():
    """The pid; then in ns the time, the CPU time, and how long it has waited for a free CPU."""
    descriptor = os.open("/proc/self/schedstat", os.O_RDONLY)
    queued_ns = int(os.read(descriptor, 100).split()[1])
    os.close(descriptor)
    return os.getpid(), time.monotonic_ns(), time.process_time_ns(), queued_ns


def get_ready(profiler):
    # A collection of all that was imported takes as long as a turn, and would land in any one.
    gc.freeze()
    if profiler == "cProfile":
        import cProfile

        cProfile.Profile().enable()
    elif profiler == "pyinstrument":
        import pyinstrument

        pyinstrument.Profiler().start()
    print(json.dumps(read_clocks()), flush=True)


def take_turns(run_loops, profiler):
    run_loops(1)
    get_ready(profiler)
    for line in sys.stdin:
        before = read_clocks()
        run_loops(int(line))
        print(json.dumps([before, read_clocks()]), flush=True)
    os._exit(0)


def run_benchmark(name, libraries, profiler):
    """Run its script unchanged, with a stand-in for pyperf that takes turns with its function."""

    class Runner:
        def __init__(self, **settings):
            self.metadata, self.argparser = {}, argparse.ArgumentParser()

        def parse_args(self):
            self.args = self.argparser.parse_args(script_arguments)
            return self.args

        def bench_func(self, title, function, *arguments, **settings):
            def run_loops(loops):
                for _ in range(loops):
                    function(*arguments)

            take_turns(run_loops, profiler)

        def bench_time_func(self, title, function, *arguments, **settings):
            if name == "docutils":  # All its documents take seconds.
                arguments = (arguments[0] / "api",)
            take_turns(lambda loops: function(loops, *arguments), profiler)

    folder, *script_arguments = PYPERFORMANCE[name]
    sys.modules["pyperf"] = types.SimpleNamespace(Runner=Runner, perf_counter=time.perf_counter)
    script = Path(libraries, "pyperformance/data-files/benchmarks", f"bm_{folder}/run_benchmark.py")
    runpy.run_path(str(script), run_name="__main__")


def run_service(profiler, descriptor):
    """The application of django_requests.py, in one synchronous worker of gunicorn."""
    import django_requests
    from gunicorn.app.base import BaseApplication

    def application(environ, start_response):
        if environ["PATH_INFO"] != "/clocks":
            return django_requests.application(environ, start_response)
        body = json.dumps(read_clocks()).encode()
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]

    class Server(BaseApplication):
        def load_config(self):
            self.cfg.set("bind", f"fd://{descriptor}")
            self.cfg.set("loglevel", "error")
            self.cfg.set("timeout", 600)
            self.cfg.set("control_socket_disable", True)
            self.cfg.set("post_worker_init", lambda worker: get_ready(profiler))

        def load(self):
            return application

    Server().run()


def main(name, libraries, profiler, descriptor=None):
    sys.path.insert(1, libraries)
    if name == SERVICE:
        run_service(profiler, descriptor)
    elif name == "fib":
        from workloads import fib

        run = fib(22)
        take_turns(lambda loops: [run() for _ in range(loops)], profiler)
    else:
        run_benchmark(name, libraries, profiler)


if __name__ == "__main__":
    main(*sys.argv[1:])
