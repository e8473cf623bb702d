"""A front for the real API server, to inject the faults that it cannot be made to show."""

import gzip
import re
import socket
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


class Relay(ThreadingHTTPServer):
    """`faults` lists, by path, what its first requests get; None passes one on.

    Later pages are `PATH?continue`, and a look at one object is `PATH?first`. Watches are `PATH?watch`, and their
    faults get the real reply while it streams.
    """

    request_queue_size = 128

    def __init__(self, plane, faults=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.kubeconfig = plane.kubeconfig_for(plane.tokens["admin"], self.url)
        self.faults = {path: iter(each) for path, each in (faults or {}).items()}
        self.tokens = {}  # Those that reach the real server as another.
        self.times, self.encodings = defaultdict(list), set()
        self.watches = defaultdict(list)  # The URLs asked for.
        self.watchers = {}  # The connection of the last.
        self.real = urllib3.connection_from_url(plane.url, ca_certs=str(plane.folder / "apiserver.crt"), maxsize=64)
        self.over = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.over.set()
        self.shutdown()
        self.server_close()
        self.real.close()

    def cut_watch(self, key):
        with suppress(OSError):  # It has just ended.
            self.watchers[key].shutdown(socket.SHUT_RDWR)

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay, (path, _, query) = self.server, self.path.partition("?")
        key = f"{path}?continue" if "continue=" in query else path
        key = f"{path}?first" if query.partition("&")[0] == "limit=1" else key
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        headers = {"Authorization": f"Bearer {relay.tokens.get(token, token)}"}
        if "watch=" in query:
            self._watch(f"{path}?watch", headers)
            return
        real = relay.real.request("GET", self.path, headers=headers)
        relay.times[key].append(time.monotonic())
        relay.encodings.add(self.headers["Accept-Encoding"])
        fault = next(relay.faults.get(key, iter(())), None)
        (fault or answer(real.status, gzip.compress(real.data), {"Content-Encoding": "gzip"}))(self, real)

    def _watch(self, key, headers):
        relay, self.onward = self.server, headers
        relay.times[key].append(time.monotonic())
        relay.watches[key].append(self.path)
        relay.watchers[key] = self.connection
        with relay.real.request("GET", self.path, headers=headers, preload_content=False) as real:
            (next(relay.faults.get(key, iter(())), None) or stream)(self, real)

    def log_message(self, *_):
        pass


def answer(status, body=b"{}", headers=None):
    def send(reply, _):
        reply.send_response(status)
        for name, value in (headers or {}).items():
            reply.send_header(name, value)
        reply.end_headers()
        reply.wfile.write(body)

    return send


def stream(reply, real):
    answer(real.status, b"")(reply, real)
    for chunk in real.stream():
        reply.wfile.write(chunk)


def fall_silent(reply, real):
    answer(200, b"")(reply, real)
    reply.server.over.wait()


def from_long_ago(reply, _):
    """The real server's answer to a version that it no longer has."""
    path = re.sub(r"resourceVersion=\d+", "resourceVersion=1", reply.path)
    with reply.server.real.request("GET", path, headers=reply.onward, preload_content=False) as real:
        assert real.status == 200
        stream(reply, real)


def cut(reply, real):
    answer(200, real.data[:999], {"Content-Length": len(real.data)})(reply, real)


def cut_without_a_length(reply, real):
    answer(200, real.data[:999])(reply, real)


def hang_up(reply, real):
    """Without a word."""


def hang(reply, real):
    reply.server.over.wait()


def trickle(reply, real):
    cut(reply, real)
    while not reply.server.over.wait(0.05):
        reply.wfile.write(b" ")
