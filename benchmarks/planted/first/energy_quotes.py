"""A Flask quote service; planted: the YAML tariff file is parsed again for every request."""

import logging
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import requests
import yaml
from flask import Flask, request
from werkzeug.serving import make_server

HEALTHY = "--healthy" in sys.argv
app = Flask(__name__)


def write_tariffs(path):
    regions = {
        f"r{n}": {"standing": 20 + n % 9, "day": 0.3 + n / 1000, "night": 0.12} for n in range(50)
    }
    path.write_text(yaml.safe_dump(regions))


def load_tariffs():
    return yaml.safe_load(app.config["TARIFF_FILE"].read_text())


@app.get("/quote/<region>")
def quote(region):
    tariffs = app.config["TARIFFS"] if HEALTHY else load_tariffs()
    rates = tariffs[region]
    usage = request.args.get("kwh", type=int)
    monthly = rates["standing"] + usage * (0.7 * rates["day"] + 0.3 * rates["night"])
    return {"region": region, "monthly": round(monthly, 2)}


@contextmanager
def serving(app):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def main():
    with tempfile.TemporaryDirectory() as folder:
        app.config["TARIFF_FILE"] = Path(folder, "tariffs.yaml")
        write_tariffs(app.config["TARIFF_FILE"])
        if HEALTHY:
            app.config["TARIFFS"] = load_tariffs()
        with serving(app) as url, requests.Session() as client:
            client.trust_env = False
            total = 0
            for n in range(120):
                response = client.get(f"{url}/quote/r{n % 50}", params={"kwh": 150 + n}, timeout=10)
                total += response.json()["monthly"]
    print(f"quoted {total:.2f}")


if __name__ == "__main__":
    main()
