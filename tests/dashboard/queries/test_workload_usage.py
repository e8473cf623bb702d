import csv
import io
import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import msgspec
import pytest
from django.db import transaction

from capacity.cluster.measurements import CardSample, GpuSamples
from capacity.timeseries.chargeback.rows import row_of
from capacity.timeseries.time_range import TimeRange, midnight
from dashboard.history import usage_days
from dashboard.history.clusters import real_cluster
from dashboard.history.ingest import take_snapshot
from dashboard.history.models import UsageDay, WaitDay, WorkloadSpan, WorkloadWait
from dashboard.history.retention import apply_retention
from dashboard.history.usage_days import add_up_days
from dashboard.queries import cache, packed_usage
from dashboard.queries.scope import WHOLE_CLUSTER, Scope
from dashboard.queries.tables import USAGE
from dashboard.queries.usage import usage_of, usage_rows
from tests.dashboard.queries.test_usage import A, B, at, usage
from tests.support.add_ons import cluster_queue, flavor, local_queue, workload
from tests.support.objects import NOW, cluster_of, namespace, pod
from tests.support.runs import became, born, hour, job, job_pod, kueue_run

ADA = {"user": "ada"}
TRAIN = pod("train-0", "a", cpu=4, gpus=3, owner="Job/train", labels=ADA)
SITE = pod("site", "a", cpu=1, gpus=1, namespace="web", labels=ADA)
FIGURES = ["gpu_hours", "core_hours", "pending_gpu_hours", "queued_gpu_hours", "never_fit_gpu_hours", "pods_started"]


def table(reply, field="gpu_hours"):
    rows = (row for row in reply["results"] if row[field] and row["holder"] != "unallocated")
    return {row["workload"] or row["owner"] or row["namespace"]: row[field] for row in rows}


def sums(reply):
    found = Counter()
    for row in reply["results"]:
        found.update({(name, row["resource"], row["model"]): row[name] for name in FIGURES})
    return dict(+found)


def test_usage_by_workload_and_by_owner(store, api, client, settings):
    settings.USAGE = replace(settings.USAGE, prices={"h100": 2}, team_label="team")
    for hours, team in ((0, "red"), (12, "blue"), (24, "blue")):
        cluster = store(A, TRAIN, SITE, pod("lone", "a", gpus=2), namespace("ml", team=team), hours=hours)
    assert WorkloadSpan.objects.count() == 5  # Nothing is written while nothing changes.
    assert table(usage(api, 0, 24, by="owner"), "cost") == {"ada": 192, "ml": 48}  # That of one team.
    rows = usage(api, 0, 24, by="workload", workload="Job/train", model="h100")["results"]
    assert [(row["team"], row["owner"], row["gpu_hours"]) for row in rows] == [("blue", "ada", 36), ("red", "ada", 36)]
    sheet = client.get("/api/v1/usage/?by=workload&owner=ada&namespace=web&format=csv").text
    assert [(row["workload"], row["holder"]) for row in csv.DictReader(io.StringIO(sheet))] == [
        ("Pod/site", "workload")
    ] * 2
    narrow = usage_of({cluster: Scope(("web",))}, TimeRange(NOW, hour(24)), "owner").rows("owner")
    assert [(row.name or row.holder, row.gpu_hours) for row in narrow if row.model] == [
        ("ada", 24),
        ("others", 120),
        ("unallocated", 48),
    ]


def test_workloads_add_up_to_their_namespaces_in_any_range_and_after_retention(store, api):
    rng, held = random.Random(5), {}
    queue = flavor(), cluster_queue(h100=2), local_queue()
    for number, time in enumerate(sorted(rng.sample(range(300), 14))):
        held[time / 4] = gpus = None if number == 6 else rng.randint(0, 4)
        others = SITE, pod("next", gpus=rng.choice((2, 8, 9))), workload("queued", (rng.randint(1, 3), 1))
        own = [job_pod(f"p{number}-{each}", "Job/p", time / 4, gpus=1, cpu="300m") for each in range(gpus or 0)]
        cluster = store(*[] if gpus is None else [A, B, *queue, *own, *rng.sample(others, 2)], hours=time / 4)
    known = [(a, b) for a, b in pairwise(held) if None not in (held[a], held[b])]

    def check(start, end):
        reply = usage(api, start, end, by="workload")
        assert table(reply).get("Job/p", 0) == sum(held[a] * max(min(b, end) - max(a, start), 0) for a, b in known)
        assert "namespace" not in {row["holder"] for row in reply["results"]}
        for each in (reply, usage(api, start, end, by="owner")):
            assert sums(each) == pytest.approx(sums(usage(api, start, end)), abs=0.001)

    for start, end in [(-12, 84), *(sorted(rng.sample(range(-5, 80), 2)) for _ in range(5))]:
        check(start, end)
    before = WorkloadSpan.objects.count()
    for _ in range(2):
        apply_retention(cluster := store(A, hours=24 * 20 + _), NOW + timedelta(days=20))
    assert WorkloadSpan.objects.count() < before
    check(-12, 12)
    check(12, 60)
    store(A, hours=24 * 200)
    apply_retention(cluster := real_cluster("prod"), NOW + timedelta(days=200))
    assert not UsageDay.objects.filter(day__lt=hour(24 * 100).date()).exists()
    assert not WorkloadSpan.objects.filter(cluster=cluster).exists() and not WorkloadWait.objects.exists()
    old = usage(api, -12, 60, by="workload")
    assert {*table(old)} == {"ml", "web"} and sums(old) == sums(usage(api, -12, 60))


