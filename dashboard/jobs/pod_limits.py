"""How many pods of live clusters a process holds in memory. A cluster that is alone may be of any size."""

import math
import threading
import time

from django.conf import settings

MOST_LISTED = 60_000
UNKNOWN_SIZE = 30_000  # Of a cluster without a snapshot.
MOST_SILENT_SECONDS = 30.0  # A list that gets no page for longer may hang, and keeps nobody waiting.


class PodLimits:
    def __init__(self) -> None:
        self._followed: dict[int, int] = {}  # Pods, by cluster.
        self._listed: dict[int, tuple[int, float]] = {}  # The same, with the time until which they count.
        self._changed, self._first_in_line = threading.Condition(), threading.Lock()

    def wait_to_list(self, cluster: int, pods: int | None) -> None:
        pods = UNKNOWN_SIZE if pods is None else pods
        with self._first_in_line, self._changed:  # In line, or small clusters would keep a large one out.
            while not _fits(pods, self._being_listed(), MOST_LISTED):
                self._changed.wait(1)
            self._listed[cluster] = pods, time.monotonic() + MOST_SILENT_SECONDS

    def note_progress(self, cluster: int) -> None:
        self._count_until(cluster, time.monotonic() + MOST_SILENT_SECONDS)

    def _count_until(self, cluster: int, until: float) -> None:
        with self._changed:
            if cluster in self._listed:
                self._listed[cluster] = self._listed[cluster][0], until

    def _being_listed(self) -> int:
        return sum(pods for pods, until in self._listed.values() if time.monotonic() < until)

    def admit(self, cluster: int, pods: int) -> bool:
        """Whether it may be followed. Its list has ended, and counts until it is stored."""
        self._count_until(cluster, math.inf)
        with self._changed:
            if is_admitted := _fits(pods, sum(self._followed.values()), settings.MOST_FOLLOWED_PODS):
                self._followed[cluster] = pods
            return is_admitted

    def note_stored(self, cluster: int, pods: int) -> None:
        """Of a followed cluster. One that has grown is not given up, but leaves less room for others."""
        with self._changed:
            self.forget(cluster)
            self._followed[cluster] = pods

    def forget(self, cluster: int) -> None:
        with self._changed:
            self._followed.pop(cluster, None)
            self._listed.pop(cluster, None)
            self._changed.notify()


def _fits(pods: int, others: int, most: int) -> bool:
    return not others or pods + others <= most
