"""Comparing two snapshots, by reading only the versions that one has and the other lacks."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Case, Count, Expression, FloatField, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Cast, Coalesce, Concat, NullIf
from django.db.models.lookups import Exact

from capacity.errors import FieldError
from capacity.report.diff import (
    MOVERS,
    ChangeRow,
    GpuFacts,
    Holding,
    NeverFit,
    NodeFacts,
    Request,
    demand_changes,
    in_order,
    namespace_changes,
    never_fit_changes,
    node_changes,
    workload_changes,
)
from capacity.report.namespaces import NamespaceRequests
from capacity.report.pods import HeldGpus
from capacity.report.workloads import WAITING, WorkloadFacts
from capacity.resources import Resources
from capacity.resources.names import CPU, MEMORY
from capacity.serialization import decode_hook, from_plain
from capacity.times import iso
from capacity.wording.changes import worded_change
from dashboard.history.expressions import Inside, TextInside
from dashboard.history.models import (
    NamespaceVersion,
    NodeVersion,
    PendingVersion,
    PodVersion,
    QueuedVersion,
    Version,
    WorkloadVersion,
)
from dashboard.history.versions import batches
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.view import ClusterView, last_up_to
from dashboard.queries.workloads import TOP_LEVEL, has_workloads

T = TypeVar("T")
Versions = QuerySet[Any]
DEFAULT_SPAN = timedelta(days=1)

# The versions of the workloads that moved the most, in the order of `workload_changes`. Only a version's first kind
# of GPU is seen here, so those of workloads that hold several are all given.
_MOVERS = """
    WITH by_kind AS (
        SELECT key, MIN(id) AS one, MAX(id) AS other, MAX(second) AS second,
            SUM(sign * held) AS held, SUM(sign * cpu) AS cpu, SUM(sign * memory) AS memory
        FROM ({ended} UNION ALL {begun}) AS versions GROUP BY key, model, part
    ), moves AS (
        SELECT key, MIN(one) AS one, MAX(other) AS other, MAX(second) AS second,
            SUM(ABS(held)) AS held, ABS(ROUND(SUM(cpu) * 1000)) AS cpu, ABS(SUM(memory)) AS memory
        FROM by_kind WHERE held <> 0 OR cpu <> 0 OR memory <> 0 OR second > 0 GROUP BY key
    ), largest AS (
        SELECT one, other FROM moves WHERE second = 0
        ORDER BY held DESC, cpu DESC, memory DESC, key LIMIT {most}
    )
    SELECT one, other FROM largest UNION ALL SELECT one, other FROM moves WHERE second > 0
"""


class Comparison(NamedTuple):
    since: datetime  # The time of the snapshot that was compared with.
    changes: list[ChangeRow]


def changes_since(view: ClusterView, since: datetime | None = None) -> Comparison:
    """Against the last snapshot up to `since`, or the oldest one kept if that is later."""
    now, good = view.snapshot.taken_at, view.cluster.snapshots.filter(ok=True).order_by("taken_at")
    if since and since > now and not view.is_latest:
        raise FieldError("since", f"is after the snapshot that it would be compared with, {iso(now)}")
    earlier = last_up_to(good.filter(taken_at__lte=now), since or now - DEFAULT_SPAN) or good[0]
    then = ClusterView(view.cluster, earlier, view.scope)
    changes = large_read((_compared, then.key, view.key), lambda: _compared(then, view), needs_place=is_large(view))
    return Comparison(earlier.taken_at, changes)


def _compared(then: ClusterView, now: ClusterView) -> list[ChangeRow]:
    owner, differing = _owner(then), partial(_differing, then, now)
    if has_workloads(then):
        holdings = _of_movers(then, *differing(WorkloadVersion))
    else:
        holdings = [_of_pods(side, owner) for side in differing(PodVersion)]
    namespaces = (dict(side.values_list("key", "data")) for side in differing(NamespaceVersion))
    pending = (side.filter(flagged=False) for side in differing(PendingVersion))  # The others have rows of their own.
    changes = [
        *node_changes(*_nodes(*differing(NodeVersion))),
        *namespace_changes(*(from_plain(side, dict[str, NamespaceRequests]) for side in namespaces)),
        *never_fit_changes(_never_fit(then, owner), _never_fit(now, owner)),
        *demand_changes("pending", *map(_requests, pending)),
        *demand_changes("queued", *map(_requests, differing(QueuedVersion))),
        *workload_changes(*holdings),
    ]
    return [worded_change(change) for change in in_order(changes)]


def _differing(then: ClusterView, now: ClusterView, model: type[Version]) -> tuple[Versions, Versions]:
    """Those that have ended, and those that have begun."""
    start, end = then.snapshot.taken_at, now.snapshot.taken_at
    # Not `until__lte`, for which SQLite would read all that ended between the two.
    return then.versions(model).exclude(until__gt=end), now.versions(model).filter(since__gt=start)


def _decoder(kind: type[T]) -> Callable[[str], T]:
    """Thousands of rows have the same few sizes."""
    return cache(msgspec.json.Decoder(kind, dec_hook=decode_hook).decode)


def _json(name: str) -> Cast:
    return Cast(Inside.data(name), TextField())


def _nodes(*sides: Versions) -> Iterator[dict[str, NodeFacts]]:
    sizes, counts = _decoder(Resources), _decoder(list[GpuFacts])
    parts = [*map(_json, ("allocatable", "gpus", "autoscaled"))]
    before, after = ({*side.values_list("key", "pool", "state", *parts)} for side in sides)
    for rows in (before - after, after - before):
        yield {
            name: NodeFacts(name, pool or None, state, sizes(allocatable), counts(gpus), autoscaled == "true")
            for name, pool, state, allocatable, gpus, autoscaled in rows
        }


def _requests(side: Versions) -> list[Request]:
    sizes, rows = _decoder(Resources), side.values_list("namespace", _json("requests")).annotate(Count("digest"))
    return [Request(namespace, sizes(requests), times) for namespace, requests, times in rows]


def _owner(then: ClusterView) -> Expression:
    """A pod's workload. An earlier release stored only direct owners, and both sides must go by the same."""
    if has_workloads(then):
        return Cast(TOP_LEVEL, TextField())
    alone = Concat(Value("Pod/"), TextInside.data("name"), output_field=TextField())
    return Coalesce(NullIf("workload", Value("")), alone, output_field=TextField())


