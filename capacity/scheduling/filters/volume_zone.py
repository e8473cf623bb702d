from collections.abc import Iterator

import numpy as np

from capacity.cluster.pods import Pod
from capacity.cluster.selectors import Requirement
from capacity.scheduling.filters.claims import volumes_of, volumes_unknown
from capacity.scheduling.filters.plugin import UNCHECKED, Blocker, FilterStatus
from capacity.scheduling.snapshot import SchedulerSnapshot

# Each label, and the one that a node may carry in its place.
_LABELS = {
    f"{prefix}.kubernetes.io/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology", "failure-domain.beta")
    for level in ("zone", "region")
}


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[FilterStatus]:
    if volumes_unknown(pod, snapshot.cluster):
        yield UNCHECKED
    nodes = snapshot.nodes
    for claim, volume in volumes_of(pod, snapshot.cluster):
        for key, newer_key in _LABELS.items() if volume.labels else ():
            places = tuple(place.strip() for place in volume.labels.get(key, "").split("__"))
            if all(places):
                as_named, as_newer = (
                    nodes.matching_requirement(Requirement(each, "In", places)) for each in (key, newer_key)
                )
                inside = np.where(nodes.domains(key).present, as_named, as_newer)
                zoned = np.any([nodes.domains(each).present for each in _LABELS], axis=0)
                yield Blocker("volume-zone", zoned & ~inside, claim.name)
