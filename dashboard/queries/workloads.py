"""Workloads at one snapshot, joined with the pending pods and queued work that say why they wait."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import django_filters as filters
from django.db.models import Count, F, Max, Q, Sum
from django.db.models.fields.json import KeyTextTransform
from django.db.models.lookups import IContains

from capacity.cluster.runs import Run
from capacity.report.workloads import WAITING, WorkloadCounts, WorkloadFacts, WorkloadState, WorkloadVerdict
from capacity.serialization import from_plain
from capacity.wording.rows import WorkloadRow, workload_row
from dashboard.history.expressions import in_any_case, stored_name
from dashboard.history.models import PendingVersion, QueuedVersion, RunRecord, WorkloadVersion
from dashboard.queries.cache import cached
from dashboard.queries.filters import GpuListFilters, Rows, one_of, yes_or_no
from dashboard.queries.listings import PENDING, QUEUED, Listing
from dashboard.queries.scope import WHOLE_CLUSTER
from dashboard.queries.view import ClusterView, NotMeasuredError

RECENT_RUNS = 20_000  # A search looks at so many, unless it is asked for all.
TOP_LEVEL = KeyTextTransform("top_level", "data")  # Of pods and queued work. Null in a snapshot of an earlier release.


class WorkloadFilters(GpuListFilters):
    namespace = filters.CharFilter()
    kind = filters.CharFilter(lookup_expr="iexact")
    name = filters.CharFilter()
    owner = filters.CharFilter(help_text="A person or service.")
    queue = filters.CharFilter("data__queue")
    state = one_of(WorkloadState)
    verdict = one_of(WorkloadVerdict, field_name="data__verdict")
    waiting = yes_or_no(method="by_wait", help_text="Workloads that do not run whole, and so have a verdict.")
    flagged = yes_or_no(help_text="Workloads that can never start as they are.")
    model = filters.CharFilter(method="by_model", help_text="Workloads that hold GPUs of this model, or could use it.")

    figure = "requested"
    searched = ("key", "owner")
    columns = {"name": "key", "gpus": "gpus"} | {
        name: name for name in ("namespace", "kind", "owner", "state", "urgency")
    }
    computed = {"name": F("name")}
    scalars = ("since", "pods", "verdict", "nodes", "requested_gpus", "pending_gpus", "deadline")
    maps = ("requested", "pending")

    def by_wait(self, rows: Rows, name: str, wanted: bool) -> Rows:
        test = Q(state__in=WAITING)
        return rows.filter(test if wanted else ~test)


def has_workloads(view: ClusterView) -> bool:
    """A snapshot with pods and without workloads was stored by a release that did not know them."""
    if not (view.may_lack_rows and (view.totals.pods or (view.snapshot.totals or {}).get("queued_work"))):
        return True
    return ClusterView(view.cluster, view.snapshot, WHOLE_CLUSTER).versions(WorkloadVersion).exists()


def require_workloads(view: ClusterView) -> None:
    if not has_workloads(view):
        raise NotMeasuredError("this snapshot was stored by a release that knew pods, but no workloads")


def workload_rows(view: ClusterView, stored: Iterable[object]) -> list[WorkloadRow]:
    rows = from_plain(list(stored), list[WorkloadFacts])
    pods = _by_key(view, PENDING, [f"{row.namespace}/{row.pending_pod}" for row in rows if row.pending_pod])
    queued = _by_key(view, QUEUED, [f"{row.namespace}/{row.queued_as}" for row in rows if row.queued_as])
    is_new = {row.key: view.awaits_estimate(row.since) for row in rows if row.verdict and not row.flagged}
    starts = view.starts("of_workload", [key for key in is_new if not is_new[key]])
    return [
        workload_row(row, pods, queued, starts.get(row.key), awaits_estimate=is_new.get(row.key, False)) for row in rows
    ]


def _by_key(view: ClusterView, listing: Listing, keys: Sequence[str]) -> dict[str, Any]:
    found = view.with_keys(listing.model, keys)
    return dict(zip(found, listing.decode(view, found.values()), strict=True))


WORKLOADS = Listing(WorkloadVersion, WorkloadRow, WorkloadFilters, workload_rows, require_workloads)


def workloads_of(view: ClusterView, members: Iterable[Any]) -> dict[str, WorkloadFacts]:
    """Those of some pods or queued work, by key. A snapshot of an earlier release has none."""
    keys = {f"{each.namespace}/{each.top_level}" for each in members if each.top_level}
    return from_plain(view.with_keys(WorkloadVersion, keys), dict[str, WorkloadFacts])


def too_large_jobs(view: ClusterView) -> list[WorkloadRow]:
    """Those that can never run whole, although neither a pod of theirs nor a queue is flagged."""
    return WORKLOADS.where(view, WorkloadVersion.NEEDS_ACTION, flagged=True, data__room__lasting=True)


def with_workloads(view: ClusterView, members: Sequence[Any]) -> list[tuple[Any, WorkloadFacts | None]]:
    jobs = workloads_of(view, members)
    return [(each, jobs.get(f"{each.namespace}/{each.top_level}")) for each in members]


@cached
def workload_counts(view: ClusterView, owner: str = "") -> WorkloadCounts | None:
    if not has_workloads(view):
        return None
    states: Counter[str] = Counter()
    ranks: Counter[int] = Counter()
    rows = view.versions(WorkloadVersion).filter(Q(owner=owner) if owner else Q())
    for state, rank, count in rows.values_list("state", "urgency").annotate(Count("pk")):
        states[state] += count
        ranks[rank] += count
    return WorkloadCounts(dict(states), ranks[WorkloadVersion.FLAGGED], ranks[WorkloadVersion.STUCK])


class WaitingLine(NamedTuple):
    namespace: str
    queue: str
    workloads: int
    longest_seconds: int | None


def waiting_lines(view: ClusterView) -> Iterator[WaitingLine]:
    """The workloads that wait and could start, by namespace and queue."""
    rows, lines = view.versions(WorkloadVersion).filter(state__in=WAITING, flagged=False), defaultdict(list)
    for namespace, queue, since in rows.values_list("namespace", stored_name("queue"), stored_name("since")):
        lines[namespace, queue or ""].append(since)
    for (namespace, queue), times in lines.items():
        first = min(map(datetime.fromisoformat, filter(None, times)), default=None)
        waited = None if first is None else max(round((view.snapshot.taken_at - first).total_seconds()), 0)
        yield WaitingLine(namespace, queue, len(times), waited)


@cached
def needing_action(view: ClusterView) -> int:
    """Every page shows it, so an index holds just these."""
    if not (view.totals.needing_action or view.totals.pending_pods) or not has_workloads(view):
        return view.totals.needing_action
    return view.versions(WorkloadVersion).filter(WorkloadVersion.NEEDS_ACTION).count()


@cached
def never_starting_work(view: ClusterView) -> list[int]:
    """The id of a queued row for each workload that can never start, newest first, unless its pods say so too."""
    pods = view.versions(PendingVersion).filter(flagged=True).values_list("namespace", TOP_LEVEL)
    work = view.versions(QueuedVersion).filter(flagged=True).order_by("waiting_since", "key")
    told, found = {*pods}, []
    for namespace, top_level, pk in work.values_list("namespace", TOP_LEVEL, "pk"):
        if top_level is None or (namespace, top_level) not in told:
            told.add((namespace, top_level))
            found.append(pk)
    return found[::-1]


class Person(NamedTuple):
    name: str
    workloads: int
    gpus: int


def people_named(view: ClusterView, words: Iterable[str], most: int) -> list[Person]:
    rows = (
        view.versions(WorkloadVersion)
        .exclude(owner="")
        .filter(*(in_any_case("owner", IContains, word) for word in words))
    )
    found = rows.values_list("owner").annotate(count=Count("pk"), total=Sum("gpus")).order_by("-total", "owner")
    return [Person._make(each) for each in found[:most]]


class FinishedWorkload(NamedTuple):
    namespace: str
    top_level: str
    ended: datetime


def older_runs_end(view: ClusterView) -> datetime | None:
    """When the runs before the RECENT_RUNS had all ended, if there are any."""
    ends = RunRecord.objects.filter(cluster=view.cluster, finished__lte=view.snapshot.taken_at).order_by("-finished")
    return next(iter(ends.values_list("finished", flat=True)[RECENT_RUNS : RECENT_RUNS + 1]), None)


def finished_named(
    view: ClusterView, words: Iterable[str], most: int, since: datetime | None = None
) -> list[FinishedWorkload]:
    """Those with a run on record that is over, the latest first."""
    rows = RunRecord.objects.filter(view.scope.condition(), cluster=view.cluster, finished__lte=view.snapshot.taken_at)
    rows = rows.filter(finished__gte=since) if since else rows
    named = rows.filter(*(in_any_case("top_level", IContains, word) for word in words)).values_list(
        "namespace", "top_level"
    )
    return [FinishedWorkload._make(row) for row in named.annotate(ended=Max("finished")).order_by("-ended")[:most]]


def runs_of(view: ClusterView, namespace: str, top_level: str, most: int) -> list[Run]:
    """The latest first. The record has no past, so an earlier view gets only the runs that had ended by then."""
    rows = RunRecord.objects.filter(
        view.scope.condition(), cluster=view.cluster, namespace=namespace, top_level=top_level
    )
    rows = rows if view.is_latest else rows.filter(finished__lte=view.snapshot.taken_at)
    return from_plain(list(rows.order_by("-submitted").values_list("data", flat=True)[:most]), list[Run])


def owner_named(view: ClusterView, username: str) -> str:
    """The owner who is this user. A label cannot hold an `@`, so it often has only what comes before that."""
    owners = view.versions(WorkloadVersion).values_list("owner", flat=True)
    names = filter(None, (username, username.partition("@")[0]))
    return next((found for name in names for found in owners.filter(owner__iexact=name)[:1]), username)
