"""Keeping a store in step with an API server: each kind is listed once, and then watched."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus

from capacity.background import in_background
from capacity.cluster.state import ClusterState
from capacity.cluster.warnings import ClusterWarning
from capacity.errors import InputError
from capacity.kube.registry import API_RESOURCES, ApiResource
from capacity.memo import Memo
from capacity.sources.apiserver.client import Client, LogIn
from capacity.sources.apiserver.listing import Lister
from capacity.sources.apiserver.watching import Watch

DISCOVERY_SECONDS = 10.0
RELIST_SECONDS = 5.0  # The least between two lists of a kind.
PATIENCE_SECONDS = 3.0  # A fault that passes sooner is not worth telling.
MOST_TRIAL_SECONDS = 20.0
RELIST_RETRIES = 3  # Then the kind waits for the next interval, since a list that hangs holds up all the others.

_WATCHED = [kind for kind in API_RESOURCES if kind.is_watchable]


class Follower:
    """For one thread, but for `read_metrics`. After an InputError it is of no more use, and must be closed."""

    def __init__(self, log_in: LogIn) -> None:
        self.has_changed = False  # Since the last `cluster`.
        self.no_watch: ClusterWarning | None = None  # If set, it holds one list and follows nothing.
        self._client, self._memo = Client(log_in), Memo()
        self._watches: dict[ApiResource, Watch] = {}
        self._asked: set[ApiResource] = set()  # Those that were needed when last looked at.
        self._retries: dict[ApiResource, int] = {}  # Left, for those whose list failed after their watch had ended.
        self._discovered = time.monotonic()
        self._discovery: Future[Collection[str]] | None = None

    def start(self, before_listing: Callable[[], None] = lambda: None) -> None:
        """`before_listing` is called once the server has shown that it answers lists."""
        self._lister = Lister(self._client)
        self._lister.try_lists()
        before_listing()
        for kind in _WATCHED:
            if self._lister.is_needed(kind):
                self._list(kind)
        deadline = time.monotonic() + MOST_TRIAL_SECONDS
        for watch in self._watches.values():
            is_tried = watch.tried.wait(max(deadline - time.monotonic(), 0))
            if not is_tried or (watch.fault and watch.final_status != HTTPStatus.GONE):
                # Some kinds fresh and others minutes old would give false verdicts, so it is all or none.
                self.no_watch = ClusterWarning("no-watch", _cannot_watch(watch))
                return
        self._apply_events()

    def close(self) -> None:
        for watch in self._watches.values():
            watch.stop()
        self._client.close()

    @property
    def is_in_step(self) -> bool:
        return not any(watch.fault for watch in self._watches.values())

    @property
    def problem(self) -> str:
        """Why it has been out of step for a while, if it has."""
        for watch in self._watches.values():
            if (fault := watch.fault) and time.monotonic() - fault[1] >= PATIENCE_SECONDS:
                return f"{self._client.host}: the watch of {watch.served.resource} is broken: {fault[0]}"
        return ""

    def cluster(self, taken_at: datetime) -> ClusterState:
        self.has_changed = False
        return self._lister.cluster(taken_at, filter(None, [self.no_watch]), self._memo)

    def catch_up(self) -> None:
        """Take in the events so far, and list the kinds that have come, gone or lost their place."""
        self._apply_events()
        now = time.monotonic()
        ended = [
            kind for kind, each in self._watches.items() if each.final_status and now - each.began > RELIST_SECONDS
        ]
        for kind in ended:
            if self._watches[kind].final_status == HTTPStatus.FORBIDDEN:
                raise InputError(f"{self._client.host}: headroom {_cannot_watch(self._watches[kind])}")
        groups = self._groups_found(must_wait=bool(ended))
        for kind in _WATCHED:
            is_unread = kind in self._lister.unread
            is_new = kind not in self._watches and not is_unread and kind.group in groups
            if is_retry := bool(is_unread and groups and self._retries.get(kind)):
                self._retries[kind] -= 1
            self._bring_up_to_date(kind, is_due=kind in ended or is_new or is_retry)
        self._retries |= dict.fromkeys(ended, RELIST_RETRIES)
        self._apply_events()

    def refresh(self) -> None:
        """Read what no watch tells of: the login, the release, and the kinds that could not be read."""
        if not self._client.log_in_again():
            raise InputError(f"the kubeconfig no longer names {self._client.host}")
        self._lister.read_release()
        for kind in _WATCHED:
            self._bring_up_to_date(kind, is_due=kind in self._lister.unread)
        self._apply_events()
        self._lister.store.forget_unused()

    def read_metrics(self, taken_at: datetime) -> ClusterState:
        """A state with only the kinds that cannot be watched, which `cluster` leaves out. Their server may hang."""
        try:
            lister = Lister(self._client)
            lister.list_needed(kind for kind in API_RESOURCES if not kind.is_watchable)
        except InputError:  # If the API server itself is away, the watches say so.
            return ClusterState(taken_at=taken_at)
        return lister.store.cluster(taken_at)

    def _groups_found(self, *, must_wait: bool) -> Collection[str]:
        """Those of a discovery that has just ended. It runs in the background, or a hung server would look quiet."""
        now = time.monotonic()
        if must_wait or (not self._discovery and self.is_in_step and now - self._discovered > DISCOVERY_SECONDS):
            self._discovered, self._discovery = now, in_background(self._lister.discover)
        if (discovery := self._discovery) and (must_wait or discovery.done()):
            self._discovery = None
            with suppress(InputError):  # If the server is away, the watches say so.
                return discovery.result()
        return ()

    def _bring_up_to_date(self, kind: ApiResource, *, is_due: bool) -> None:
        if self._lister.is_needed(kind):
            if is_due or kind not in self._asked:
                self._list(kind)
        elif kind in self._asked:
            self._stop_watching(kind)
            self._lister.forget(kind)
            self._asked.remove(kind)

    def _list(self, kind: ApiResource) -> None:
        self._stop_watching(kind)
        self._asked.add(kind)
        listed = self._lister.list(kind)
        if listed:
            self._watches[kind] = Watch(self._client, listed)
        self.has_changed |= bool(listed) or kind in self._lister.unread

    def _stop_watching(self, kind: ApiResource) -> None:
        if watch := self._watches.pop(kind, None):
            watch.stop()
            self.has_changed = True

    def _apply_events(self) -> None:
        for kind, watch in self._watches.items():
            for _ in range(len(watch.events)):
                raw, is_deleted = watch.events.popleft()
                self.has_changed |= self._lister.store.apply(kind, raw, watch.served.versions[0], is_deleted=is_deleted)


def _cannot_watch(watch: Watch) -> str:
    resource = watch.served.resource
    if watch.final_status == HTTPStatus.FORBIDDEN:
        return f"may not watch {resource}. Grant `watch` beside `list`, as deploy/rbac.yaml does"
    return f"cannot watch {resource}: {watch.fault[0] if watch.fault else 'the server did not answer in time'}"
