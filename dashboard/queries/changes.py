"""Comparing two snapshots, by reading only the versions that one has and the other lacks."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

import msgspec
from django.db.models import Case, Expression, F, FloatField, QuerySet, Sum, TextField, Value, When
from django.db.models.fields.json import KT
from django.db.models.functions import Abs, Cast, Coalesce, Concat, NullIf, Round

from capacity.errors import FieldError
from capacity.report.diff import (
    MOVERS,
    ChangeRow,
    NeverFit,
    NodeFacts,
    Request,
    demand_changes,
    in_order,
    label,
    namespace_changes,
    never_fit_changes,
    node_changes,
)
from capacity.report.namespaces import NamespaceRequests
from capacity.resources.names import CPU, MEMORY, from_number, to_number
from capacity.serialization import decode_hook
from capacity.times import iso
from capacity.wording.changes import worded_change
from dashboard.history.models import NamespaceVersion, NodeVersion, PendingVersion, PodVersion, QueuedVersion, Version
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.view import ClusterView, last_up_to
from dashboard.queries.workloads import TOP_LEVEL, has_workloads

T = TypeVar("T")
DEFAULT_SPAN = timedelta(days=1)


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
    owner = _owner(then)
    changes = [
        *node_changes(*_both(then, now, NodeVersion, NodeFacts)),
        *namespace_changes(*_both(then, now, NamespaceVersion, NamespaceRequests)),
        *never_fit_changes(_never_fit(then, owner), _never_fit(now, owner)),
        *demand_changes("pending", *(side.values() for side in _both(then, now, PendingVersion, Request))),
        *demand_changes("queued", *(side.values() for side in _both(then, now, QueuedVersion, Request))),
        *_workloads(then, now, owner),
    ]
    return [worded_change(change) for change in in_order(changes)]


def _differing(then: ClusterView, now: ClusterView, model: type[Version]) -> tuple[QuerySet[Any], QuerySet[Any]]:
    """Those that have ended, and those that have begun."""
    start, end = then.snapshot.taken_at, now.snapshot.taken_at
    # Not `until__lte`, for which SQLite would read all that ended between the two.
    return then.versions(model).exclude(until__gt=end), now.versions(model).filter(since__gt=start)


def _both(
    then: ClusterView, now: ClusterView, model: type[Version], row_type: type[T]
) -> tuple[dict[str, T], dict[str, T]]:
    # As text, so that the fields that `row_type` lacks are skipped rather than built.
    decode = msgspec.json.Decoder(row_type, dec_hook=decode_hook).decode
    before, after = (
        {key: decode(text) for key, text in side.values_list("key", Cast("data", TextField()))}
        for side in _differing(then, now, model)
    )
    return before, after


def _owner(then: ClusterView) -> Expression:
    """A pod's workload. An earlier release stored only direct owners, and both sides must go by the same."""
    if has_workloads(then):
        return Cast(TOP_LEVEL, TextField())
    alone = Concat(Value("Pod/"), KT("data__name"), output_field=TextField())
    return Coalesce(NullIf("workload", Value("")), alone, output_field=TextField())


def _never_fit(view: ClusterView, owner: Expression) -> list[NeverFit]:
    pods = view.versions(PendingVersion).filter(flagged=True).values_list("namespace", owner, "key")
    return [NeverFit(namespace, workload, key.removeprefix(f"{namespace}/")) for namespace, workload, key in pods]


def _workloads(then: ClusterView, now: ClusterView, owner: Expression) -> Iterator[ChangeRow]:
    """The database does the sums, since every pod may have been replaced."""
    sign = Case(When(since__gt=then.snapshot.taken_at, then=1), default=-1)

    def moved(resource: str) -> Round:
        asked = Coalesce(Cast(KT(f"data__requests__{resource}"), FloatField()), 0.0)
        return Round(Sum(asked * sign, output_field=FloatField()), 3)

    ended, begun = _differing(then, now, PodVersion)
    pods = (ended | begun).exclude(node="")

    def largest(pods: QuerySet[Any]) -> list[dict[str, Any]]:
        kind = {"unit": KT("data__gpus__0__unit"), "profile": KT("data__gpus__0__profile")}
        groups = pods.values("namespace", "model", owner=owner, **kind)
        moves = groups.annotate(held=Sum(F("gpus") * sign), cpu=moved(CPU), memory=moved(MEMORY))
        sizes = (Abs(name).desc() for name in ("held", "cpu", "memory"))
        return list(moves.order_by(*sizes, "namespace", "owner")[:MOVERS])

    # GPUs rank first, so the other pods need reading only if too few workloads moved any.
    moves = largest(pods.exclude(model="", gpus=0))
    if sum(bool(move["held"] and move["model"]) for move in moves) < MOVERS:
        moves = largest(pods)
    for move in moves:
        if move["held"] or move["cpu"] or move["memory"]:
            profile = None if move["profile"] == "null" else move["profile"]  # SQLite's word for JSON's null.
            yield ChangeRow(
                kind="workload",
                name=move["owner"],
                namespace=move["namespace"],
                gpus={label(move["model"], move["unit"], profile): int(move["held"])} if move["held"] else {},
                cpu=to_number(CPU, from_number(CPU, float(move["cpu"]))),
                memory=int(move["memory"]),
            )
