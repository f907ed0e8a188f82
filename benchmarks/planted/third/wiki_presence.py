"""A wiki's asyncio server; planted: difflib in executor threads takes the GIL from the loop."""

import asyncio
import difflib
import multiprocessing
import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

HEALTHY = "--healthy" in sys.argv


def compare_revisions(page):
    rng = random.Random(page)
    old = [f"word{rng.randrange(150)}" for _ in range(3000)]
    new = [word if rng.random() > 0.1 else "edited" for word in old]
    return difflib.SequenceMatcher(None, old, new, autojunk=False).ratio()


async def review_edits(pool, end):
    page = 0
    while time.perf_counter() < end:
        page += 1
        await asyncio.get_running_loop().run_in_executor(pool, compare_revisions, page)


async def broadcast_cursors(end):
    delays, cursors = [], dict.fromkeys(range(20), 0)
    while (now := time.perf_counter()) < end:
        await asyncio.sleep(0.005)
        delays.append(time.perf_counter() - now - 0.005)
        cursors[len(delays) % 20] += 1
    return delays


async def serve(pool):
    end = time.perf_counter() + 1.8
    delays, *_ = await asyncio.gather(
        broadcast_cursors(end), review_edits(pool, end), review_edits(pool, end)
    )
    print(f"{len(delays)} broadcasts, {statistics.mean(delays) * 1000:.2f} ms late on average")


def main():
    if HEALTHY:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    else:
        pool = ThreadPoolExecutor(2, thread_name_prefix="diff")
    with pool:
        asyncio.run(serve(pool))


if __name__ == "__main__":
    main()
