"""A front for the real API server, to inject the faults that it cannot be made to show."""

import gzip
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


class Relay(ThreadingHTTPServer):
    """`faults` lists, by path, what its first requests get; None passes one on. Later pages are `PATH?continue`."""

    def __init__(self, plane, faults=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.kubeconfig = plane.kubeconfig_for(plane.tokens["admin"], self.url)
        self.faults = {path: iter(each) for path, each in (faults or {}).items()}
        self.tokens = {}  # Those that reach the real server as another.
        self.times, self.encodings = defaultdict(list), set()
        self.real = urllib3.connection_from_url(plane.url, ca_certs=str(plane.folder / "apiserver.crt"), maxsize=4)
        self.over = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.over.set()
        self.shutdown()
        self.server_close()
        self.real.close()

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay, (path, _, query) = self.server, self.path.partition("?")
        key = f"{path}?continue" if "continue=" in query else path
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        headers = {"Authorization": f"Bearer {relay.tokens.get(token, token)}"}
        real = relay.real.request("GET", self.path, headers=headers)
        relay.times[key].append(time.monotonic())
        relay.encodings.add(self.headers["Accept-Encoding"])
        fault = next(relay.faults.get(key, iter(())), None)
        (fault or answer(real.status, gzip.compress(real.data), {"Content-Encoding": "gzip"}))(self, real)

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
