"""Delivery times in a process pool; planted: the route search scans all stops for the nearest."""

import heapq
import math
import multiprocessing
import sys

import numpy as np

HEALTHY = "--healthy" in sys.argv
SIDE = 40


def build_streets():
    minutes = np.random.default_rng(2).integers(1, 9, (SIDE * SIDE, 2)).tolist()
    streets = [[] for _ in minutes]
    for stop, (east, south) in enumerate(minutes):
        if (stop + 1) % SIDE:
            streets[stop].append((stop + 1, east))
            streets[stop + 1].append((stop, east))
        if stop + SIDE < len(streets):
            streets[stop].append((stop + SIDE, south))
            streets[stop + SIDE].append((stop, south))
    return streets


def nearest_open_stop(times, closed):
    best, best_time = None, math.inf
    for stop, minutes in enumerate(times):
        if stop not in closed and minutes < best_time:
            best, best_time = stop, minutes
    return best


def travel_times(streets, depot):
    times = [math.inf] * len(streets)
    times[depot] = 0
    closed, frontier = set(), [(0, depot)]
    while len(closed) < len(streets):
        stop = heapq.heappop(frontier)[1] if HEALTHY else nearest_open_stop(times, closed)
        closed.add(stop)
        for neighbour, minutes in streets[stop]:
            if times[stop] + minutes < times[neighbour]:
                times[neighbour] = times[stop] + minutes
                if HEALTHY:
                    heapq.heappush(frontier, (times[neighbour], neighbour))
    return times


def main():
    streets = build_streets()
    depots = range(0, len(streets), 165)
    pool = multiprocessing.Pool(2)
    table = np.array(pool.starmap(travel_times, [(streets, depot) for depot in depots]))
    pool.close()
    pool.join()
    print("stops per depot:", np.bincount(table.argmin(axis=0)).tolist())


if __name__ == "__main__":
    main()
