"""Lines grouped as the reader asks, in hours and money."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Literal, NamedTuple, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from capacity.accelerators.offers import GpuKind, Unit
from capacity.checkpoints import with_checkpoints
from capacity.resources.names import CPU
from capacity.timeseries.chargeback.line_items import Holder, LineItem, LineTotals
from capacity.timeseries.chargeback.prices import Prices, price_of
from capacity.timeseries.chargeback.waits import percentile
from capacity.timeseries.time_range import Coverage, TimeRange

Grouping = Literal["namespace", "team", "owner", "workload", "model", "cluster"]
_HOLDERS = get_args(Holder)


class UsageRow(Struct, frozen=True, gc=False):
    """What a holder requested of one kind of GPU, or of CPU. With the `unallocated` row, rows sum to capacity.

    `others` are the namespaces that the reader may not see. A row with a GPU `resource` and no `model` has the demand
    that several models could serve, or none. Waits are in seconds. `gap_hours` of the range have no data.
    The `unallocated` row also has `lost_gpu_hours`, in which a fatal fault covered GPUs of its kind, held or not.
    `utilization` and the used and unused hours are of the time in which use was measured.
    """

    cluster: str | None
    holder: Holder
    namespace: str | None
    team: str | None
    resource: str
    model: str | None
    unit: Unit | None
    profile: str | None
    gpu_hours: float
    core_hours: float
    share: float | None
    idle_gpu_hours: float | None
    pending_gpu_hours: float
    queued_gpu_hours: float
    never_fit_gpu_hours: float
    pods_started: int
    wait_median: int | None
    wait_p95: int | None
    price: float | None
    cost: float | None
    currency: str | None
    start: datetime = field(name="from")
    end: datetime = field(name="to")
    gap_hours: float
    lost_gpu_hours: float | None = None
    workload: str | None = None
    owner: str | None = None
    total_wait_median: int | None = None
    total_wait_p95: int | None = None
    utilization: float | None = None
    used_gpu_hours: float | None = None
    unused_gpu_hours: float | None = None
    unused_cost: float | None = None

    @property
    def name(self) -> str | None:
        """The holder's own."""
        return self.workload or self.owner or self.namespace or self.team

    @property
    def kind(self) -> GpuKind | None:
        return GpuKind(self.resource, self.model, self.unit, self.profile) if self.model and self.unit else None

    @property
    def hours(self) -> float:
        return self.gpu_hours or self.core_hours


class Kind(NamedTuple):
    """What the rows of one kind of GPU, or of CPU, have in common."""

    blank: UsageRow
    capacity: float  # In seconds.


class Draft(Struct, array_like=True, gc=False):
    """A row before its figures are worked out. `kind` is a place in a list of kinds."""

    kind: int
    holder: Holder
    namespace: str | None
    team: str | None
    workload: str | None
    owner: str | None
    seconds: dict[str, float]
    waits: dict[int, int]
    total_waits: dict[int, int]


class Usage:
    """Of one cluster, or of several added up."""

    def __init__(
        self,
        period: TimeRange,
        clusters: Sequence[tuple[Coverage, Mapping[LineItem, LineTotals]]],
        prices: Prices,
        currency: str,
    ) -> None:
        self.period, self.coverage = period, [coverage for coverage, _ in clusters]
        self._lines = [lines for _, lines in clusters]
        self._prices, self.currency = prices, currency
        self._gap_hours = {
            name: round(sum(each.gap_hours for each in self.coverage if name in (None, each.cluster)), 4)
            for name in (None, *(each.cluster for each in self.coverage))
        }

    def rows(self, by: Grouping) -> list[UsageRow]:
        kinds, drafts = self.drafts(by)
        return [row_of(draft, kinds) for draft in with_checkpoints(drafts)]

    def drafts(self, by: Grouping) -> tuple[list[Kind], list[Draft]]:
        """GPUs before CPU, the largest holder first, and what nobody held last."""
        of_kind: dict[tuple[str | None, GpuKind | str], list[tuple[LineItem, LineTotals]]] = defaultdict(list)
        for pair in with_checkpoints(self._grouped(by).items()):
            of_kind[pair[0].cluster, pair[0].what].append(pair)
        kinds, drafts = list[Kind](), list[Draft]()
        for place, (key, lines) in enumerate(of_kind.items()):
            capacity = sum([tally.seconds.get("requested", 0) for _, tally in lines])
            kinds.append(Kind(self._blank_row(*key), capacity))
            drafts += (
                Draft(place, holder, namespace, team, workload, owner, tally.seconds, tally.waits, tally.total_waits)
                for (_, holder, namespace, team, _, workload, owner), tally in with_checkpoints(lines)
                if tally.waits or _has_time(tally) or (holder == "unallocated" and capacity)
            )
        drafts.sort(key=lambda draft: _order(draft, kinds[draft.kind].blank))
        return kinds, drafts

    def _grouped(self, by: Grouping) -> Mapping[LineItem, LineTotals]:
        if by == "workload" and len(self._lines) == 1:
            return self._lines[0]  # Each line is a group already.
        groups: dict[LineItem, list[LineTotals]] = defaultdict(list)
        for line, tally in with_checkpoints(chain.from_iterable(each.items() for each in self._lines)):
            groups[self._group(line, by)].append(tally)
        return {line: LineTotals.sum(tallies) for line, tallies in with_checkpoints(groups.items())}

    def _group(self, line: LineItem, by: Grouping) -> LineItem:
        if by != "cluster" and len(self.coverage) > 1:
            line = line._replace(cluster=None)
        if by in ("model", "cluster") and line.holder != "unallocated":
            return LineItem(line.cluster, "everybody", None, None, line.what)
        if by == "owner" and line.holder == "workload":
            person = LineItem(line.cluster, "owner", None, None, line.what, owner=line.owner)
            return person if line.owner else line._replace(holder="namespace", workload=None)
        return line._replace(holder="team", namespace=None) if by == "team" and line.team else line

    def _blank_row(self, cluster: str | None, what: GpuKind | str) -> UsageRow:
        kind = what if isinstance(what, GpuKind) else None
        price = price_of(kind, self._prices) if kind else None
        return UsageRow(
            cluster=cluster,
            holder="everybody",
            namespace=None,
            team=None,
            resource=kind.resource if kind else str(what),
            model=kind.model if kind else None,
            unit=kind.unit if kind else None,
            profile=kind.profile if kind else None,
            gpu_hours=0,
            core_hours=0,
            share=None,
            idle_gpu_hours=None,
            pending_gpu_hours=0,
            queued_gpu_hours=0,
            never_fit_gpu_hours=0,
            pods_started=0,
            wait_median=None,
            wait_p95=None,
            price=price,
            cost=None,
            currency=None if price is None else self.currency,
            start=self.period.start,
            end=self.period.end,
            gap_hours=self._gap_hours[cluster],
        )


