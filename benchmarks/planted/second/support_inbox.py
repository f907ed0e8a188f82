"""Flask support inbox; planted: the audit log's card masking checksums every text position."""

import json
import logging
import random
import re
import sys
import tempfile
import threading

import requests
from flask import Flask, request
from werkzeug.serving import make_server

HEALTHY = "--healthy" in sys.argv
CARD = re.compile(r"\d{16}")
app = Flask(__name__)
audit = logging.getLogger("audit")
tickets = []


def mask_card_numbers(text):
    masked = list(text)
    starts = [m.start() for m in CARD.finditer(text)] if HEALTHY else range(len(text) - 15)
    for start in starts:
        total = digits = 0
        for offset in range(16):
            char = text[start + offset]
            if "0" <= char <= "9":
                value = (ord(char) - 48) * (2 - offset % 2)
                total += value - 9 if value > 9 else value
                digits += 1
        if digits == 16 and total % 10 == 0:
            masked[start : start + 12] = "*" * 12
    return "".join(masked)


@app.after_request
def write_audit_record(response):
    audit.info("%s %s", request.path, mask_card_numbers(request.get_data(as_text=True)))
    return response


@app.post("/tickets")
def open_ticket():
    tickets.append(request.get_json())
    return {"id": len(tickets)}, 201


def main():
    rng = random.Random(1)
    words = ["order", "refund", "parcel", "late", "please", "thanks", "invoice", "address"]
    message = " ".join(rng.choices(words, k=2500)) + " card 4111111111111111"
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        audit.addHandler(logging.FileHandler(f"{folder}/audit.log"))
        audit.setLevel(logging.INFO)
        server = make_server("127.0.0.1", 0, app)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        with requests.Session() as client:
            client.trust_env = False
            for number in range(60):
                client.post(
                    f"http://127.0.0.1:{server.server_port}/tickets",
                    json={"subject": f"Order {number}", "message": message},
                ).raise_for_status()
        server.shutdown()
    print(json.dumps({"tickets": len(tickets)}))


if __name__ == "__main__":
    main()
