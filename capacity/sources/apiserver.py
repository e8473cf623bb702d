"""A live API server. Every request here is a GET."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeVar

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

T = TypeVar("T")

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


class _Version(Wire, frozen=True):
    version: str


class _Group(Wire, frozen=True):
    name: str
    versions: list[_Version]


class _Groups(Wire, frozen=True):
    groups: list[_Group]


class _RefusedError(InputError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def read_api_server(configuration: Any, taken_at: datetime, page_size: int = PAGE_SIZE) -> Cluster:
    """List every kind that headroom reads. `configuration` comes from `credentials`."""
    collector = Collector()
    unread: dict[Kind, Notice] = {}
    with _Client(configuration, page_size) as client:
        for kind in KINDS:
            if kind.stands_in_for and collector.has(kind.stands_in_for):
                continue
            if kind.only_beside and not collector.has(kind.only_beside):
                continue
            try:
                _list_any_version(client, kind, collector)
            except InputError as error:
                status = error.status if isinstance(error, _RefusedError) else None
                is_expected = status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
                if kind.essential or not (kind.add_on or kind.lenient or is_expected):
                    raise InputError(f"{configuration.host}: {error}") from None
                collector.forget(kind)
                if status != HTTPStatus.NOT_FOUND:
                    unread[kind] = Notice("forbidden", kind.resource) if is_expected else Notice("unread", str(error))
    if KIND_NAMED["ResourceClaim"] in unread:  # Every device would look free.
        collector.forget(KIND_NAMED["ResourceSlice"])
    notices = [notice for kind, notice in unread.items() if not kind.add_on]
    return collector.cluster(taken_at, forbidden=[kind.name for kind in unread], notices=notices)


def _list_any_version(client: "_Client", kind: Kind, collector: Collector) -> None:
    """A server answers 403 before 404, so only discovery tells a forbidden custom kind from one that is not there."""
    versions = list(kind.versions)
    if kind.is_custom:
        served = client.served_versions.get(kind.group, [])
        versions = [each for each in versions if each in served] + [each for each in served if each not in versions]
    for version in versions:
        try:
            _list(client, replace(kind, api_version=f"{kind.group}/{version}".lstrip("/")), kind, collector)
        except _RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND or version == versions[-1]:
                raise
        else:
            return


def _list(client: "_Client", asked: Kind, kind: Kind, collector: Collector) -> None:
    for attempts_left in reversed(range(LIST_ATTEMPTS)):
        try:
            for items in client.pages(asked):
                collector.add(kind, items, asked.versions[0])
        except _RefusedError as error:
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

    @cached_property
    def served_versions(self) -> dict[str, list[str]]:
        """By API group."""
        groups = self._get("/apis", [], "API groups", ADD_ON_SECONDS, _Groups).groups
        return {group.name: [each.version for each in group.versions] for group in groups}

    def _page(self, kind: Kind, token: str) -> _Page:
        given = {"limit": self._page_size, "fieldSelector": kind.selector, "continue": token}
        query = [(name, value) for name, value in given.items() if value]
        return self._get(kind.path, query, kind.resource, ADD_ON_SECONDS if kind.add_on else READ_SECONDS, _Page)

    def _get(self, path: str, query: list[tuple[str, Any]], what: str, seconds: int, expected: type[T]) -> T:
        from kubernetes.client import ApiException

        headers = {"Accept": "application/json", "Accept-Encoding": "gzip"}
        try:
            request = self._api.param_serialize(
                "GET", path, query_params=query, header_params=headers, auth_settings=["BearerToken"]
            )
            reply = self._api.call_api(*request, _request_timeout=(CONNECT_SECONDS, seconds))
            body = reply.read()
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            raise InputError(f"cannot list {what}: {cause_of(error)}") from None
        if reply.status != HTTPStatus.OK:
            raise _RefusedError(f"cannot list {what}: {_refusal(what, reply.status, body)}", reply.status)
        try:
            return msgspec.json.decode(body, type=expected)
        except msgspec.DecodeError:
            raise InputError(f"cannot list {what}: the reply is not a Kubernetes list") from None


def _refusal(what: str, status: int, body: bytes) -> str:
    if status == HTTPStatus.UNAUTHORIZED:
        return "401, the server rejected the credentials; they may have expired"
    if status == HTTPStatus.FORBIDDEN:
        return f"403, forbidden; grant `list` on {what} with a ClusterRole"
    try:
        return f"{status}, {msgspec.json.decode(body)['message'][:300]}"
    except (msgspec.DecodeError, LookupError, TypeError):
        return f"HTTP status {status}"
