"""FastAPI link shortener; planted: common titles probe the disk for a free slug one by one."""

import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import httpx
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

HEALTHY = "--healthy" in sys.argv
app = FastAPI()


class Link(BaseModel):
    title: str
    target: str


class LinkStore:
    def __init__(self, folder, archived):
        self.folder = Path(folder)
        self.archived = {f"{stem}-{n}" for stem, size in archived.items() for n in range(size)}
        self.issued = Counter(archived)

    def is_taken(self, slug):
        return (self.folder / f"{slug}.json").exists() or slug in self.archived

    def allocate_slug(self, stem):
        suffix = self.issued[stem] if HEALTHY else 0
        while self.is_taken(f"{stem}-{suffix}"):
            suffix += 1
        self.issued[stem] = suffix + 1
        return f"{stem}-{suffix}"

    def save(self, link):
        slug = self.allocate_slug(link.title.lower().replace(" ", "-"))
        (self.folder / f"{slug}.json").write_text(link.model_dump_json())
        return slug


@app.post("/links")
def create_link(link: Link):
    return {"slug": app.state.store.save(link)}


def main():
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        time.sleep(0.01)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/links"
    slugs = set()
    with tempfile.TemporaryDirectory() as folder, httpx.Client(trust_env=False) as client:
        app.state.store = LinkStore(folder, {"untitled": 40_000})
        for number in range(160):
            title = "Untitled" if number in (55, 120) else f"Spring offer {number}"
            reply = client.post(url, json={"title": title, "target": f"/offers/{number}"})
            slugs.add(reply.json()["slug"])
    server.should_exit = True
    thread.join()
    print("links:", len(slugs))


if __name__ == "__main__":
    main()
