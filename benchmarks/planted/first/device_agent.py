"""An asyncio monitoring agent; planted: a coroutine runs its probe with subprocess.run."""

import asyncio
import json
import logging
import subprocess
import sys

HEALTHY = "--healthy" in sys.argv
log = logging.getLogger("agent")


def read_probe(command):
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


async def probe_device(name):
    command = ["sh", "-c", 'sleep 0.25; echo "$0 ready"', name]
    if HEALTHY:
        process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
        output, _ = await process.communicate()
    else:
        output = read_probe(command)
    return output.decode().split()[-1]


async def watch_device(name, events):
    for _ in range(3):
        await events.put({"device": name, "state": await probe_device(name)})
        await asyncio.sleep(0.08)


async def send_heartbeats(events):
    for beat in range(45):
        await events.put({"heartbeat": beat})
        await asyncio.sleep(0.02)


async def write_journal(events):
    journal = []
    while (event := await events.get()) is not None:
        log.debug("event %s", event)
        journal.append(json.dumps(event))
    return journal


async def main():
    events = asyncio.Queue()
    writer = asyncio.create_task(write_journal(events))
    watchers = [watch_device(name, events) for name in ("printer", "scanner", "scale")]
    await asyncio.gather(send_heartbeats(events), *watchers)
    await events.put(None)
    print(f"{len(await writer)} events")


if __name__ == "__main__":
    asyncio.run(main())
