"""Wallet payments; planted: a payment and a refund take two locks in opposite orders."""

import os
import signal
import sys
import threading
import time

HEALTHY = "--healthy" in sys.argv


class Wallet:
    def __init__(self, balance):
        self.lock = threading.Lock()
        self.balance = balance


def check_limits():
    time.sleep(0.003)


def pay_merchant(customer, merchant, amount):
    with customer.lock:
        check_limits()
        with merchant.lock:
            customer.balance -= amount
            merchant.balance += amount


def refund_customer(customer, merchant, amount):
    first, second = (customer, merchant) if HEALTHY else (merchant, customer)
    with first.lock:
        check_limits()
        with second.lock:
            merchant.balance -= amount
            customer.balance += amount


def work(operation, wallets, pause, end):
    time.sleep(pause)
    while time.monotonic() < end:
        operation(*wallets, 5)
        time.sleep(pause)


def main():
    watchdog = threading.Timer(2.5, lambda: os.kill(os.getpid(), signal.SIGKILL))
    watchdog.daemon = True
    watchdog.start()
    wallets, end = (Wallet(1000), Wallet(1000)), time.monotonic() + 1.6
    threads = [
        threading.Thread(target=work, args=(pay_merchant, wallets, 0.007, end), name="payments"),
        threading.Thread(target=work, args=(refund_customer, wallets, 0.023, end), name="refunds"),
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print("total:", sum(wallet.balance for wallet in wallets))


if __name__ == "__main__":
    main()
