"""One resource of a series, as the points of a chart."""

from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter

import numpy as np
from msgspec import Struct

from capacity.resources.names import Number
from capacity.timeseries.sample import EMPTY, Sample, amount

DEMAND = ("requested", "waiting", "queued", "flexible")
NO_DEMAND = [0] * len(DEMAND)


class TrendPoint(Struct, frozen=True):
    """All null where a snapshot failed or none was taken. Where points were folded together, the tightest moment."""

    time: datetime
    allocatable: Number | None = None
    requested: Number | None = None
    free: Number | None = None
    pending: Number | None = None
    waiting: Number | None = None  # Pending, without the pods that can never fit.
    queued: Number | None = None
    flexible: Number | None = None  # A kind of GPU's share of the waiting work that other kinds could serve too.
    used: Number | None = None  # The sum of the measured GPUs' utilization. Where points were folded, its mean.


def trend_point(
    time: datetime, resource: str, whole: Sample, share: Sample | None = None, namespace: Sample = EMPTY
) -> TrendPoint:
    """`whole` is the cluster, a pool or a kind of GPU. A `namespace`'s `share` of it is capped by its quota."""
    own = whole if share is None else share
    allocatable, free = amount(whole.allocatable, resource), amount(whole.free, resource)
    if resource in (namespace.quota_left or ()):
        allocatable = min(allocatable, amount(namespace.quota, resource))
        free = min(free, amount(namespace.quota_left, resource))
    # Work that waits belongs to no pool, and older snapshots read no queues.
    waits = (
        None if whole.pending is None and whole else amount(own.pending, resource),
        None if whole.waiting is None and whole else amount(own.waiting, resource),
        None if whole.queued is None and whole else amount(own.queued, resource),
        own.flexible.get(resource) if own.flexible else None,
        own.used.get(resource) if own.used else None,
    )
    if namespace.quota_left is None and namespace:  # Its quotas could not be read.
        return TrendPoint(time, None, amount(own.requested, resource), None, *waits)
    return TrendPoint(time, allocatable, amount(own.requested, resource), free, *waits)


def at_most(points: Sequence[TrendPoint], limit: int) -> list[TrendPoint]:
    if len(points) <= limit:
        return list(points)
    parts = attrgetter(*DEMAND)
    demands = [None if point.requested is None else parts(point) for point in points]
    return [points[place] for place in places_kept(demands, limit)]


def places_kept(demands: Sequence[Sequence[Number | None] | None], limit: int) -> list[int]:
    """Of points that are each a `DEMAND` or a gap: the busiest of each run, and its gap or else its most requested.

    The newest is always kept, since a chart's legend gives its figures.
    """
    size, kept = -(-len(demands) // ((limit - 1) // 2)), {len(demands) - 1}
    gaps = [each is None for each in demands]
    parts = np.nan_to_num(np.array([each or NO_DEMAND for each in demands], float))
    for heights in (np.where(gaps, -1, parts.sum(axis=1).round(3)), np.where(gaps, np.inf, parts[:, 0])):
        runs = np.pad(heights, (0, -len(demands) % size), constant_values=-1).reshape(-1, size)
        kept.update((runs.argmax(axis=1) + size * np.arange(len(runs))).tolist())
    return sorted(kept)
