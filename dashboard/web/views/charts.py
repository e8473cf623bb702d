"""Which trends a page draws, and over what time."""

from datetime import timedelta
from typing import NamedTuple
from urllib.parse import urlencode

from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from capacity.accelerators.offers import GpuKind
from capacity.errors import FieldError
from capacity.resources.names import is_bytes
from capacity.serialization import digest
from capacity.times import iso
from capacity.wording.units import days, gpu_name, resource_name
from dashboard.queries.parameters import OneOf, Time, parse
from dashboard.queries.view import ClusterView

RANGES = {"24h": timedelta(days=1), "7d": timedelta(days=7), "30d": timedelta(days=30), "1y": timedelta(days=365)}
_QUERY = {"range": OneOf(RANGES), "from": Time("The start."), "to": Time("The end.")}


class Chart(NamedTuple):
    title: str
    url: str
    unit: str
    forecast: str  # The URL of what to draw beyond the last point, if anything.
    subject: str  # The same for as long as it shows the same thing, so that a refresh can keep what is drawn.


class Charts:
    """Charts over the `range` up to the moment on show, or `from` one time `to` another."""

    def __init__(
        self,
        request: HttpRequest,
        view: ClusterView,
        namespace: str = "",
        pool: str = "",
        looks_ahead: bool = False,
        reach: timedelta | None = None,
    ) -> None:
        times = {name: value for name, value in parse(_QUERY, request.GET).items() if value}
        reach = reach or RANGES["30d" if looks_ahead else "7d"]
        usual = next((name for name, length in RANGES.items() if length >= reach), "1y")
        self.ranges, self.range = list(RANGES), times.pop("range", usual)
        self.end = times.get("to", view.snapshot.taken_at)
        # History ends at the recorded snapshot. Counted from there, a range stays the same until there is more.
        last = times.get("to") or (view.snapshot.recorded or view.snapshot).taken_at
        self.start = times.get("from", last - RANGES[self.range])
        if self.start > self.end:
            raise FieldError("from", "is after `to`" if "to" in times else "is after the snapshot on show")
        self.zoomed, self.range = bool(times), "" if times else self.range
        self._view, self._whose = view, {"namespace": namespace, "pool": pool}
        self._looks_ahead = looks_ahead and "to" not in times
        self._is_open_ended = view.is_latest and "to" not in times

    @property
    def span(self) -> str:
        first, last = days((self.start, self.end), timezone.now().year)
        return f"{first} {self.start:%H:%M} to {last} {self.end:%H:%M}"

    def of_resource(self, resource: str) -> Chart:
        name = resource_name(resource)
        return self._chart(name[0].upper() + name[1:], "bytes" if is_bytes(resource) else "", resource=resource)

    def of_gpus(self, kind: GpuKind, workload: str = "") -> Chart:
        subject = {name: getattr(kind, name) for name in ("resource", "model", "unit", "profile")}
        return self._chart(gpu_name(kind, self._view.gpus), "", **subject, workload=workload)

    def _chart(self, title: str, scale: str, **subject: str | None) -> Chart:
        span = {"from": iso(self.start), "to": None if self._is_open_ended else iso(self.end)}
        ahead = self._url("forecast", subject | self._whose | {"at": span["to"]}) if self._looks_ahead else ""
        return Chart(
            title, self._url("trends", subject | self._whose | span), scale, ahead, digest(subject | self._whose)
        )

    def _url(self, route: str, given: dict[str, str | None]) -> str:
        query = urlencode({name: value for name, value in given.items() if value})
        return f"{reverse(f'api:{route}', args=[self._view.cluster.name])}?{query}"
