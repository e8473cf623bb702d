"""A replay of the server's record of runs."""

from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from msgspec.structs import replace

from capacity.simulation.replay.query import ReplayQuery
from capacity.simulation.replay.result import Replay
from capacity.simulation.replay.run import replay_runs
from capacity.wording.replays import worded_replay
from dashboard.history.models import RunRecord
from dashboard.history.runs import recorded_runs
from dashboard.queries.parameters import Parameter
from dashboard.queries.simulations import WorkBudget, scheduler_snapshot_of, simulated
from dashboard.queries.view import ClusterView

REPLAY_QUERY = {
    "add_gpus": Parameter("The sizes to try, such as `-8,0,32`. By default, from a quarter fewer to twice as many."),
    "gpu_model": Parameter("The model to add. By default the one that work waited for most."),
    "days": Parameter("How far back. By default 30."),
    "target": Parameter("Find the smallest purchase for this wait, such as `p95 under 1h`."),
    "queue": Parameter("The queue whose waits the target is for. By default all."),
    "price": Parameter("Of one GPU for an hour. By default from HEADROOM_GPU_PRICES."),
}

MOST_RUNS_AT_ONCE = 4000
_PODS_PER_RUN = 10  # So many cost about as much as one run.
_SHORT_REPLAY = WorkBudget("This replay", 4, "Ask about fewer days or sizes.")


def is_short(view: ClusterView, query: ReplayQuery) -> bool:
    since = view.snapshot.taken_at - timedelta(days=query.days)
    runs = RunRecord.objects.filter(Q(finished=None) | Q(finished__gte=since), cluster=view.cluster)
    return runs[: MOST_RUNS_AT_ONCE + 1].count() + view.totals.pods // _PODS_PER_RUN <= MOST_RUNS_AT_ONCE


def replay_of(view: ClusterView, query: ReplayQuery) -> Replay:
    with scheduler_snapshot_of(view) as snapshot:
        runs = recorded_runs(view.cluster, snapshot.cluster.taken_at - timedelta(days=query.days))
        return replay_runs(snapshot, runs, query, view.scope.allows)


def short_replay(view: ClusterView, query: ReplayQuery) -> Replay:
    return simulated(view, (query, view.scope), lambda _: replay_of(view, query), _SHORT_REPLAY)


def without_price(query: ReplayQuery) -> ReplayQuery:
    """Another price needs no new simulation."""
    return replace(query, price=None)


def with_prices(replay: Replay, query: ReplayQuery) -> Replay:
    return worded_replay(replay, query, settings.USAGE.prices, settings.USAGE.currency)
