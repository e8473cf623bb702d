from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from capacity.resources.names import CPU
from capacity.times import iso
from capacity.timeseries.chargeback.rows import Grouping, UsageRow
from capacity.timeseries.time_range import DAY, TimeRange, parse_period
from capacity.wording import usage as words
from capacity.wording.units import gpu_name
from dashboard.access.visibility import visible_scopes
from dashboard.history.models import Cluster
from dashboard.queries.packed_usage import derived, selected
from dashboard.queries.parameters import OneOf, parse
from dashboard.queries.tables import USAGE, grouping_of
from dashboard.queries.usage import usage_of, usage_rows
from dashboard.queries.view import ClusterView
from dashboard.web.views.base import PAGE_SIZE, Context, Table, cluster_page

MONTHS_OFFERED, TILES = 3, 6
_QUERY = {"clusters": OneOf(("this", "all"), initial="this"), "show": OneOf(("gpus", "cpu"), initial="gpus")}
_STILL_OPEN = (
    "These figures may still grow: no interval is declared, so the last dump will count until the next one comes. "
    "An admin can declare one with “headroom cluster add NAME --interval SECONDS”."
)


class UsageLine(NamedTuple):
    row: UsageRow
    holder: str
    what: str
    held: str
    idle: str
    unmet: list[str]
    waits: list[tuple[str, str]]  # From submission; and for a node, if that is less.
    cost: str
    lost: str
    unused: str
    note: str


@cluster_page("usage", "usage")
def usage(request: HttpRequest, view: ClusterView) -> Context:
    given, latest = request.GET.dict(), view.snapshot.taken_at
    (scope, subject), by = parse(_QUERY, given).values(), grouping_of(given)
    clusters = visible_scopes(request) if scope == "all" else {view.cluster: view.scope}
    if given.get("at"):  # An age counts back from the snapshot on show.
        period = parse_period(given | {"at": ""}, latest, latest).until(latest)
    else:
        latest = max(each.latest.taken_at for each in clusters if each.latest)
        period = parse_period(given, timezone.now(), latest)
    found = usage_of(clusters, period)
    totals = found.rows("model")
    route = reverse("api:fleet-usage") if scope == "all" else reverse("api:usage", args=[view.cluster.name])
    has_gpus = any(row.resource != CPU for row in totals)
    of_cpu = subject == "cpu" or not has_gpus
    shown = usage_rows(clusters, found, by, ["cpu" if of_cpu else "gpus"])
    # The lede is about GPUs, and a table of CPU is no reason to read every workload's.
    of_gpus = usage_rows(clusters, found, "namespace", ["gpus"]) if of_cpu else shown
    lede, is_measured = derived(of_gpus, _summary)
    fixed = {"by": by, "to": iso(period.end), "from": iso(period.start)}
    table = Table.of(selected(shown, given), USAGE.query, given, route, PAGE_SIZE, **fixed)
    notes = [(each.cluster, words.coverage_note(each)) for each in found.coverage]
    notes += [(each.name, _STILL_OPEN) for each in clusters if _is_open(each, period)]
    held = [row for row in totals if row.holder == "everybody" and row.hours]
    return {
        "headline": words.usage_headline(totals),
        "lede": lede,
        "lost": words.lost_sentence(totals),
        "unused": words.unused_sentence(totals),
        "period": words.period_name(period),
        "months": _months(latest.date()),
        "notes": [f"{name}: {note}" if scope == "all" else note for name, note in notes if note],
        "scope": scope,
        "by": by,
        "groupings": [
            "namespace",
            *["team"] * bool(settings.USAGE.team_label),
            "owner",
            "workload",
            "model",
            *["cluster"] * (scope == "all"),
        ],
        "has_gpus": has_gpus,
        "of_cpu": of_cpu,
        "tiles": _lines([row for row in held if row.model][: TILES - 1] + [r for r in held if not r.model], totals),
        "untiled": len([row for row in held if row.model][TILES - 1 :]),
        "table": table,
        "anchor": "#ranking",  # On a phone, the tiles fill the screen above it.
        "lines": _lines(table.rows, totals, by),
        "currency": found.currency if not of_cpu and settings.USAGE.prices else "",
        "measured": is_measured and not of_cpu,
    }


def _summary(of_gpus: Sequence[UsageRow]) -> tuple[str, bool]:
    """The lede, and whether any use was measured."""
    return words.usage_lede(of_gpus), any(row.idle_gpu_hours is not None for row in of_gpus)


def _is_open(cluster: Cluster, period: TimeRange) -> bool:
    """Whether the next dump, however late, will add to the period."""
    is_waiting = not (cluster.is_regular or cluster.demo) and cluster.stale
    return is_waiting and cluster.latest is not None and cluster.latest.taken_at < period.end and period.seconds > 0


def _months(today: date) -> list[date]:
    months = [today.replace(day=1)]
    while len(months) < MONTHS_OFFERED:
        months.append((months[-1] - DAY).replace(day=1))
    return months


def _lines(rows: Sequence[UsageRow], totals: Sequence[UsageRow], by: Grouping = "model") -> list[UsageLine]:
    kinds = list({row.kind: None for row in totals if row.kind})
    return [
        UsageLine(
            row,
            words.holder_name(row),
            gpu_name(row.kind, kinds) if row.kind else "CPU" if row.resource == CPU else "No one model",
            words.hours(row.hours),
            words.hours(row.idle_gpu_hours if row.gpu_hours and row.holder != "unallocated" else 0),
            [words.hours(each) for each in (row.pending_gpu_hours, row.queued_gpu_hours, row.never_fit_gpu_hours)],
            [words.waits(row.total_wait_median, row.wait_median), words.waits(row.total_wait_p95, row.wait_p95)],
            words.money(row.cost) if row.gpu_hours else "–",
            words.hours(row.lost_gpu_hours) if row.lost_gpu_hours else "",
            words.hours(row.unused_gpu_hours if row.gpu_hours and row.holder != "unallocated" else 0),
            words.holder_note(row, by),
        )
        for row in rows
    ]
