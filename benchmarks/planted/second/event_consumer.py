"""Queue consumer with a rotating log; planted: rollover compresses the old log inline with xz."""

import json
import logging
import logging.handlers
import lzma
import os
import queue
import random
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

HEALTHY = "--healthy" in sys.argv
log = logging.getLogger("events")
totals = Counter()


class Event(BaseModel):
    account: int
    amount: int
    trace: str


def archive_log(source, destination):
    if HEALTHY:
        os.rename(source, destination)
    else:
        Path(f"{destination}.xz").write_bytes(lzma.compress(Path(source).read_bytes()))
        os.remove(source)


def handle_batch(messages):
    for message in messages:
        event = Event.model_validate_json(message)
        totals[event.account] += event.amount
        log.info("applied %s", message)


def consume(batches):
    while (batch := batches.get()) is not None:
        handle_batch(batch)


def make_message(rng):
    trace = rng.randbytes(64).hex()
    return json.dumps({"account": rng.randrange(50), "amount": rng.randrange(900), "trace": trace})


def main():
    rng = random.Random(8)
    batches = queue.Queue()
    for _ in range(240):
        batches.put([make_message(rng) for _ in range(50)])
    batches.put(None)
    with tempfile.TemporaryDirectory() as folder:
        handler = logging.handlers.RotatingFileHandler(
            f"{folder}/events.log", maxBytes=1_800_000, backupCount=3
        )
        handler.rotator = archive_log
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        worker = threading.Thread(target=consume, args=(batches,))
        worker.start()
        worker.join()
        handler.close()
    print("total:", totals.total())


if __name__ == "__main__":
    main()
