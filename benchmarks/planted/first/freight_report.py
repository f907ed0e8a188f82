"""A pandas freight report; planted: charges are computed row by row with DataFrame.apply."""

import sys

import numpy as np
import pandas as pd

HEALTHY = "--healthy" in sys.argv
ZONE_RATES = {"local": 0.8, "national": 1.4, "europe": 2.9, "world": 5.5}


def load_parcels(count):
    rng = np.random.default_rng(7)
    return pd.DataFrame(
        {
            "depot": rng.integers(1, 40, count),
            "zone": rng.choice(list(ZONE_RATES), count),
            "weight": rng.uniform(0.1, 30, count),
            "litres": rng.uniform(1, 120, count),
            "express": rng.random(count) < 0.2,
        }
    )


def parcel_charge(row):
    charge = max(row["weight"], row["litres"] / 5) * ZONE_RATES[row["zone"]]
    return charge * 1.5 if row["express"] else charge


def add_charges(parcels):
    if HEALTHY:
        billable = np.maximum(parcels["weight"], parcels["litres"] / 5)
        factor = np.where(parcels["express"], 1.5, 1.0)
        return parcels.assign(charge=billable * parcels["zone"].map(ZONE_RATES) * factor)
    return parcels.assign(charge=parcels.apply(parcel_charge, axis=1))


def summarise(parcels):
    return parcels.groupby(["depot", "zone"])["charge"].agg(["sum", "mean", "count"])


def main():
    report = summarise(add_charges(load_parcels(200_000)))
    print(f"{len(report)} groups, total {report['sum'].sum():.0f}")


if __name__ == "__main__":
    main()
