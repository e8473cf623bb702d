"""A real SMTP server and a real webhook receiver, on loopback."""

import asyncio
import email
import email.policy
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.servers import free_port, program


def parsed(raw):
    message = email.message_from_bytes(raw, policy=email.policy.default)
    assert not any(part.defects for part in message.walk())
    return message


def body(message, kind="plain"):
    """The plain text has its lines joined, so that a test need not know where they wrap."""
    content = message.get_body((kind,)).get_content()
    return " ".join(content.split()) if kind == "plain" else content


def part(message, content_type):
    (found,) = (each for each in message.walk() if each.get_content_type() == content_type)
    return found


class Inbox:
    """`answers` has the reply to an address that is not to be taken. While `stalls`, mail is kept but not confirmed."""

    def __init__(self):
        self.port, self.messages, self.raw, self.answers, self.stalls = free_port(), [], [], {}, False
        self.url, self._controller = f"smtp://127.0.0.1:{self.port}", None

    def start(self, **options):
        self._controller = Controller(self, "127.0.0.1", self.port, server_hostname="mail.test", **options)
        self._controller.start()

    def stop(self):
        self.stalls = False
        if self._controller:
            self._controller.stop()
            self._controller = None

    def take(self):
        taken, self.messages = self.messages, []
        return taken

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self.answers.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = parsed(envelope.content)
        assert envelope.rcpt_tos == [message["To"]]
        self.raw.append(envelope.content)
        self.messages.append(message)
        while self.stalls:
            await asyncio.sleep(0.02)
        return "250 OK"


@contextmanager
def running_inbox():
    inbox = Inbox()
    inbox.start()
    try:
        yield inbox
    finally:
        inbox.stop()


def only_login(user, password):
    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=given == (user.encode(), password.encode()), handled=False)

    return check


def tls_context(folder):
    """And the file of its certificate, for a client to trust."""
    key, certificate = folder / "mail.key", folder / "mail.crt"
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mail"
    make += " -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl", "openssl"), *make.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.posts.append((self.path, self.headers, json.loads(content or "null")))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def running_webhook():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hook) as server:
        server.posts, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/hooks/s3cret"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
