"""What `--native` shows. The expected frames are those of the sources in programs/native."""

import os
import shutil
import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pytest
from native_samples import (
    UNPRIVILEGED,
    build_all,
    names_in,
    needs_x86_64,
    samples_of,
    usual,
)
from pacing import late_ns, paced, paced_environment  # noqa: F401
from support import (
    OUTPUT,
    TRACEREEL,
    cli,
    end_of,
    program,
    record,
    record_in_code,
    run,
    start,
    wait_until,
    whole_trace,
    zones_named,
)
from waiting import trace_so_far

import tracereel

pytestmark = needs_x86_64
PROGRAM = program("calls_native_code")
SCENES = """
    in_c in_turns in_cpp stripped with_debug_file with_wrong_debug_file with_embedded_symbols
    deleted replaced unloaded called_back large_frame in_handler in_assembly asleep in_thread
    in_kernel in_short_threads in_bytecode in_small_calls in_built_in in_fork
""".split()  # noqa: SIM905
RUST_SCENES = ["in_old_rust", "in_new_rust"] if shutil.which("rustc") else []
IN_WORK = names_in("libwork.so")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    build_all(folder)
    return folder


@pytest.fixture(scope="module")
def recording(folder):
    flags = "--quiet", "--native", "--sample-interval", "2ms", "-o", folder / OUTPUT
    scenes = *SCENES, *RUST_SCENES, "after_exec"
    command = *UNPRIVILEGED, TRACEREEL, "record", *flags, PROGRAM, folder, *scenes
    result = run(*command, cwd=folder, env=paced_environment())
    assert result.stderr == ""
    return folder / OUTPUT


@pytest.fixture(scope="module")
def samples(recording):
    return samples_of(whole_trace(recording))


def under(samples, scene):
    return [sample for sample in samples if scene in sample.names]


def line_of(text):
    lines = Path(PROGRAM).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.strip() == text)


def innermost_python(sample):
    return next(frame for frame in sample.frames if frame["category"] != "native")


def test_c_functions_have_their_callers_and_their_shares(samples, folder):
    rows = Counter(map(IN_WORK, under(samples, "in_c")))
    heavy, light = rows["heavy", "both", "c_work"], rows["light", "both", "c_work"]
    assert heavy + light > 0.7 * rows.total()
    assert heavy / (heavy + light) == pytest.approx(0.75, abs=0.15)
    sample = next(s for s in under(samples, "in_c") if s.names[0] == "heavy")
    site = {name: sample.frames[0][name] for name in ("category", "file", "line", "at")}
    assert site == {"category": "native", "file": f"{folder}/libwork.so", "line": None, "at": 0}
    assert innermost_python(sample)["at"] == line_of("work.c_work(12)")
    assert sample.names[-2:] == ["in_c", "<module>"]


def test_a_function_is_always_under_the_line_that_called_it(samples):
    found = {
        (IN_WORK(sample), innermost_python(sample)["at"])
        for sample in under(samples, "in_turns")
        if IN_WORK(sample)
    }
    assert found == {((name,), line_of(f"work.{name}()")) for name in ("brief_one", "brief_other")}


def test_cpp_is_demangled(samples):
    assert usual(under(samples, "in_cpp"), names_in("libcpp.so")) == (
        "shapes::Grid<int>::fill(int, char const*)",
        "shapes::takes_many(int, long, long, long, long, long, long, long)",
        "cpp_work",
    )


@pytest.mark.skipif(not RUST_SCENES, reason="needs rustc")
@pytest.mark.parametrize(("scene", "library"), [("in_old_rust", "legacy"), ("in_new_rust", "v0")])
def test_rust_is_demangled(samples, scene, library):
    names = usual(under(samples, scene), names_in(f"lib{library}.so"))
    assert names == ("<work::Timer<u32> as work::Crunch>::crunch", "rust_work")


