"""A hotel's back office; planted: three threads wait in a ring, while a fourth keeps running."""

import os
import signal
import sys
import threading
import time

HEALTHY = "--healthy" in sys.argv


class Table:
    def __init__(self):
        self.lock = threading.RLock()
        self.rows = []

    def __enter__(self):
        self.lock.acquire()
        return self.rows

    def __exit__(self, *_):
        self.lock.release()

    def insert(self, row):
        with self as rows:
            rows.append(row)


rooms, guests, bills = Table(), Table(), Table()


def assign_room(number):
    with rooms as rows:
        rows.append(number)
        time.sleep(0.06)
        guests.insert(number)


def check_out_guest(number):
    with guests as rows:
        rows.append(-number)
        time.sleep(0.06)
        bills.insert(number)


def settle_bill(number):
    with bills as rows:
        rows.append(-number)
        time.sleep(0.06)
        if not HEALTHY:
            rooms.insert(-number)
    if HEALTHY:
        rooms.insert(-number)


def run_shift(duty):
    for number in (101, 102, 103):
        time.sleep(0.46)
        duty(number)


def update_lobby_clock(display):
    while True:
        display["time"] = time.strftime("%X")
        time.sleep(0.05)


def main():
    watchdog = threading.Timer(2.5, lambda: os.kill(os.getpid(), signal.SIGKILL))
    watchdog.daemon = True
    watchdog.start()
    threading.Thread(target=update_lobby_clock, args=({},), daemon=True).start()
    duties = [assign_room, check_out_guest, settle_bill]
    clerks = [threading.Thread(target=run_shift, args=(duty,)) for duty in duties]
    for clerk in clerks:
        clerk.start()
    for clerk in clerks:
        clerk.join()
    print("rows:", len(rooms.rows) + len(guests.rows) + len(bills.rows))


if __name__ == "__main__":
    main()
