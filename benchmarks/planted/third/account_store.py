"""An account store; planted: a password is hashed between acquire and release of an RLock."""

import hashlib
import sys
import threading
import time

HEALTHY = "--healthy" in sys.argv


def derive_key(password, user):
    return hashlib.pbkdf2_hmac("sha256", password, f"salt-{user}".encode(), 300_000)


class Accounts:
    def __init__(self):
        self.guard = threading.RLock()
        self.keys = {}
        self.versions = dict.fromkeys(range(50), 0)

    def end_sessions(self, user):
        with self.guard:
            self.versions[user] += 1

    def change_password(self, user, password):
        key = derive_key(password, user) if HEALTHY else None
        self.guard.acquire()
        try:
            self.keys[user] = key or derive_key(password, user)
            self.end_sessions(user)
        finally:
            self.guard.release()

    def check_session(self, user, version):
        self.guard.acquire()
        try:
            return self.versions[user] == version
        finally:
            self.guard.release()


def serve_pages(accounts, stop, served):
    while not stop.wait(0.003):
        served.append(accounts.check_session(len(served) % 50, 0))


def main():
    accounts, stop, served = Accounts(), threading.Event(), []
    workers = [
        threading.Thread(target=serve_pages, args=(accounts, stop, served), name=f"web-{n}")
        for n in range(2)
    ]
    for worker in workers:
        worker.start()
    user, end = 0, time.monotonic() + 1.9
    while time.monotonic() < end:
        user = (user + 1) % 50
        accounts.change_password(user, b"correct horse")
        time.sleep(0.03)
    stop.set()
    for worker in workers:
        worker.join()
    print("pages:", len(served))


if __name__ == "__main__":
    main()