def _never_fit(view: ClusterView, owner: Expression) -> list[NeverFit]:
    pods = view.versions(PendingVersion).filter(flagged=True).values_list("namespace", owner, "key")
    return [NeverFit(namespace, workload, key.removeprefix(f"{namespace}/")) for namespace, workload, key in pods]


def _of_pods(side: Versions, owner: Expression) -> list[Holding]:
    sizes, counts = _decoder(Resources), _decoder(list[HeldGpus])
    pods = side.exclude(node="").values_list("namespace", owner, _json("requests"), _json("gpus"))
    return [
        Holding(namespace, workload, sizes(requests), [(each, each.count) for each in counts(gpus)])
        for namespace, workload, requests, gpus in pods.iterator()
    ]


def _of_movers(then: ClusterView, ended: Versions, begun: Versions) -> list[list[Holding]]:
    """The database ranks them, since every workload may have been replaced."""
    try:
        (before, some), (after, others) = _figures(ended, -1), _figures(begun, 1)
    except EmptyResultSet:  # The reader may see no namespace.
        return [[], []]
    with connection.cursor() as cursor:
        cursor.execute(_MOVERS.format(ended=before, begun=after, most=MOVERS), (*some, *others))
        found = [*{pk for pair in cursor.fetchall() for pk in pair}]
    sides: list[list[Holding]] = [[], []]
    for ids in batches(found):
        for since, data in WorkloadVersion.objects.filter(pk__in=ids).values_list("since", "data"):
            row = from_plain(data, WorkloadFacts)
            held = Holding(row.namespace, row.ref, row.requested, [(each, each.requested) for each in row.gpus])
            sides[since > then.snapshot.taken_at].append(held)
    return sides


def _figures(side: Versions, sign: int) -> tuple[str, Sequence[Any]]:
    def number(*path: str) -> Coalesce:
        return Coalesce(Cast(Inside.data(*path), FloatField()), 0.0)

    # Columns spare most rows a look into their `data`.
    unit, profile = (TextInside.data("gpus", "0", name) for name in ("unit", "profile"))
    rows = side.values(
        *("id", "key", "model"),
        sign=Value(sign),
        part=Case(When(~Q(model="") & ~Q(Exact(unit, "card")), then=Concat(unit, profile)), output_field=TextField()),
        held=Case(When(state__in=WAITING, then=number("requested_gpus")), default=Cast("gpus", FloatField())),
        second=Case(When(gpus__gt=1, then=number("gpus", "1", "requested")), default=0.0),
        cpu=number("requested", CPU),
        memory=number("requested", MEMORY),
    )
    return rows.query.sql_with_params()
