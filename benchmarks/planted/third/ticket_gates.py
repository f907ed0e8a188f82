"""Station gates; planted: a logging handler ships batches slowly under the handler's lock."""

import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

HEALTHY = "--healthy" in sys.argv
log = logging.getLogger("gates")


class AuditHandler(logging.Handler):
    def __init__(self, uploader):
        super().__init__()
        self.uploader = uploader
        self.pending = []

    def ship_batch(self, lines):
        time.sleep(0.08)  # The round trip to the audit service.
        return len(lines)

    def emit(self, record):
        self.pending.append(self.format(record))
        if len(self.pending) >= 40:
            lines, self.pending = self.pending, []
            if HEALTHY:
                self.uploader.submit(self.ship_batch, lines)
            else:
                self.ship_batch(lines)


def admit_passenger(gate, ticket):
    valid = ticket % 17 != 0
    log.info("gate %d: ticket %d valid=%s", gate, ticket, valid)
    return valid


def run_gate(gate, end, admitted):
    ticket = 0
    while time.monotonic() < end:
        time.sleep(0.008)
        ticket += 1
        admitted[gate] += admit_passenger(gate, ticket)


def main():
    admitted, end = [0] * 4, time.monotonic() + 1.9
    with ThreadPoolExecutor(2) as uploader:
        log.addHandler(AuditHandler(uploader))
        log.setLevel(logging.INFO)
        gates = [threading.Thread(target=run_gate, args=(n, end, admitted)) for n in range(4)]
        for gate in gates:
            gate.start()
        for gate in gates:
            gate.join()
    print("admitted:", sum(admitted))


if __name__ == "__main__":
    main()
