"""Electricity billing with pandas; planted: each reading searches the whole tariff list."""

import io
import sys

import numpy as np
import pandas as pd

HEALTHY = "--healthy" in sys.argv
PERIODS = 1440


def load_readings():
    rng = np.random.default_rng(3)
    size = 90_000
    frame = pd.DataFrame(
        {
            "meter": rng.integers(0, 300, size),
            "minute": rng.integers(0, PERIODS * 30, size),
            "kwh": rng.random(size).round(3),
        }
    )
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)))


class Tariff:
    def __init__(self):
        self.periods = [(n * 30, n * 30 + 30, 0.1 + n % 48 / 200) for n in range(PERIODS)]

    def rate_at(self, minute):
        for start, end, rate in self.periods:
            if start <= minute < end:
                return rate
        raise LookupError(minute)

    def rates_for(self, minutes):
        starts, _, rates = np.array(self.periods).T
        return rates[np.searchsorted(starts, minutes, side="right") - 1]


def build_invoices(readings, tariff):
    minutes = readings["minute"]
    rates = tariff.rates_for(minutes) if HEALTHY else minutes.map(tariff.rate_at)
    return readings.assign(cost=readings["kwh"] * rates).groupby("meter")["cost"].sum()


def main():
    invoices = build_invoices(load_readings(), Tariff())
    print(len(invoices), round(invoices.sum(), 2))


if __name__ == "__main__":
    main()
