"""Listing a live API server."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus
from queue import SimpleQueue
from typing import NamedTuple

from msgspec import Raw, field

from capacity.background import in_background
from capacity.cluster.state import ClusterState
from capacity.cluster.warnings import ClusterWarning
from capacity.errors import InputError
from capacity.kube.meta import Wire
from capacity.kube.registry import API_RESOURCES, RESOURCE_OF_KIND, ApiResource
from capacity.memo import NO_MEMO, Memo
from capacity.progress import report_progress
from capacity.sources.apiserver.client import TRIES, ApiConnectionError, ApiStatusError, Client, LogIn, Peek
from capacity.sources.store import ObjectStore
from capacity.sources.version_skew import newest_release

PAGE_SIZE = 2000
READ_SECONDS = 65  # The server gives up on a request after 60.
QUICK_SECONDS = 20
ADD_ON_SECONDS = 10
LIST_ATTEMPTS = 3

_EARLY_TOKEN = re.compile(rb'\{"kind":"\w+List",[^[]*?"continue":"([\w=-]+)"')


class _Paging(Wire, frozen=True):
    token: str = field(name="continue", default="")
    resource_version: str = ""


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


class _Release(Wire, frozen=True):
    git_version: str = ""


class Listed(NamedTuple):
    """Where a watch can go on from."""

    served: ApiResource  # The kind, in the version that the server has.
    resource_version: str


def read_api_server(log_in: LogIn, taken_at: datetime, page_size: int = PAGE_SIZE) -> ClusterState:
    """List every kind that headroom reads. `log_in` comes from `kubeconfig`, and is called again after a 401."""
    with closing(Client(log_in)) as client:
        lister = Lister(client, page_size)
        lister.list_needed(API_RESOURCES)
        return lister.cluster(taken_at)


class Lister:
    """Fills a store kind by kind, and remembers which kinds could not be read."""

    def __init__(self, client: Client, page_size: int = PAGE_SIZE) -> None:
        self.store = ObjectStore()
        self.unread: dict[ApiResource, ClusterWarning] = {}
        self._client, self._server = client, _Server(client, page_size)
        self.read_release()

    def read_release(self) -> None:
        self._release = newest_release([self._server.version()])

    def discover(self) -> Collection[str]:
        """The API groups that the server has now."""
        return self._server.discover()

    def try_lists(self) -> None:
        """Asks for one node and one pod, and fails as their lists would."""
        for kind in (kind for kind in API_RESOURCES if kind.essential):
            try:
                _first_object(self._client, kind, READ_SECONDS, TRIES)
            except InputError as error:
                _do_without(self._server, kind, error)

    def is_needed(self, kind: ApiResource) -> bool:
        if kind.fallback_for and self.store.has(kind.fallback_for):
            return False
        return not kind.requires or self.store.has(kind.requires)

    def list_needed(self, kinds: Iterable[ApiResource]) -> None:
        for kind in filter(self.is_needed, kinds):
            self.list(kind)

    def list(self, kind: ApiResource) -> Listed | None:
        """In place of what the store had of it. None if the server lacks the kind, or it is among the `unread`."""
        self.forget(kind)
        try:
            return _list_any_version(self._server, kind, self.store)
        except InputError as error:
            self.store.forget(kind)
            if notice := _do_without(self._server, kind, error):
                self.unread[kind] = notice
            return None

    def forget(self, kind: ApiResource) -> None:
        self.store.forget(kind)
        self.unread.pop(kind, None)

    def cluster(self, taken_at: datetime, notices: Iterable[ClusterWarning] = (), memo: Memo = NO_MEMO) -> ClusterState:
        unread = [kind for kind in API_RESOURCES if kind in self.unread]
        return self.store.cluster(
            taken_at,
            release=self._release,
            unreadable_kinds=[kind.name for kind in unread],
            notices=[*(self.unread[kind] for kind in unread if not kind.add_on), *notices],
            # Without their claims, every device would look free.
            with_devices=RESOURCE_OF_KIND["ResourceClaim"] not in unread,
            memo=memo,
        )


def newest_version(client: Client, kind: ApiResource) -> str:
    return _first_object(client, kind, QUICK_SECONDS, tries=1).metadata.resource_version


def _first_object(client: Client, kind: ApiResource, seconds: float, tries: int) -> _Page:
    return client.get(kind.path, {"limit": 1, "fieldSelector": kind.selector}, _Page, seconds, tries)


def _do_without(server: "_Server", kind: ApiResource, error: InputError) -> ClusterWarning | None:
    """The warning about a kind that could not be listed; or an error, if no snapshot should be made without it."""
    status = error.status if isinstance(error, ApiStatusError) else None
    problem = f"cannot list {kind.resource}: {error}"
    if status == HTTPStatus.FORBIDDEN:
        problem = f"cannot list {kind.resource}: 403, forbidden; grant `list` on {kind.resource} with a ClusterRole"
    is_bearable = kind.add_on or kind.skip_invalid or status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
    if kind.essential or not is_bearable or status == HTTPStatus.UNAUTHORIZED:
        raise InputError(f"{server.host}: {problem}") from None
    if isinstance(error, ApiConnectionError):
        server.version()  # Which fails if the fault is the whole server's, and not this kind's.
    if status == HTTPStatus.NOT_FOUND:
        return None
    return (
        ClusterWarning("forbidden", kind.resource)
        if status == HTTPStatus.FORBIDDEN
        else ClusterWarning("unread", problem)
    )


def _list_any_version(server: "_Server", kind: ApiResource, store: ObjectStore) -> Listed | None:
    """A server answers 403 before 404, so only discovery tells a forbidden custom kind from one that is not there."""
    versions = list(kind.versions)
    if kind.is_custom:
        served = server.served_versions(kind.group)
        versions = [each for each in versions if each in served] + [each for each in served if each not in versions]
    for version in versions:
        try:
            return _list(server, replace(kind, api_version=f"{kind.group}/{version}".lstrip("/")), kind, store)
        except ApiStatusError as error:
            if error.status != HTTPStatus.NOT_FOUND or version == versions[-1]:
                raise
    return None


def _list(server: "_Server", asked: ApiResource, kind: ApiResource, store: ObjectStore) -> Listed:
    for attempts_left in reversed(range(LIST_ATTEMPTS)):
        listed = 0
        report_progress(f"Listing {kind.resource}")
        try:
            for page in server.pages(asked):
                items = page.items or []
                store.add(kind, items, asked.versions[0])
                listed += len(items)
                report_progress(f"Listing {kind.resource}: {listed:,}")
        except ApiStatusError as error:
            if error.status != HTTPStatus.GONE or not attempts_left:
                raise
            store.forget(kind)  # The page token expired, and only a fresh list is consistent.
        else:
            return Listed(asked, page.metadata.resource_version)
    raise AssertionError


class _Server:
    def __init__(self, client: Client, page_size: int) -> None:
        self.host = client.host
        self._client, self._page_size = client, page_size
        self._served: dict[str, list[str]] | None = None

    def version(self) -> str:
        """Empty if the server answers but will not tell."""
        report_progress(f"Calling {self.host}")
        try:
            return self._client.get("/version", {}, _Release, QUICK_SECONDS, tries=2).git_version
        except ApiConnectionError as error:
            raise InputError(f"{self.host}: cannot reach the server: {error}") from None
        except InputError:
            return ""

    def served_versions(self, group: str) -> list[str]:
        # Not a cached_property, which on Python 3.11 would make all clusters wait for one that hangs.
        return (self.discover() if self._served is None else self._served).get(group, [])

    def discover(self) -> dict[str, list[str]]:
        """The versions of each API group."""
        groups = self._client.get("/apis", {}, _Groups, QUICK_SECONDS, tries=3).groups
        self._served = {group.name: [each.version for each in group.versions] for group in groups}
        return self._served

    def pages(self, kind: ApiResource) -> Iterator[_Page]:
        """A page names the next in its first bytes, so the server can work on two at once."""
        current: _Download | None = self._download(kind, "")
        followed: set[str] = set()
        while current:
            token = current.early_token()
            coming = self._download(kind, token) if token else None
            page = current.page.result()
            if page.metadata.token in followed:
                raise InputError("the list never ends: the server, or a proxy before it, repeats a `continue` token")
            followed.add(page.metadata.token)
            if page.metadata.token != token:  # The request was repeated, or the token came last.
                coming = self._download(kind, page.metadata.token) if page.metadata.token else None
            yield page
            current = coming

    def _download(self, kind: ApiResource, token: str) -> "_Download":
        query = {"limit": self._page_size, "fieldSelector": kind.selector, "continue": token}
        seconds, tries = (ADD_ON_SECONDS, 2) if kind.add_on else (READ_SECONDS, TRIES)
        return _Download(lambda peek: self._client.get(kind.path, query, _Page, seconds, tries, peek))


class _Download:
    def __init__(self, get: Callable[[Peek], _Page]) -> None:
        # No closure may name `self`: that cycle would keep every page until garbage is next collected.
        self._starts = starts = SimpleQueue[bytes]()
        self.page = in_background(lambda: get(starts.put))
        self.page.add_done_callback(lambda _: starts.put(b""))

    def early_token(self) -> str:
        found = _EARLY_TOKEN.match(self._starts.get())
        return found[1].decode() if found else ""
