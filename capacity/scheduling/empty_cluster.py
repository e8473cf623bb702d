"""Whether waiting work could ever have a place, asked of thousands of workloads that differ mostly in size."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from capacity.admission.flavors import ANY_TAINT
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.workloads import PodSet, Workload
from capacity.resources import Resources
from capacity.resources.names import HAMI_RESOURCES, PODS
from capacity.scheduling.autoscaling import copies_on, is_plain
from capacity.scheduling.gang_bounds import GangShortfall
from capacity.scheduling.gang_diagnosis import can_ever_fit, room_key
from capacity.scheduling.gang_growth import Growth
from capacity.scheduling.gang_parts import pods_of
from capacity.scheduling.gang_trial import emptied, without_size
from capacity.scheduling.snapshot import SchedulerSnapshot

_REMEMBERED = 16  # Sizes that fit, for each kind of workload.


class EmptyFit(NamedTuple):
    """If it neither `fits` nor has a `shortfall`, that cannot be told."""

    fits: bool
    shortfall: GangShortfall | None = None


_FITS, _UNKNOWN = EmptyFit(True), EmptyFit(False)


class EmptyCluster:
    """With every pool grown as far as it may. Ask about large workloads first: what is smaller then needs no trial."""

    def __init__(self, snapshot: SchedulerSnapshot) -> None:
        self._snapshot, self.growth = snapshot, Growth(snapshot)
        self._fitting: dict[Hashable, list[Sequence[PodSet]]] = defaultdict(list)
        self._tried: dict[Hashable, EmptyFit] = {}

    def fit(self, workload: Workload) -> EmptyFit:
        sets = workload.pod_sets
        if workload.min_available or not all(map(_shrinks_safely, sets)):
            return self._try(workload)
        known = self._fitting[tuple((without_size(each.shape), each.topology, each.stages) for each in sets)]
        for larger in known:
            if all(map(_is_within, sets, larger)):
                return _FITS
        if (found := self._try(workload)).fits:
            both = tuple(map(_covering, sets, known[0])) if known else ()
            if both and self._try(replace(workload, pod_sets=both)).fits:
                known[0] = both
            else:
                known[:] = [sets, *known[: _REMEMBERED - 1]]
        return found

    def _try(self, workload: Workload) -> EmptyFit:
        if key := room_key(workload, emptied(self._snapshot)):
            (pod,) = pods_of(workload)
            options = self.growth.options(pod)
            key = key, *((pool, id(size), size and copies_on(pod.shape, size)) for pool, size in options)
        if not key or key not in self._tried:
            found = can_ever_fit(workload, self._snapshot)
            self._tried[key] = EmptyFit(found.verdict in ("fits", "scales"), found.shortfall)
        return self._tried[key]

    def fit_of_totals(self, totals: Resources, pods: int, scheduler: str) -> EmptyFit:
        """For pods that are not known, and may tolerate anything. If they number `pods`, one asks for the mean."""
        empty, result = self._snapshot.without_workloads(), _FITS
        for name, asked in totals.items():
            mean = Resources({name: -(-asked // pods) if pods else 1, PODS: 1})
            pod = Pod("", "", PodShape(mean, scheduler=scheduler, tolerations=ANY_TAINT))
            if not asked or name in HAMI_RESOURCES:
                continue
            if self.growth.is_open_ended(pod):
                result = _UNKNOWN
                continue
            free = np.maximum(empty.free(name), 0)
            if (most := sum(free.tolist()) + self.growth.most(Resources({name: 1}), [pod])) < asked:
                return EmptyFit(False, GangShortfall(name, asked, most))
            if free.max(initial=0) < mean[name] and not self.growth.options(pod):
                return EmptyFit(False, GangShortfall(PODS, pods, 0))
        return result


def _shrinks_safely(pod_set: PodSet) -> bool:
    """Whether fewer or smaller pods fit wherever these do."""
    request = pod_set.topology
    is_whole = pod_set.groups == 1 and not (request and (request.slices or request.tier_slices))
    return is_whole and pod_set.count == pod_set.min_count and is_plain(pod_set.shape)


def _is_within(pod_set: PodSet, larger: PodSet) -> bool:
    return pod_set.count <= larger.count and pod_set.shape.requests.fits_within(larger.shape.requests)


def _covering(one: PodSet, other: PodSet) -> PodSet:
    count, requests = max(one.count, other.count), one.shape.requests.max(other.shape.requests)
    return replace(one, shape=replace(one.shape, requests=requests), count=count, min_count=count)
