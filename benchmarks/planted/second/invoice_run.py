"""Threaded invoice run; planted: workers each want a second pooled connection and deadlock."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import QueuePool, create_engine, text

HEALTHY = "--healthy" in sys.argv
engine = create_engine(
    "sqlite:///file:billing?mode=memory&cache=shared&uri=true",
    connect_args={"check_same_thread": False},
    poolclass=QueuePool,
    pool_size=3,
    max_overflow=0,
    pool_timeout=60,
)


def start_watchdog():
    script = f"import os, time; time.sleep(3); os.kill({os.getpid()}, {int(signal.SIGKILL)})"
    return subprocess.Popen([sys.executable, "-c", script])


def authorise_payment(cents):
    time.sleep(0.03)  # Stands in for the payment provider's round trip.
    return cents


def lookup_tax_rate(region, connection=None):
    query = text("SELECT percent FROM tax_rates WHERE region = :region")
    if connection is not None:
        return connection.scalar(query, {"region": region})
    with engine.connect() as fresh:
        return fresh.scalar(query, {"region": region})


def bill_region(region):
    with engine.connect() as connection:
        query = text("SELECT sum(cents) FROM charges WHERE region = :region")
        net = authorise_payment(connection.scalar(query, {"region": region}))
        percent = lookup_tax_rate(region, connection if HEALTHY else None)
    return net * (100 + percent) // 100


def create_tables():
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE charges (region INTEGER, cents INTEGER)"))
        connection.execute(
            text("INSERT INTO charges VALUES (:region, :cents)"),
            [{"region": n % 9, "cents": n} for n in range(6000)],
        )
        connection.execute(
            text("CREATE TABLE tax_rates AS SELECT DISTINCT region, 20 AS percent FROM charges")
        )


def main():
    watchdog = start_watchdog()
    try:
        create_tables()
        with ThreadPoolExecutor(3) as pool:
            print("billed:", sum(pool.map(bill_region, range(9))))
    finally:
        watchdog.kill()
        watchdog.wait()


if __name__ == "__main__":
    main()
