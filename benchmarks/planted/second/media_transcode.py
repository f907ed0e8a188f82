"""asyncio job runner; planted: it awaits a child's output while the child's stderr pipe is full."""

import asyncio
import json
import os
import signal
import subprocess
import sys

HEALTHY = "--healthy" in sys.argv
ENCODER = """
import json, os, sys
frames = int(sys.argv[1])
try:
    for frame in range(frames):
        sys.stderr.write(f"frame={frame:06} quality=28.0 bitrate=1450kbit/s speed=1.0x\\n")
except BrokenPipeError:
    os._exit(1)
print(json.dumps({"frames": frames}))
"""


def start_watchdog():
    script = f"import os, time; time.sleep(3); os.kill({os.getpid()}, {int(signal.SIGTERM)})"
    return subprocess.Popen([sys.executable, "-c", script])


async def read_encoder_report(process):
    if HEALTHY:
        output, _ = await process.communicate()
    else:
        output = await process.stdout.read()
        await process.wait()
    return json.loads(output)


async def transcode_clip(frames):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", ENCODER, str(frames), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    return (await read_encoder_report(process))["frames"]


async def report_progress(done):
    while True:
        await asyncio.sleep(1)
        print("clips finished:", len(done), flush=True)


async def run_jobs(clips):
    done = []
    reporter = asyncio.create_task(report_progress(done))
    for frames in clips:
        done.append(await transcode_clip(frames))
    reporter.cancel()
    return sum(done)


def main():
    watchdog = start_watchdog()
    try:
        print("frames:", asyncio.run(run_jobs([600, 750, 500, 900, 700, 6000, 650, 800])))
    finally:
        watchdog.kill()
        watchdog.wait()


if __name__ == "__main__":
    main()
