"""A long history, written straight into the tables: taking 105,000 snapshots would take days."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Case, F, QuerySet, When
from django.db.models.functions import Least
from django.db.models.lookups import Exact
from msgspec.structs import replace

from capacity.cluster.codec import pack, unpack
from capacity.cluster.runs import Run
from capacity.report.starts import Starts
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.serialization import to_json, to_plain
from capacity.simulation.starts.estimator import MOST_RUNS, StartEstimator
from capacity.timeseries.sample import EMPTY, Sample
from dashboard.history import demand
from dashboard.history.bulk import as_text, insert
from dashboard.history.models import (
    VERSIONED,
    Cluster,
    DemandSample,
    LedgerDay,
    PodVersion,
    Point,
    RunRecord,
    Snapshot,
    StateCache,
    WaitDay,
    WorkloadSpan,
    WorkloadWait,
)
from dashboard.history.models.workload_ledger import OPEN
from dashboard.history.starts import past_runs, save_starts
from dashboard.history.workload_ledger import covered_until

HOUR, DAY, YEAR = timedelta(hours=1), timedelta(days=1), timedelta(days=365)


def _times(end: datetime, interval: timedelta) -> Iterator[tuple[datetime, int]]:
    """Each point that retention would have left, with its span."""
    time = (end - YEAR).replace(hour=0, minute=0, second=0, microsecond=0)
    while time < end:
        age = end - time
        step = DAY if age > settings.KEEP_HOURLY_POINTS else HOUR if age > settings.KEEP_EVERY_POINT else interval
        yield time, 0 if step == interval else int(step.total_seconds())
        time += step


def _text(value: object) -> str:
    return to_json(value).decode()


def _varied(values: Sample, factor: float) -> Sample:
    return replace(values, requested={name: round(held * factor) for name, held in (values.requested or {}).items()})


def add_a_year_of_series(cluster: Cluster, interval: timedelta) -> None:
    """Every series changes at every point, which is the most that can be stored."""
    dice, end = random.Random(0), cluster.snapshots.earliest("taken_at").taken_at
    times = list(_times(end, interval))
    for series in (each for each in cluster.series.all() if each.latest):
        points = []
        for time, span in times:
            values = _varied(series.latest, 1 - 0.3 * (end - time) / YEAR - 0.1 * dice.random())
            folded = {"low": _varied(values, 0.9), "mean": values, "high": _varied(values, 1.1)} if span else None
            points.append((series.pk, as_text(time), _text(values), span, span, folded and _text(folded)))
        insert(Point._meta.db_table, ("series_id", "time", "values", "span", "covered", "folded"), points)
        sums = _text(EMPTY.accrue(series.latest, DAY.total_seconds()))
        days = ((series.pk, (end - ago * DAY).date(), DAY.total_seconds(), sums) for ago in range(1, YEAR.days))
        insert(LedgerDay._meta.db_table, ("series_id", "day", "covered", "sums"), days)
    DemandSample.objects.filter(cluster=cluster).delete()
    assert cluster.latest
    demand.samples_until(cluster, cluster.latest.taken_at)  # As each hour's first snapshot would have.


def add_ended_rows(cluster: Cluster, interval: timedelta, span: timedelta, whole_at: Sequence[timedelta]) -> None:
    """A snapshot for each interval of the span, at which as many rows ended as at the last one.

    Each snapshot has all of today's keys. To save room, only those of the ages `whole_at` have the rows' `data`.
    """
    first, last = cluster.snapshots.earliest("taken_at"), cluster.snapshots.latest("taken_at")
    steps = range(span // interval, 0, -1)
    times = {step: first.taken_at - step * interval for step in steps}
    whole = [min(math.ceil((first.taken_at - last.taken_at + age) / interval), steps[0]) for age in whole_at]
    Snapshot.objects.bulk_create(
        Snapshot(cluster=cluster, taken_at=each, ok=True, totals=first.totals) for each in times.values()
    )
    most = PodVersion.objects.filter(cluster=cluster, until=last.taken_at).count()
    for model in VERSIONED:
        rows = model.objects.filter(cluster=cluster)
        oldest, ended = rows.filter(since=first.taken_at), min(rows.filter(until=last.taken_at).count(), most)
        if not ended:
            oldest.update(since=times[steps[0]])
            continue
        life = max(round(oldest.count() / ended), 1)  # In steps. Each row is replaced when its `phase` comes round.
        changed = {"since": "%s", "until": "%s", "data": "CASE WHEN %s THEN data ELSE '{}' END"}
        past = [
            (as_text(times[min(step + life, steps[0])]), as_text(times[step]), is_whole, step % life)
            for step in steps[1:]
            for is_whole in [any(step < each <= step + life for each in whole)]
        ]
        phases = (
            When(Exact(F("id") % life, step % life), then=times[min(step, steps[0])]) for step in range(1, life + 1)
        )
        _copy(oldest, changed, past, life)
        oldest.update(since=Case(*phases))


def add_ended_work(cluster: Cluster, interval: timedelta, span: timedelta) -> None:
    """For each interval of the span, a hundredth of the runs, and the spans and waits of the last snapshot."""
    first, *_, last = taken = list(cluster.snapshots.order_by("taken_at"))
    steps, seconds = range(span // interval, 0, -1), interval.total_seconds()
    times = {step: first.taken_at - step * interval for step in steps}

    runs = RunRecord.objects.filter(cluster=cluster)
    renamed = {"key": "key || %s", "top_level": "top_level || %s", "submitted": "%s", "finished": "%s", "data": "'{}'"}
    ended = [(f"-{step}", f"-{step}", as_text(time - HOUR), as_text(time), step % 100) for step, time in times.items()]
    _copy(runs, renamed, ended, phases=100)

    spans, clock = WorkloadSpan.objects.filter(cluster=cluster), covered_until(cluster, first.taken_at)
    spans.update(start=F("start") + clock, end=Least(F("end") + clock, OPEN))
    timed = {"since": "%s", "start": "%s", "end": "%s", "downsampled": "%s"}
    recent = [step for step in steps if step * interval <= settings.KEEP_EVERY_POINT]
    days = steps[: len(steps) - len(recent) : DAY // interval]  # Retention leaves one span a day for a workload.
    for rows, some, length in (
        (spans.filter(end=OPEN), days, DAY),
        (spans.filter(since=last.taken_at), recent, interval),
    ):
        starts = {step: clock - step * seconds for step in some}
        past = [(as_text(times[step]), at, at + length.total_seconds(), some is days, 0) for step, at in starts.items()]
        _copy(rows, timed, past)

    waits = WorkloadWait.objects.filter(cluster=cluster)
    latest = waits.order_by("-pk").values("pk")[: waits.count() // (len(taken) - 1)]
    _copy(waits.filter(pk__in=latest), {"day": "%s"}, [(time.date().isoformat(), 0) for time in times.values()])
    dates = sorted({time.date() for time in times.values()} - {first.taken_at.date(), last.taken_at.date()})
    _copy(WaitDay.objects.filter(cluster=cluster), {"day": "%s"}, [(day.isoformat(), 0) for day in dates])


@transaction.atomic
def add_run_times(cluster: Cluster, interval: timedelta) -> None:
    """What a start is estimated from: the latest finished runs, the ages of those under way, and a track record.

    A made-up dump starts all its runs at once. Here they last as long as they would if a hundredth ended each interval.
    """
    finished = RunRecord.objects.filter(cluster=cluster).exclude(finished=None).order_by("-finished", "key")
    if not (empty := [record for record in finished[:MOST_RUNS] if not record.data]):
        return
    stored, dice = StateCache.objects.get(cluster=cluster), random.Random(0)
    state = unpack(bytes(stored.data))
    assert state

    def lasting_until(run: Run, end: datetime) -> Run:
        started = end - dice.expovariate(1 / 100) * interval
        return replace(run, submitted=started - dice.expovariate(1) * interval, started=started)

    originals = {run.key: run for run in state.runs}
    for record in empty:
        assert record.finished
        run = lasting_until(originals[record.key.rpartition("-")[0]], record.finished)
        workload = replace(run.workload, name=record.key.rpartition("/")[2])
        record.data = to_plain(replace(run, workload=workload, top_level=record.top_level, finished=record.finished))
    RunRecord.objects.bulk_update(empty, ["data"], batch_size=500)

    runs = (lasting_until(run, state.taken_at) if run.started and not run.finished else run for run in state.runs)
    state = replace(state, runs=tuple(sorted(runs, key=lambda run: (run.submitted, run.key))))
    stored.data = pack(state)
    stored.save()
    estimator = StartEstimator(SchedulerSnapshot.of(state), past_runs(cluster, state.taken_at))
    save_starts(cluster, state.taken_at, Starts(track_record=estimator.track_record))


def _copy(rows: QuerySet[Any], changed: Mapping[str, str], copies: Sequence[Sequence[object]], phases: int = 1) -> None:
    """Each copy has the parameters of the `changed` columns' SQL, and then the phase of the rows that it takes."""
    meta, (keys, given) = rows.model._meta, rows.values("pk").query.sql_with_params()
    values = changed | {
        each.column: f'"{each.column}"' for each in meta.concrete_fields[1:] if each.column not in changed
    }
    columns = ", ".join(f'"{name}"' for name in values)
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "postgresql":  # Checking the foreign key would take most of the time.
            cursor.execute("SET LOCAL session_replication_role = replica")
        seed = f"SELECT *, id %% {phases} AS phase FROM {meta.db_table} WHERE id IN ({keys})"
        cursor.execute(f"CREATE TEMPORARY TABLE seed AS {seed} ORDER BY phase, id", given)
        cursor.execute("CREATE INDEX seed_by_phase ON seed (phase)")
        cursor.execute("ANALYZE seed")
        select = f"SELECT {', '.join(values.values())} FROM seed WHERE phase = %s"
        cursor.executemany(f"INSERT INTO {meta.db_table} ({columns}) {select}", copies)
        cursor.execute("DROP TABLE seed")


def add_history(cluster: Cluster, interval: timedelta, span: timedelta, whole_at: Sequence[timedelta]) -> None:
    add_ended_work(cluster, interval, span)
    add_ended_rows(cluster, interval, span, whole_at)