def _has_time(tally: LineTotals) -> bool:
    return tally.seconds.get("requested", 0) >= 1 or any(abs(n) >= 1 for n in tally.seconds.values())


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 4) + 0.0 if seconds else 0.0


def row_of(draft: Draft, kinds: Sequence[Kind]) -> UsageRow:
    """In steps, since most workloads have neither waits nor measured use."""
    blank, capacity = kinds[draft.kind]
    hours = {name: _hours(seconds) for name, seconds in draft.seconds.items()}
    held, price = hours.get("requested", 0), blank.price
    row = replace(
        blank,
        holder=draft.holder,
        namespace=draft.namespace,
        team=draft.team,
        workload=draft.workload,
        owner=draft.owner,
        gpu_hours=held if blank.unit else 0,
        core_hours=held if blank.resource == CPU else 0,
        share=round(draft.seconds.get("requested", 0) / capacity, 4) if capacity else None,
        idle_gpu_hours=hours.get("idle"),
        pending_gpu_hours=hours.get("waiting", 0),
        queued_gpu_hours=hours.get("queued", 0),
        never_fit_gpu_hours=hours.get("never", 0),
        lost_gpu_hours=hours.get("lost"),
        cost=None if price is None else round(held * price, 2),
    )
    if draft.waits or draft.total_waits:
        row = replace(
            row,
            pods_started=sum(draft.waits.values()),
            wait_median=percentile(draft.waits, 50),
            wait_p95=percentile(draft.waits, 95),
            total_wait_median=percentile(draft.total_waits, 50),
            total_wait_p95=percentile(draft.total_waits, 95),
        )
    if measured := hours.get("measured"):
        used = hours.get("used", 0)
        unused = round(max(measured - used, 0), 4)
        row = replace(
            row,
            utilization=round(used / measured, 4),
            used_gpu_hours=used,
            unused_gpu_hours=unused,
            # Use is measured by the card, and a shared GPU is priced by the share.
            unused_cost=None if price is None or row.unit == "shared" else round(unused * price, 2),
        )
    return row


def _order(draft: Draft, blank: UsageRow) -> tuple[object, ...]:
    is_cpu = blank.resource == CPU
    nameless = 0 if draft.workload or draft.owner or draft.namespace or draft.team else _HOLDERS.index(draft.holder)
    held = _hours(draft.seconds.get("requested", 0)) if is_cpu or blank.unit else 0
    # One text sorts as the names would one by one, and is compared sooner.
    names = (
        f"{blank.cluster or ''}\0{draft.namespace or ''}\0{draft.team or ''}\0{draft.workload or ''}\0"
        f"{draft.owner or ''}\0{blank.model or ''}\0{blank.profile or ''}\0{blank.resource}"
    )
    return is_cpu, nameless, -held, names


def hours_by_holder(rows: Iterable[UsageRow]) -> dict[tuple[Holder, str | None], float]:
    """Of whole cards, whatever their model, since slices and shares cannot be added to those. Largest first."""
    hours: dict[tuple[Holder, str | None], float] = defaultdict(float)
    for row in rows:
        if row.unit == "card":
            hours[row.holder, row.name] += row.gpu_hours
    return dict(sorted(hours.items(), key=lambda item: -item[1]))
