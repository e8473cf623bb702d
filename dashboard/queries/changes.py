"""Comparing two snapshots, by reading only the versions that one has and the other lacks."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Count, Expression, QuerySet, TextField, Value
from django.db.models.functions import Cast, Coalesce, Concat, NullIf

from capacity.errors import FieldError
from capacity.report.diff import (
    MOVERS,
    ChangeRow,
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
from capacity.report.workloads import WorkloadFacts
from capacity.resources import Resources
from capacity.serialization import decode_hook, from_plain
from capacity.times import iso
from capacity.wording.changes import worded_change
from dashboard.history.bulk import room_to_group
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
_NODE_DECODER = msgspec.json.Decoder(NodeFacts, dec_hook=decode_hook)

# The versions of the workloads that moved the most, in the order of `workload_changes`, and of all that hold several
# kinds of GPU. A workload has at most one version on each side.
_MOVERS = """
    WITH moves AS (
        SELECT key, MIN(id) AS one, MAX(id) AS other, COUNT(held_kind) = COUNT(*) AS is_ranked,
            CASE WHEN MIN(held_kind) = MAX(held_kind) THEN ABS(SUM(sign * held_gpus)) ELSE SUM(held_gpus) END AS gpus,
            ABS(SUM(sign * held_millicores)) AS cpu, ABS(SUM(sign * held_memory)) AS memory
        FROM ({ended} UNION ALL {begun}) AS versions GROUP BY key
    ), moved AS (
        SELECT * FROM moves WHERE gpus + cpu + memory > 0 OR NOT is_ranked
    ), largest AS (
        SELECT one, other FROM moved WHERE is_ranked ORDER BY gpus DESC, cpu DESC, memory DESC, key LIMIT {most}
    )
    SELECT one, other FROM largest UNION ALL SELECT one, other FROM moved WHERE NOT is_ranked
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
    """Those whose facts may differ. Most versions differ only in what pods request."""
    before, after = ({facts or pk: pk for facts, pk in side.values_list("facts", "pk")} for side in sides)
    for own, other in ((before, after), (after, before)):
        found = (NodeVersion.objects.filter(pk__in=ids) for ids in batches([own[each] for each in own.keys() - other]))
        texts = (row for rows in found for row in rows.values_list("key", Cast("data", TextField())))
        yield {key: _NODE_DECODER.decode(text) for key, text in texts}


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
    with room_to_group(), connection.cursor() as cursor:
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
    held = "held_kind", "held_gpus", "held_millicores", "held_memory"
    return side.values("id", "key", *held, sign=Value(sign)).query.sql_with_params()