@pytest.mark.parametrize(
    ("scene", "library", "names"),
    [
        ("stripped", "libstripped.so", ("libstripped.so", "c_work")),
        ("with_debug_file", "liblinked.so", ("heavy", "both", "c_work")),
        ("with_wrong_debug_file", "libmislinked.so", ("libmislinked.so", "c_work")),
        ("with_embedded_symbols", "libembedded.so", ("heavy", "both", "c_work")),
        ("deleted", "libdeleted.so", ("libdeleted.so", "c_work")),
        ("replaced", "libreplaced.so", ("named_first",)),
        ("large_frame", "libwork.so", ("light", "large_frame", "has_large_frame")),
        ("in_handler", "libwork.so", ("light", "handler", "is_signalled")),
        ("in_assembly", "libwork.so", ("without_rules", "calls_assembly")),
        ("in_kernel", "libwork.so", ("moves_stack", "calls_kernel")),
        ("asleep", "libwork.so", ("sleeps_in_sized_frame", "c_sleep")),
        ("in_fork", "libwork.so", ("named_first",)),
        ("in_c_after_exec", "libsecond.so", ("named_second",)),
    ],
)
def test_awkward_libraries_and_frames(samples, scene, library, names):
    inside = [sample for sample in under(samples, scene) if names_in(library)(sample)]
    assert usual(inside, names_in(library)) == names


def test_an_old_return_address_is_not_taken_for_a_caller(samples):
    assert usual(under(samples, "without_rules"), lambda s: s.names[1]) == "calls_assembly"


def test_a_library_that_takes_the_place_of_another_has_its_own_names(samples):
    line = line_of('repeat(load("second").named_second, 5 * STOPS)')
    later = [s for s in under(samples, "unloaded") if s.frames[-2]["at"] == line]
    assert usual(later, lambda sample: sample.names[0]) == "named_second"


def test_c_that_calls_back_lies_between_the_python_frames(samples):
    callback = "called_back.<locals>.callback"
    ours = {"named_first", callback, "relay", "calls_back", "called_back"}
    names = usual(under(samples, callback), lambda s: tuple(n for n in s.names if n in ours))
    assert names == ("named_first", callback, "relay", "calls_back", "called_back")


def test_a_blocked_thread_has_its_native_frames_and_one_row(samples):
    waits = [sample for sample in under(samples, "c_sleep") if sample.reason == "sleep"]
    assert 1 <= len(waits) <= 6  # Its three sleeps last for 75 intervals.
    assert all("usleep" in wait.names for wait in waits)


def test_a_thread_without_python_has_a_track_with_its_name(samples):
    own = [sample for sample in samples if sample.track["name"] == "cruncher"]
    main = under(samples, "in_thread")[0].track
    assert {(s.track["kind"], s.track["pid"]) for s in own} == {("thread", main["pid"])}
    assert len({s.track["id"] for s in own}) == 1
    assert own[0].track["tid"] != main["tid"]
    assert all(sample.names == sample.native_names for sample in own)
    assert {(sample.reason == "sleep", *IN_WORK(sample)) for sample in own} >= {
        (False, "heavy", "cruncher"),
        (True, "first_wait", "cruncher"),
        (True, "second_wait", "cruncher"),
    }


def test_short_threads_are_seen(samples):
    assert len({sample.track["id"] for sample in under(samples, "short_lived")}) > 2


def test_the_evaluation_loop_and_the_probe_are_left_out(samples):
    native = [f for sample in samples for f in sample.frames if f["category"] == "native"]
    assert not [f for f in native if "EvalFrame" in f["name"] or "/_probe/" in (f["file"] or "")]
    comparing = "flag = flag" + " is flag" * 7
    for scene, text in {"in_bytecode": comparing, "in_small_calls": "small()"}.items():
        line = line_of(text)
        on_line = [s for s in under(samples, scene) if any(f["at"] == line for f in s.frames)]
        assert not usual(on_line, lambda sample: bool(sample.native_names))


def test_the_work_of_a_built_in_shows(samples):
    library = Path(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))
    interpreter = library if sysconfig.get_config_var("Py_ENABLE_SHARED") else sys.executable
    has_symbols = " long_pow" in run("nm", interpreter).stdout
    name = "long_pow" if has_symbols else Path(os.path.realpath(interpreter)).name
    assert usual(under(samples, "in_built_in"), lambda sample: name in sample.native_names)


