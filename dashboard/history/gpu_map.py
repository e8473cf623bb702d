"""A large cluster's GPU map is stored with its latest snapshot, since reading it from the rows would be slow."""

import zlib
from datetime import datetime

from capacity.report.analyse import Analysis
from capacity.report.gpu_map import whole_card_map
from capacity.serialization import to_json
from dashboard.history.models import Cluster, LatestGpuMap

LEAST_GPUS = 8000  # Below that, every snapshot would pay for little gain.


def gpu_map_to_store(cluster: Cluster, analysis: Analysis) -> LatestGpuMap | None:
    if sum(row.capacity for row in analysis.gpus) < LEAST_GPUS:
        return None
    data = zlib.compress(to_json(whole_card_map(analysis)), 1)
    return LatestGpuMap(cluster=cluster, taken_at=analysis.cluster.taken_at, data=data)


def stored_gpu_map(cluster: Cluster, taken_at: datetime) -> bytes | None:
    """In JSON."""
    data = LatestGpuMap.objects.filter(cluster=cluster, taken_at=taken_at).values_list("data", flat=True).first()
    return None if data is None else zlib.decompress(data)
