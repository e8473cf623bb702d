"""The default filters of kube-scheduler 1.34, under its own names for them, and the one that HAMi adds."""

from capacity.placement.rules import (
    dynamic_resources,
    hami_cards,
    inter_pod_affinity,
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
from capacity.placement.rules.base import Rule

# In the order in which a funnel reads best: what the pod chose, then the nodes' state, then other pods.
RULES = (
    Rule("NodeName", node_name.blockers),
    Rule("NodeAffinity", node_affinity.blockers),
    Rule("VolumeBinding", volume_binding.blockers, volume_binding.room),
    Rule("VolumeZone", volume_zone.blockers),
    Rule("TaintToleration", taint_toleration.blockers),
    Rule("NodeUnschedulable", node_unschedulable.blockers),
    Rule("DynamicResources", dynamic_resources.blockers, dynamic_resources.room, dynamic_resources.couples),
    Rule("NodeResourcesFit", node_resources.blockers, node_resources.room),
    Rule("HAMi", hami_cards.blockers, hami_cards.room),
    Rule("NodePorts", node_ports.blockers, node_ports.room),
    Rule("VolumeRestrictions", volume_restrictions.blockers, volume_restrictions.room),
    Rule("NodeVolumeLimits", volume_limits.blockers, volume_limits.room),
    Rule("PodTopologySpread", topology_spread.blockers, couples=topology_spread.couples),
    Rule("InterPodAffinity", inter_pod_affinity.blockers, couples=inter_pod_affinity.couples),
)
