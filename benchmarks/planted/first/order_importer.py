"""An asyncio order importer; planted: a rejected row skips task_done(), so join() never ends."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

from pydantic import BaseModel, PositiveInt, ValidationError

HEALTHY = "--healthy" in sys.argv
log = logging.getLogger("importer")


class Order(BaseModel):
    number: int
    quantity: PositiveInt


async def store_order(order, stored):
    await asyncio.sleep(0.01)
    stored[order.number] = order


async def consume_rows(queue, stored):
    while True:
        row = await queue.get()
        try:
            order = Order.model_validate(row)
        except ValidationError:
            log.info("rejected order %s", row["number"])
            if HEALTHY:
                queue.task_done()
            continue
        await store_order(order, stored)
        queue.task_done()


async def import_orders(rows):
    queue, stored = asyncio.Queue(maxsize=20), {}
    workers = [asyncio.create_task(consume_rows(queue, stored)) for _ in range(3)]
    for row in rows:
        await queue.put(row)
    await queue.join()
    for worker in workers:
        worker.cancel()
    await asyncio.gather(*workers, return_exceptions=True)
    return stored


@contextmanager
def deadline(seconds, signal_name):
    script = f"sleep {seconds}; kill -s {signal_name} {os.getpid()}"
    watchdog = subprocess.Popen(["sh", "-c", script], start_new_session=True)
    try:
        yield
    finally:
        os.killpg(watchdog.pid, signal.SIGKILL)
        watchdog.wait()


def main():
    rows = [{"number": n, "quantity": 0 if n == 141 else 1 + n % 5} for n in range(270)]
    with deadline(3, "TERM"):
        stored = asyncio.run(import_orders(rows))
    print(f"{len(stored)} orders stored")


if __name__ == "__main__":
    main()
