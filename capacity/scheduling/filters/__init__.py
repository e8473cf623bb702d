"""The default filters of kube-scheduler 1.36, under its own names for them, and those that HAMi and KAI add."""

from operator import attrgetter

from capacity.scheduling.filters import (
    declared_features,
    dynamic_resources,
    hami_cards,
    inter_pod_affinity,
    kai_cards,
    node_affinity,
    node_name,
    node_ports,
    node_resources,
    node_unschedulable,
    taint_toleration,
    topology_spread,
    volume_binding,
    volume_limits,
    volume_restrictions,
    volume_zone,
)
from capacity.scheduling.filters.claims import has_volumes
from capacity.scheduling.filters.plugin import FilterPlugin

# In the order in which a funnel reads best: what the pod chose, then the nodes' state, then other pods.
DEFAULT_FILTERS = (
    FilterPlugin("NodeName", node_name.blockers, reads=attrgetter("node_name")),
    FilterPlugin("NodeAffinity", node_affinity.blockers),
    FilterPlugin("NodeDeclaredFeatures", declared_features.blockers, reads=attrgetter("node_features")),
    FilterPlugin("VolumeBinding", volume_binding.blockers, volume_binding.replica_limits, reads=has_volumes),
    FilterPlugin("VolumeZone", volume_zone.blockers, reads=has_volumes),
    FilterPlugin("TaintToleration", taint_toleration.blockers),
    FilterPlugin("NodeUnschedulable", node_unschedulable.blockers),
    FilterPlugin(
        "DynamicResources",
        dynamic_resources.blockers,
        dynamic_resources.replica_limits,
        dynamic_resources.coupling_topology_keys,
    ),
    FilterPlugin("NodeResourcesFit", node_resources.blockers, node_resources.replica_limits),
    FilterPlugin("HAMi", hami_cards.blockers, hami_cards.replica_limits),
    FilterPlugin("KAI", kai_cards.blockers, kai_cards.replica_limits, reads=attrgetter("gpu_share")),
    FilterPlugin("NodePorts", node_ports.blockers, node_ports.replica_limits, reads=attrgetter("host_ports")),
    FilterPlugin(
        "VolumeRestrictions", volume_restrictions.blockers, volume_restrictions.replica_limits, reads=has_volumes
    ),
    FilterPlugin("NodeVolumeLimits", volume_limits.blockers, volume_limits.replica_limits, reads=has_volumes),
    FilterPlugin(
        "PodTopologySpread",
        topology_spread.blockers,
        coupling_topology_keys=topology_spread.coupling_topology_keys,
        reads=attrgetter("spread"),
    ),
    FilterPlugin(
        "InterPodAffinity",
        inter_pod_affinity.blockers,
        coupling_topology_keys=inter_pod_affinity.coupling_topology_keys,
    ),
)
