"""Watching one kind, in a thread of its own."""

import threading
import time
from collections import deque
from http import HTTPStatus

import msgspec
import urllib3

from capacity.errors import InputError
from capacity.kube.meta import Wire
from capacity.sources.apiserver.client import ApiConnectionError, ApiStatusError, Client, pause_after, shut_down
from capacity.sources.apiserver.listing import Listed, newest_version

# The server is asked to end each watch after so long. Only that tells a quiet kind from a dead connection.
ESSENTIAL_SECONDS = 10
OTHER_SECONDS = 45
TRIAL_SECONDS = 1
GRACE_SECONDS = 5.0

_EARLY = 0.9  # A watch that lasts less than this share of its timeout has ended early.
_FINAL = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class _Event(Wire, frozen=True):
    type: str
    object: msgspec.Raw


class _Versioned(Wire, frozen=True):
    resource_version: str


class _Object(Wire, frozen=True):
    metadata: _Versioned


class _Status(Wire, frozen=True):
    code: int = HTTPStatus.INTERNAL_SERVER_ERROR
    message: str = ""


class Watch:
    """Gathers `events` for another thread to take, and goes on from the last one after a fault.

    The first request, and the first after a fault, is a short trial: headers alone do not show that events get through.
    """

    def __init__(self, client: Client, listed: Listed) -> None:
        self.served, self.began = listed.served, time.monotonic()
        self.events: deque[tuple[msgspec.Raw, bool]] = deque()  # Each object, and whether it was deleted.
        self.tried = threading.Event()  # Set once the first trial has an outcome.
        self.fault: tuple[InputError, float] | None = None  # With the time since which there has been one.
        self.final_status: int | None = None  # With which it ended for good.
        self._client, self._version = client, listed.resource_version
        self._stopped = threading.Event()
        self._response: urllib3.HTTPResponse | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._response:
            shut_down(self._response)

    def _run(self) -> None:
        failures = 0
        while not (self._stopped.is_set() or self.final_status):
            try:
                if self.fault:
                    self._check_version()
                usual = ESSENTIAL_SECONDS if self.served.essential else OTHER_SECONDS
                self._watch(usual if self.tried.is_set() and not self.fault else TRIAL_SECONDS)
                self.fault, failures = None, 0
                self.tried.set()
            except Exception as error:  # A thread that died would look like a quiet kind.
                failures += 1
                self._stopped.wait(max(pause_after(failures), self._note(error)))

    def _note(self, error: Exception) -> float:
        """Returns the pause that the server asked for."""
        shown = error if isinstance(error, InputError) else InputError(f"internal error ({type(error).__name__})")
        self.fault = shown, self.fault[1] if self.fault else time.monotonic()
        if isinstance(error, ApiStatusError) and error.status in _FINAL:
            self.final_status = error.status
        self.tried.set()
        return min(error.pause, OTHER_SECONDS) if isinstance(error, ApiStatusError) else 0

    def _check_version(self) -> None:
        """A server that was restored from a backup accepts a version from its future, and then says nothing."""
        newest = newest_version(self._client, self.served)
        if newest.isdecimal() and self._version.isdecimal() and int(newest) < int(self._version):
            raise ApiStatusError("the server has gone back to an earlier state", HTTPStatus.GONE)

    def _watch(self, seconds: int) -> None:
        if not self._version:
            raise InputError("the list has no resourceVersion")
        query = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
            "fieldSelector": self.served.selector,
        }
        started = time.monotonic()
        for line in self._client.lines(self.served.path, query, seconds + GRACE_SECONDS, self._opened):
            self._take(line)
        # A proxy may well cut the long watches short, but one that cuts the short ones may be holding events back.
        is_early = time.monotonic() - started < _EARLY * min(seconds, ESSENTIAL_SECONDS)
        if is_early and self._version == query["resourceVersion"]:
            raise ApiConnectionError("the server ended the watch early, with no event")

    def _opened(self, response: urllib3.HTTPResponse) -> None:
        self._response = response
        if self._stopped.is_set():
            shut_down(response)

    def _take(self, line: bytes) -> None:
        try:
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=_Status)
                raise ApiStatusError(f"{status.code}, {status.message[:300]}", status.code)
            self._version = msgspec.json.decode(event.object, type=_Object).metadata.resource_version
        except msgspec.DecodeError as error:
            cause = "the connection was cut" if "truncated" in str(error) else "the reply is not a Kubernetes watch"
            raise InputError(cause) from None
        if event.type != "BOOKMARK":
            self.events.append((event.object, event.type == "DELETED"))
