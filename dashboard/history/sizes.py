"""The sizes of nodes that pools have had, which a pool at zero no longer shows."""

from msgspec.structs import replace

from capacity.cluster.scaling import Size
from capacity.cluster.snapshot import Cluster as ClusterState
from capacity.serial import from_plain
from dashboard.history.models import Cluster, SizeVersion


def with_past_sizes(state: ClusterState, cluster: Cluster) -> ClusterState:
    if not (state.node_pools or state.node_groups):
        return state
    kept = SizeVersion.objects.filter(cluster=cluster)
    latest = dict(kept.order_by("until").values_list("key", "pk"))
    stored = kept.filter(pk__in=latest.values()).order_by("key").values_list("data", flat=True)
    return replace(state, past_sizes=from_plain(list(stored), tuple[Size, ...]))
