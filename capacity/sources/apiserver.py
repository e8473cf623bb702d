"""A live API server. Every request here is a GET."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus
from typing import Any

import msgspec
import urllib3
from msgspec import Raw, field

from capacity.cluster.notices import Notice
from capacity.cluster.snapshot import Cluster
from capacity.errors import InputError
from capacity.sources.collector import Collector
from capacity.sources.kinds import KIND_NAMED, KINDS, Kind
from capacity.sources.kinds.wire import Wire
from capacity.sources.network import cause_of

PAGE_SIZE = 2000
CONNECT_SECONDS = 10
READ_SECONDS = 65  # The server gives up on a request after 60.
ADD_ON_SECONDS = 10
LIST_ATTEMPTS = 3

_RETRY = urllib3.Retry(
    total=4,
    connect=1,
    read=1,
    other=0,
    redirect=False,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.25,
    raise_on_status=False,
)


class _Paging(Wire, frozen=True):
    token: str = field(name="continue", default="")


class _Page(Wire, frozen=True):
    metadata: _Paging
    items: list[Raw] | None


class _RefusedError(InputError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def read_api_server(configuration: Any, taken_at: datetime, page_size: int = PAGE_SIZE) -> Cluster:
    """List every kind that headroom reads. `configuration` comes from `credentials`."""
    collector = Collector()
    unread: list[Kind] = []
    with _Client(configuration, page_size) as client:
        for kind in KINDS:
            if kind.stands_in_for and collector.has(kind.stands_in_for):
                continue
            try:
                _list(client, kind, collector)
            except InputError as error:
                status = error.status if isinstance(error, _RefusedError) else None
                if kind.essential or not (kind.add_on or status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)):
                    raise InputError(f"{configuration.host}: {error}") from None
                collector.forget(kind)
                if status != HTTPStatus.NOT_FOUND:
                    unread.append(kind)
    if KIND_NAMED["ResourceClaim"] in unread:  # Every device would look free.
        collector.forget(KIND_NAMED["ResourceSlice"])
    notices = [Notice("forbidden", kind.resource) for kind in unread if not kind.add_on]
    return collector.cluster(taken_at, forbidden=[kind.name for kind in unread], notices=notices)


def _list(client: "_Client", kind: Kind, collector: Collector) -> None:
    for attempts_left in reversed(range(LIST_ATTEMPTS)):
        try:
            for items in client.pages(kind):
                collector.add(kind, items)
        except _RefusedError as error:
            if error.status == HTTPStatus.NOT_FOUND and kind.older_versions:
                older, *oldest = kind.older_versions
                _list(client, replace(kind, api_version=f"{kind.group}/{older}", older_versions=(*oldest,)), collector)
                return
            if error.status != HTTPStatus.GONE or not attempts_left:
                raise
            collector.forget(kind)  # The page token expired, and only a fresh list is consistent.
        else:
            return


class _Client:
    """The `kubernetes` package carries credentials and transport; its models are too slow for large clusters."""

    def __init__(self, configuration: Any, page_size: int) -> None:
        from kubernetes.client import ApiClient

        configuration.retries = _RETRY
        self._api = ApiClient(configuration)
        self._api.user_agent = "headroom"
        self._page_size = page_size
        self._downloader = ThreadPoolExecutor(1)

    def __enter__(self) -> "_Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._downloader.shutdown(wait=False, cancel_futures=True)
        self._api.close()

    def pages(self, kind: Kind) -> Iterator[list[Raw]]:
        """Each page's items. The next page downloads while the caller decodes this one."""
        page = self._page(kind, "")
        while page.metadata.token:
            coming = self._downloader.submit(self._page, kind, page.metadata.token)
            yield page.items or []
            page = coming.result()
        yield page.items or []

    def _page(self, kind: Kind, token: str) -> _Page:
        from kubernetes.client import ApiException

        query = [("limit", self._page_size), *([("continue", token)] if token else [])]
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"}
        timeouts = CONNECT_SECONDS, ADD_ON_SECONDS if kind.add_on else READ_SECONDS
        try:
            request = self._api.param_serialize(
                "GET", kind.path, query_params=query, header_params=headers, auth_settings=["BearerToken"]
            )
            reply = self._api.call_api(*request, _request_timeout=timeouts)
            body = reply.read()
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            raise InputError(f"cannot list {kind.resource}: {cause_of(error)}") from None
        if reply.status != HTTPStatus.OK:
            raise _RefusedError(f"cannot list {kind.resource}: {_refusal(kind, reply.status, body)}", reply.status)
        try:
            return msgspec.json.decode(body, type=_Page)
        except msgspec.DecodeError:
            raise InputError(f"cannot list {kind.resource}: the reply is not a Kubernetes list") from None


def _refusal(kind: Kind, status: int, body: bytes) -> str:
    if status == HTTPStatus.UNAUTHORIZED:
        return "401, the server rejected the credentials; they may have expired"
    if status == HTTPStatus.FORBIDDEN:
        return f"403, forbidden; grant `list` on {kind.resource} with a ClusterRole"
    try:
        return f"{status}, {msgspec.json.decode(body)['message'][:300]}"
    except (msgspec.DecodeError, LookupError, TypeError):
        return f"HTTP status {status}"