def test_days_that_are_added_up_give_the_same_rows_as_their_spans_and_waits(db, api, settings):
    settings.USAGE, rng = replace(settings.USAGE, team_label="team"), random.Random(1)

    def add(hours):
        status = {"startTime": at(hours - 1)}
        jobs = [
            job_pod(f"p{hours}-{n}", f"Job/{rng.choice('ab')}", hours - 1 - rng.random(), gpus=n % 2, status=status)
            for n in range(4)
        ]
        team = namespace("ml", team="red" if hours < 40 else "blue")
        card = CardSample("GPU-0", index="0", hosts=("a",), pods=(("ml", "train-0"),), utilization=hours % 4 / 4)
        state = cluster_of(A, TRAIN, SITE, team, pod("next", gpus=8), *jobs)
        seen = msgspec.structs.replace(state, taken_at=hour(hours), gpu_samples=GpuSamples((card,), 3600))
        take_snapshot(real_cluster("prod"), lambda _: seen, hour(hours))

    def answers():
        cache.clear()
        ranges = [
            TimeRange(hour(start), hour(end)) for start, end in ((-36, 99), (12, 60), (5, 65), (13, 14), (36, 99))
        ]
        return [
            usage_of({real_cluster("prod"): scope}, period, by).rows(by)
            for period, scope in zip(ranges, [WHOLE_CLUSTER] * 4 + [Scope(("web",))], strict=True)
            for by in ("workload", "owner")
        ]

    for hours in range(0, 100, 9):
        add(hours)
        if hours in (18, 45, 54, 72):
            add_up_days(real_cluster("prod"), NOW.date())
    from_days = answers()
    assert UsageDay.objects.values("day").distinct().count() == 4
    assert any(row.wait_p95 for row in from_days[2]) and any(row.used_gpu_hours for row in from_days[2])
    UsageDay.objects.all().delete()
    assert answers() == from_days
    add_up_days(real_cluster("prod"), NOW.date())
    WorkloadSpan.objects.all().delete()
    WorkloadWait.objects.all().delete()
    assert answers()[2:4] == from_days[2:4]  # Those of whole days.


def test_the_hours_of_today_that_are_added_up_give_the_same_rows_as_their_spans_and_waits(store):
    rng, ranges = random.Random(3), [(-36, 99), (12, 15), (12, 17), (13, 99), (12, 36)]

    def marks():
        return set(UsageDay.objects.filter(namespace="", part__endswith="hours").values_list("part", flat=True))

    for hours in (10, 12.5, 15, 15.5, 17.25, 17.5, 20, 37):  # Midnight is at 12 and 36.
        status = {"startTime": at(hours - 0.1)}
        jobs = [
            job_pod(f"p{hours}-{n}", f"Job/{rng.choice('ab')}", hours - 1 - rng.random(), gpus=n % 2, status=status)
            for n in range(4)
        ]
        cluster = store(A, TRAIN, SITE, *jobs, hours=hours)
        if hours in (15, 17.25, 37):
            add_up_days(cluster, NOW.date())
            assert marks() == {f"{int(hours - 12) % 24} hours"}
        with_blocks = [split_rows(cluster, *each) for each in ranges]
        with transaction.atomic():
            UsageDay.objects.all().delete()
            assert [split_rows(cluster, *each) for each in ranges] == with_blocks
            transaction.set_rollback(True)
    assert any(row.wait_p95 for row in with_blocks[0][0])


