"""HTTP calls through each library, to a server of its own. Each path is its line's comment."""

import asyncio
import http.client
import http.server
import socket
import threading
import time
import urllib.request
from contextlib import suppress

import aiohttp
import httpx
import requests
from marks import SECRET


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.02)
        self.send_response(302 if "/moved" in self.path else 203)
        self.send_header("Location", f"/arrived?token={SECRET}")
        self.send_header("Set-Cookie", SECRET)
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
refusing = socket.socket()
refusing.bind(("127.0.0.1", 0))
PORT, CLOSED_PORT = server.server_port, refusing.getsockname()[1]
print(PORT, CLOSED_PORT)


def url(path, port=PORT, scheme="http", login=f"{SECRET}:{SECRET}@"):
    return f"{scheme}://{login}127.0.0.1:{port}/{path}?token={SECRET}#{SECRET}"


connection = http.client.HTTPConnection("127.0.0.1", PORT)
connection.request("GET", f"/plain?token={SECRET}", headers={"Token": SECRET})  # plain
connection.getresponse().read()
connection.putrequest("GET", "/abandoned")  # abandoned
connection.close()
with suppress(OSError):
    http.client.HTTPSConnection("127.0.0.1", CLOSED_PORT).request("GET", "/refused")  # refused
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
opener.open(url("urllib", login="")).read()  # urllib
connection.request("GET", url("proxied", port=1))  # proxied
connection.getresponse().read()

session = requests.Session()
session.trust_env = False
session.post(url("requests"))  # requests
session.get(url("moved"))  # moved
with suppress(requests.ConnectionError):
    session.get(url("insecure", CLOSED_PORT, "https"))  # insecure
httpx.get(url("httpx"), trust_env=False, verify=False)  # httpx


async def main():
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        await client.get(url("async-httpx"))  # async-httpx
        await asyncio.gather(client.get(url("gathered")))  # gathered
    async with aiohttp.ClientSession() as client:
        async with client.get(url("aiohttp")):  # aiohttp
            pass
        with suppress(aiohttp.ClientError):
            await client.get(url("unanswered", CLOSED_PORT))  # unanswered
    await asyncio.to_thread(session.get, url("threaded"))  # threaded


asyncio.run(main())
