"""Requests to an API server, all of them GETs, and getting over its transient faults."""

import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import count
from typing import Any, TypeVar

import msgspec
import urllib3

from capacity.errors import InputError
from capacity.sources.http_errors import cause_of

T = TypeVar("T")
LogIn = Callable[[], Any]  # Gives a kubernetes.client.Configuration.
Peek = Callable[[bytes], object]

PEEKED_BYTES = 2048
CONNECT_SECONDS = 10
FIRST_PAUSE_SECONDS = 0.25
TRIES = 5
THROTTLED_TRIES = 10
MOST_CONNECTIONS = 100  # Each kind's watch has its own.
MOST_LINE_BYTES = 32 * 2**20

_TRANSIENT = (429, 500, 502, 503, 504)


class ApiConnectionError(InputError):
    pass


class ApiStatusError(InputError):
    def __init__(self, message: str, status: int, retry_after: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.pause = float(retry_after) if retry_after.isdecimal() else 0


class Client:
    """The `kubernetes` package carries credentials and transport; its models are too slow for large clusters."""

    def __init__(self, log_in: LogIn) -> None:
        self._log_in, self._logging_in = log_in, threading.Lock()
        self._api = _connect(log_in())
        self.host: str = self._api.configuration.host

    def close(self) -> None:
        self._api.close()

    def get(
        self, path: str, query: dict[str, Any], expected: type[T], seconds: float, tries: int = TRIES, peek: Peek = len
    ) -> T:
        """Each try has `seconds`, and none starts once half as much again has passed.

        `peek` is shown the start of each reply before the rest has come.
        """
        deadline, may_log_in = time.monotonic() + 1.5 * seconds, True
        for tried in count(1):
            pause, api = pause_after(tried), self._api
            try:
                return _decode(self._fetch(path, query, seconds, peek), expected)
            except ApiStatusError as error:
                if error.status == HTTPStatus.UNAUTHORIZED and may_log_in:  # The token may have been replaced since.
                    self._replace_login(api)
                    may_log_in = False
                    continue
                pause = max(pause, error.pause)
                most = THROTTLED_TRIES if error.status == HTTPStatus.TOO_MANY_REQUESTS else tries
                if error.status not in _TRANSIENT or tried >= most or time.monotonic() + pause > deadline:
                    raise
            except ApiConnectionError:
                if tried >= min(tries, 3) or time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
        raise AssertionError

    def lines(
        self, path: str, query: dict[str, Any], seconds: float, opened: Callable[[urllib3.HTTPResponse], object]
    ) -> Iterator[bytes]:
        """Those of a reply that should end within `seconds`, as they come. It is tried once, but for a new login."""
        with _connection_errors():
            response = _request(api := self._api, path, query, seconds, "identity")
            if response.status == HTTPStatus.UNAUTHORIZED:
                response.close()
                self._replace_login(api)
                response = _request(self._api, path, query, seconds, "identity")
            with response:
                opened(response)
                if response.status != HTTPStatus.OK:
                    raise _status_error(response, response.read(2**16))
                yield from _lines_of(response, time.monotonic() + seconds)

    def log_in_again(self) -> bool:
        """False if the kubeconfig now names another cluster, in which case the old login stays."""
        api = _connect(self._log_in())
        if is_same := bool(api.configuration.host == self.host):
            self._api, api = api, self._api
        api.close()
        return is_same

    def _replace_login(self, rejected: Any) -> None:
        """Once, however many watches were turned away together."""
        with self._logging_in:
            try:
                if self._api is rejected:
                    self.log_in_again()
            except InputError as error:
                raise ApiStatusError(f"401, and logging in again failed: {error}", HTTPStatus.UNAUTHORIZED) from None

    def _fetch(self, path: str, query: dict[str, Any], seconds: float, peek: Peek) -> bytes:
        with _connection_errors():
            response = _request(self._api, path, query, seconds, "gzip")
            with _cut_after(seconds, response):
                peek(start := response.read(PEEKED_BYTES))
                body = start + response.read()
        if response.status != HTTPStatus.OK:
            raise _status_error(response, body)
        return body


def pause_after(tries: int) -> float:
    return FIRST_PAUSE_SECONDS * 2.0 ** min(tries - 1, 4)


def shut_down(response: urllib3.HTTPResponse) -> None:
    """Ends a read that another thread waits on."""
    with suppress(OSError, RuntimeError, ValueError):  # It has just ended.
        response.shutdown()


@contextmanager
def _connection_errors() -> Iterator[None]:
    from kubernetes.client import ApiException

    try:
        yield
    except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
        raise ApiConnectionError(cause_of(error)) from None


def _request(api: Any, path: str, query: dict[str, Any], seconds: float, encoding: str) -> urllib3.HTTPResponse:
    given = [(name, value) for name, value in query.items() if value]
    headers = {"Accept": "application/json", "Accept-Encoding": encoding}
    request = api.param_serialize("GET", path, query_params=given, header_params=headers, auth_settings=["BearerToken"])
    response: urllib3.HTTPResponse = api.call_api(*request, _request_timeout=(CONNECT_SECONDS, seconds)).response
    return response


def _status_error(response: urllib3.HTTPResponse, body: bytes) -> ApiStatusError:
    return ApiStatusError(_refusal(response.status, body), response.status, response.headers.get("Retry-After", ""))


def _lines_of(response: urllib3.HTTPResponse, deadline: float) -> Iterator[bytes]:
    rest = b""
    while chunk := response.read1(2**16):
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(bytes.strip, lines)
        if len(rest) > MOST_LINE_BYTES:
            raise InputError("the reply is not a Kubernetes watch")
        if not any(map(bytes.strip, lines)) and time.monotonic() > deadline:
            raise TimeoutError
    if rest.strip():
        yield rest


def _connect(configuration: Any) -> Any:
    from kubernetes.client import ApiClient

    configuration.retries, configuration.connection_pool_maxsize = False, MOST_CONNECTIONS
    api = ApiClient(configuration)
    api.user_agent = "headroom"
    if not configuration.verify_ssl:  # The kubeconfig asks for it.
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    elif configuration.host.startswith("https:"):
        # Verified as kubectl does. Python 3.13's strict mode rejects older EKS and GKE clusters' certificates.
        context = urllib3.util.create_urllib3_context()
        context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        if not configuration.ssl_ca_cert:
            context.load_default_certs()
        api.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context
    return api


@contextmanager
def _cut_after(seconds: float, response: urllib3.HTTPResponse) -> Iterator[None]:
    """A socket's timeout starts anew with each byte, so a reply that trickles would never meet it."""
    is_late = threading.Event()

    def cut() -> None:
        is_late.set()
        shut_down(response)

    timer = threading.Timer(seconds, cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if is_late.is_set():
            raise TimeoutError from None


def _decode(body: bytes, expected: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=expected)
    except msgspec.DecodeError as error:
        if "truncated" in str(error):
            raise ApiConnectionError("the connection was cut") from None
        raise InputError("the reply is not a Kubernetes list") from None


def _refusal(status: int, body: bytes) -> str:
    if status == HTTPStatus.UNAUTHORIZED:
        return "401, the server rejected the credentials; they may have expired"
    try:
        return f"{status}, {msgspec.json.decode(body)['message'][:300]}"
    except (msgspec.DecodeError, LookupError, TypeError):
        return f"HTTP status {status}"