@pytest.fixture
def three_weeks(store, settings):
    """A snapshot every 41 hours, each with new pods. The team of `ml` changes on the ninth day."""
    settings.USAGE, rng = replace(settings.USAGE, team_label="team"), random.Random(2)
    for hours in range(0, 24 * 22, 41):
        status = {"startTime": at(hours - 1)}
        jobs = [
            job_pod(f"p{hours}-{n}", f"Job/{rng.choice('abc')}", hours - 1 - rng.random(), gpus=n % 2, status=status)
            for n in range(3)
        ]
        cluster = store(A, TRAIN, SITE, namespace("ml", team="red" if hours < 200 else "blue"), *jobs, hours=hours)
    return cluster


def split_rows(cluster, start, end):
    cache.clear()
    return [
        usage_of({cluster: scope}, TimeRange(hour(start), hour(end)), by).rows(by)
        for scope, by in ((WHOLE_CLUSTER, "workload"), (WHOLE_CLUSTER, "owner"), (Scope(("web",)), "workload"))
    ]


def test_blocks_of_days_give_the_same_rows_as_their_spans_and_waits(three_weeks):
    ranges = (-36, 600), (5, 470), (36, 420), (100, 330)
    from_spans = [split_rows(three_weeks, *each) for each in ranges]
    assert {row.team for row in from_spans[1][0] if row.workload == "Job/train"} == {"red", "blue"}
    assert {row.namespace for row in from_spans[1][2]} == {"web", None}
    add_up_days(three_weeks, NOW.date())
    stored = UsageDay.objects.count()
    assert [split_rows(three_weeks, *each) for each in ranges] == from_spans

    UsageDay.objects.filter(part__contains="days").delete()  # As the release with only single days stored them.
    assert split_rows(three_weeks, *ranges[1]) == from_spans[1]
    for _ in range(2):
        add_up_days(three_weeks, NOW.date())
        assert UsageDay.objects.count() == stored
    nobody = usage_of({three_weeks: Scope(())}, TimeRange(hour(5), hour(470)), "workload").rows("workload")
    assert {row.holder for row in nobody} == {"others", "unallocated"}


def test_days_are_read_from_the_longest_block_that_has_them(three_weeks):
    add_up_days(three_weeks, NOW.date())
    first = UsageDay.objects.filter(part="9 days").earliest("day").day
    start = (midnight(first) - NOW) / timedelta(hours=1)
    before = split_rows(three_weeks, start, start + 9 * 24)
    UsageDay.objects.exclude(part="").exclude(part="3 days").exclude(part__startswith="9 days").delete()
    WorkloadSpan.objects.all().delete()
    assert split_rows(three_weeks, start, start + 9 * 24)[2] == before[2]  # The team of `web` never changes.


def test_retention_takes_no_more_and_no_less_from_a_block_than_its_old_days(three_weeks, settings):
    add_up_days(three_weeks, NOW.date())
    oldest = UsageDay.objects.filter(part="9 days").earliest("day").day + timedelta(days=1)
    start, now = (midnight(oldest) - NOW) / timedelta(hours=1), three_weeks.latest.taken_at
    kept = split_rows(three_weeks, start, 600)
    settings.KEEP_RUNS = now - midnight(oldest)
    apply_retention(three_weeks, now)
    assert UsageDay.objects.earliest("day").day == oldest
    assert split_rows(three_weeks, start, 600) == kept
    with_blocks = split_rows(three_weeks, -36, 600)
    UsageDay.objects.all().delete()
    assert split_rows(three_weeks, -36, 600) == with_blocks


def test_a_block_that_expires_while_it_is_read_leaves_its_later_days(three_weeks, monkeypatch):
    add_up_days(three_weeks, NOW.date())
    first = UsageDay.objects.filter(part="9 days").earliest("day").day
    before, room_to_group = split_rows(three_weeks, -36, 600), usage_days.room_to_group

    def after_retention():
        UsageDay.objects.filter(day__lte=first).delete()
        return room_to_group()

    monkeypatch.setattr(usage_days, "room_to_group", after_retention)
    assert split_rows(three_weeks, -36, 600) == before


