"""One cluster's ledger, sorted into lines that sum to its capacity."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Literal, NamedTuple

from msgspec import Struct, field

from capacity.accelerators import is_gpu
from capacity.accelerators.offers import GpuKind
from capacity.resources.names import CPU
from capacity.timeseries.chargeback.waits import WaitKey, Waits
from capacity.timeseries.sample import Sample, SeriesKey, amount

Holder = Literal["namespace", "team", "workload", "owner", "everybody", "others", "unallocated"]
Teams = Mapping[str, Sequence[tuple[date, str]]]  # By namespace: each team and its first day, oldest first.

_UNMET = ("waiting", "queued", "never")


class SeriesSums(NamedTuple):
    """A series' values times seconds, from `day` on, over days in which no namespace changed teams."""

    key: SeriesKey
    day: date
    sums: Sample


class LineItem(NamedTuple):
    cluster: str | None
    holder: Holder
    namespace: str | None
    team: str | None
    what: GpuKind | str  # A bare resource is CPU, or GPUs that were asked for and belong to no one kind.
    workload: str | None = None
    owner: str | None = None


class LineTotals(Struct):
    seconds: dict[str, float] = field(default_factory=dict)
    waits: Waits = field(default_factory=Waits)
    total_waits: Waits = field(default_factory=Waits)

    @staticmethod
    def sum(parts: Sequence["LineTotals"]) -> "LineTotals":
        """A single part is returned as it is."""
        if len(parts) == 1:
            return parts[0]
        total = parts[0].copy()
        for part in parts[1:]:
            total.add(part.seconds)
            total.waits.update(part.waits)
            total.total_waits.update(part.total_waits)
        return total

    def copy(self) -> "LineTotals":
        return LineTotals(self.seconds.copy(), self.waits.copy(), self.total_waits.copy())

    def add(self, seconds: Mapping[str, float], sign: int = 1) -> None:
        for name, value in seconds.items():
            self.seconds[name] = self.seconds.get(name, 0) + sign * value


def lines_of(
    cluster: str,
    entries: Iterable[SeriesSums],
    waits: Iterable[tuple[WaitKey, LineTotals]],
    teams: Teams,
    *,
    whole: bool,
) -> dict[LineItem, LineTotals]:
    """Unless the entries are of the `whole` cluster, the namespaces that they lack become one line of others."""
    lines: dict[LineItem, LineTotals] = defaultdict(LineTotals)
    others, unallocated = (LineItem(cluster, holder, None, None, CPU) for holder in ("others", "unallocated"))

    def line_of(namespace: str, day: date, what: GpuKind | str) -> LineItem:
        return LineItem(cluster, "namespace", namespace, team_on(teams.get(namespace, ()), day), what)

    for key, day, sums in entries:
        for what, seconds in _figures(key, sums):
            if key.name:
                lines[line_of(key.name, day, what)].add(seconds)
            elif "requested" in seconds:
                offered = max(amount(each, _resource(what)) for each in (sums.capacity, sums.allocatable))
                lines[unallocated._replace(what=what)].add({"requested": offered - seconds["requested"]})
                if sums.failed:
                    lines[unallocated._replace(what=what)].add({"lost": amount(sums.failed, _resource(what))})
            if not whole:
                # The cluster's measured cards include those that nobody holds.
                theirs = {name: value for name, value in seconds.items() if name not in ("measured", "used")}
                lines[others._replace(what=what)].add(theirs, -1 if key.name else 1)
    for (day, namespace, gpu), pods in waits:
        totals = lines[line_of(namespace, day, GpuKind.from_key(gpu) if gpu else CPU)]
        totals.waits.update(pods.waits)
        totals.total_waits.update(pods.total_waits)
    for totals in (totals for line, totals in lines.items() if line.holder != "unallocated"):
        totals.seconds = {name: max(value, 0) for name, value in totals.seconds.items()}
    return lines


def team_on(history: Sequence[tuple[date, str]], day: date) -> str | None:
    """The first team also gets the days before the label was seen."""
    return history[max(bisect_right(history, day, key=lambda each: each[0]) - 1, 0)][1] or None if history else None


def _resource(what: GpuKind | str) -> str:
    return what if isinstance(what, str) else what.resource


def _figures(key: SeriesKey, sums: Sample) -> Iterator[tuple[GpuKind | str, dict[str, float]]]:
    def of(resource: str) -> dict[str, float]:
        measures = {"requested": sums.requested, "waiting": sums.waiting, "queued": sums.queued}
        measures |= {name: use for name in ("idle", "measured", "used") if (use := getattr(sums, name))}
        never = amount(sums.pending, resource) - amount(sums.waiting, resource) + amount(sums.queued_never, resource)
        return {name: amount(measure, resource) for name, measure in measures.items()} | {"never": never}

    if kind := key.kind:
        own = of(kind.resource)
        yield kind, own
        # The resource's total includes this kind's part.
        yield kind.resource, {name: -own[name] for name in _UNMET}
    else:
        yield CPU, {"requested": of(CPU)["requested"]}
        for resource in filter(is_gpu, sums.resources):
            yield resource, {name: value for name, value in of(resource).items() if name in _UNMET}