def test_the_file_has_the_names_without_the_libraries(recording, folder):
    (folder / "libcpp.so").unlink()
    table = cli("stats", recording, "--of", "samples", "--format", "csv").stdout
    assert "shapes::Grid<int>::fill" in table


def test_a_program_that_records_itself(folder):
    trace = record_in_code("calls_native_code", folder, "briefly_in_c", native=True)
    assert usual(under(samples_of(trace), "briefly_in_c"), IN_WORK) == ("heavy", "both", "c_work")


def test_a_library_that_only_the_programs_mount_namespace_has(folder):
    own_mounts = "unshare", "--map-root-user", "--mount"
    if run(*own_mounts, "true", status=None).returncode:
        pytest.skip("this machine lets no such namespace be made")
    Path("inner").mkdir()
    shutil.copy(folder / "libsecond.so", "inner/libwork.so")
    script = 'mount --bind "$0" inner && exec "$@"'
    inside = *own_mounts, "sh", "-c", script, folder, sys.executable
    scene = PROGRAM, Path("inner").resolve(), "in_fork"
    run(TRACEREEL, "record", "--quiet", "--native", "-o", OUTPUT, "--", *inside, *scene)
    found = [sample for sample in samples_of(whole_trace()) if IN_WORK(sample)]
    assert usual(found, IN_WORK) == ("named_first",)


def test_samples_get_rarer_while_the_program_needs_every_cpu(folder):
    one_cpu = "taskset", "-c", min(os.sched_getaffinity(0))
    scene = PROGRAM, folder, "for_a_while"
    run(*one_cpu, TRACEREEL, "record", "-q", "--native", "-o", OUTPUT, *scene)
    trace = whole_trace()
    [zone], [wait] = zones_named(trace, "for_a_while"), zones_named(trace, "wait_for_looks")
    found, length_ns = under(samples_of(trace), "c_work"), end_of(zone) - end_of(wait)
    assert len(found) < 0.6 * length_ns / trace.metadata["sampling"]["interval_ns"]
    error_ns = 0.3 * length_ns + late_ns()
    assert sum(sample.weight_ns for sample in found) == pytest.approx(length_ns, abs=error_ns)


def test_a_listening_programs_watcher_gets_no_track():
    code = """
import hashlib, tracereel
print(tracereel.listen(0, path="run.reel", native=True).address, flush=True)
while True:
    (lambda: hashlib.sha1(bytes(1 << 20)))()
"""

    def has_native_frames():
        with trace_so_far() as trace:
            return any(sample.native_names for sample in samples_of(trace))

    process, address = start(sys.executable, "-c", code)
    try:
        # Any other thread without Python would have a track after half a second.
        tracereel.capture(
            address, "capture.reel", seconds=0.6, on_start=lambda: wait_until(has_native_frames)
        )
    finally:
        process.kill()
    samples = samples_of(tracereel.open("capture.reel"))
    assert any(sample.native_names for sample in samples)
    assert {sample.track["name"] for sample in samples} == {"MainThread"}


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="BLAS needs two CPUs of x86-64")
def test_the_threads_of_blas():
    code = """
import numpy, pace
matrix = numpy.ones((700, 700))
for _ in pace.until_seen(20):
    matrix @ matrix
    pace.wait_for_names()
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    trace = record("--native", "--sample-interval", "5ms", "-c", code, env=environment)
    in_kernel = [s for s in samples_of(trace) if s.names[0].startswith("dgemm_kernel")]
    main = [sample for sample in in_kernel if sample.track["name"] == "MainThread"]
    workers = [sample for sample in in_kernel if sample not in main]
    assert usual(main, lambda sample: "DOUBLE_matmul" in sample.names)
    assert {innermost_python(sample)["at"] for sample in main} == {5}
    assert usual(workers, lambda sample: "blas_thread_server" in sample.names)