def test_cached_rows_are_filtered_sorted_and_paged_like_fresh_ones(three_weeks, monkeypatch):
    clusters, period = {three_weeks: WHOLE_CLUSTER}, TimeRange(hour(5), hour(600))
    fresh = usage_of(clusters, period, "workload").rows("workload")
    asked = {}, {"ordering": "-wait_p95,name"}, {"team": "red"}, {"team": "blue"}, {"search": "no-such"}

    def cached(given):
        return packed_usage.selected(usage_rows(clusters, usage_of(clusters, period), "workload"), given)

    for given in asked:
        assert list(cached(given)) == USAGE.filter(fresh, given)
    unpacked = []
    monkeypatch.setattr(packed_usage, "row_of", lambda *given: unpacked.append(given) or row_of(*given))
    assert cached(asked[1])[2:4] == USAGE.filter(fresh, asked[1])[2:4]
    assert len(unpacked) == 2


def test_a_job_that_is_never_idle_can_rank_first_for_waste(db, api, client, settings):
    settings.USAGE = replace(settings.USAGE, prices={"h100": 2})
    state = cluster_of(A, TRAIN, SITE)
    for hours, busy in ((0, 0.1), (0.5, 0.3), (1, None), (2, 0.2), (3, 0.9)):
        holders = [(("ml", "train-0"), busy)] * 3 + [(("web", "site"), 0)]
        cards = (
            CardSample(f"GPU-{n}", index=str(n), hosts=("a",), pods=(holder,), utilization=use, quiet=not use)
            for n, (holder, use) in enumerate(holders)
        )
        samples = GpuSamples(tuple(cards), 3600) if busy else None
        seen = msgspec.structs.replace(state, taken_at=hour(hours), gpu_samples=samples)
        take_snapshot(real_cluster("prod"), lambda _, seen=seen: seen, hour(hours))
    assert WorkloadSpan.objects.filter(workload="Job/train").exclude(used=None).count() == 2
    first, second, *_ = usage(api, 0, 3, by="workload", ordering="-unused_gpu_hours")["results"]
    figures = [
        "workload",
        "gpu_hours",
        "used_gpu_hours",
        "unused_gpu_hours",
        "utilization",
        "unused_cost",
        "idle_gpu_hours",
    ]
    assert [first[name] for name in figures] == ["Job/train", 9, 1.2, 4.8, 0.2, 9.6, 0]
    assert [second[name] for name in figures] == ["Pod/site", 3, 0, 2, 0, 4, 2]
    assert table(usage(api, 0, 3), "unused_gpu_hours") == {"ml": 4.8, "web": 2}
    assert "15% busy: 6.8 GPU-hours went unused, worth 13.60 USD" in client.get("/clusters/prod/usage/").text
    theirs = usage_of({real_cluster("prod"): Scope(("web",))}, TimeRange(NOW, hour(3))).rows("namespace")
    assert [row.unused_gpu_hours for row in theirs if row.model] == [2, None, None]
    points = api("trends/", model="h100", namespace="ml", workload="Job/train")["points"]
    assert [(each["requested"], each["used"]) for each in points] == [(3, use) for use in (0.6, 0.6, None, 0.6, 2.7)]
    assert [each["used"] for each in api("trends/", model="h100")["points"]] == [0.3, 0.9, None, 0.6, 2.7]


def test_total_waits_start_at_submission_but_not_for_a_pod_that_replaces_another(store, api):
    def started(name, owner, created, gpus=2):
        return job_pod(name, owner, created, gpus=gpus, status={"startTime": at(created + 0.1)})

    queued = kueue_run("queued", -2, became("Admitted", 0.4)), started("queued-0", "Job/queued", 0.4)
    again = kueue_run("again", -50, became("Requeued", -0.5), became("Admitted", 0.4))
    items = A, *queued, again, started("again-0", "Job/again", 0.4), job("retried", 0)
    lone = pod("lone", "a", gpus=1, metadata=born(0.2), status={"startTime": at(0.4)})
    store(A, hours=0)
    store(*items, lone, started("retried-0", "Job/retried", 0.1), hours=1)
    store(*items, started("retried-1", "Job/retried", 1.5), hours=2)
    reply = usage(api, 0, 2, by="workload")
    assert table(reply, "wait_p95") == {"Job/queued": 360, "Job/again": 360, "Job/retried": 360, "Pod/lone": 720}
    assert table(reply, "total_wait_p95") == {
        "Job/queued": 9000,
        "Job/again": 3600,
        "Job/retried": 720,
        "Pod/lone": 720,
    }
    assert table(reply, "total_wait_median")["Job/retried"] == 360
    assert table(usage(api, 0, 2), "total_wait_median") == {"ml": 720}
    WaitDay.objects.update(total_pods=None)  # As the first release stored them.
    cache.clear()
    assert [table(usage(api, 0, 2), name) for name in ("wait_median", "total_wait_median")] == [{"ml": 360}, {}]
