"""A Flask leaderboard; planted: a thread's sorted() holds the GIL while requests are served."""

import http.client
import logging
import statistics
import sys
import threading
import time

import numpy as np
from flask import Flask
from werkzeug.serving import make_server

HEALTHY = "--healthy" in sys.argv
app = Flask(__name__)
SCORES = np.random.default_rng(4).random(400_000)
board = {"top": []}


@app.get("/top")
def show_top():
    return board


def rebuild_ranking(stop):
    scores = SCORES.tolist()
    while not stop.wait(0.05):
        ranked = np.sort(SCORES) if HEALTHY else sorted(scores)
        board["top"] = [float(score) for score in ranked[-10:]]


def serve_requests(server):
    server.serve_forever(0.05)


def poll_board(port, seconds):
    latencies = []
    end = time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/top")
        connection.getresponse().read()
        connection.close()
        time.sleep(0.01)
        latencies.append(time.perf_counter() - started - 0.01)
    return latencies


def main():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app)
    stop = threading.Event()
    threading.Thread(target=serve_requests, args=(server,), name="http", daemon=True).start()
    ranking = threading.Thread(target=rebuild_ranking, args=(stop,), name="ranking")
    ranking.start()
    latencies = poll_board(server.server_port, 1.5)
    stop.set()
    ranking.join()
    server.shutdown()
    print(f"{len(latencies)} requests, {statistics.mean(latencies) * 1000:.1f} ms on average")


if __name__ == "__main__":
    main()
