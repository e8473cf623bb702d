"""What the API server fills in on a pod that is made from a template."""

import numpy as np
from msgspec.structs import replace

from capacity.admission.hami import with_hami_webhook
from capacity.cluster import keys
from capacity.cluster.pods import PodShape
from capacity.cluster.policies import LimitRangeItem
from capacity.cluster.selectors import Labels, Requirement
from capacity.cluster.state import ClusterState
from capacity.cluster.taints import Toleration
from capacity.kube.podspec import AffinityTerm, PodAffinity, PodSpec, Requirements, WireContainer
from capacity.resources import Resources
from capacity.resources.names import is_extended

DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{state}", "Exists", effect="NoExecute") for state in ("not-ready", "unreachable")
)


def bounds_of(namespace: str | None, cluster: ClusterState, per: str) -> list[LimitRangeItem]:
    ranges = cluster.limit_ranges_in.get(namespace, ())
    return [bounds for each in ranges for bounds in each.bounds if bounds.per == per]


def defaults_of(namespace: str | None, cluster: ClusterState) -> tuple[Resources, Resources]:
    """A container's default requests and limits. The first LimitRange to name a resource wins."""
    requests = limits = Resources()
    for bounds in bounds_of(namespace, cluster, "Container"):
        requests, limits = bounds.default_requests.merge(requests), bounds.default_limits.merge(limits)
    return requests, limits


def with_defaults(spec: PodSpec, namespace: str, cluster: ClusterState) -> PodSpec:
    requests, limits = defaults_of(namespace, cluster)

    def filled(container: WireContainer) -> WireContainer:
        own = container.resources
        needs = Requirements(
            {**requests.quantities(), **own.limits, **own.requests}, {**limits.quantities(), **own.limits}
        )
        return replace(container, resources=needs)

    return replace(
        spec, containers=tuple(map(filled, spec.containers)), init_containers=tuple(map(filled, spec.init_containers))
    )


def with_classes(spec: PodSpec, labels: Labels, cluster: ClusterState) -> PodSpec:
    """HAMi's defaults, priority, the runtime's overhead and placement, tolerations, and own labels in its terms."""
    spec = replace(with_hami_webhook(spec, cluster), tolerations=spec.tolerations + DEFAULT_TOLERATIONS)
    for priority in cluster.priority_classes:
        if priority.name == spec.priority_class_name or (priority.is_default and not spec.priority_class_name):
            spec = replace(spec, priority=priority.value, priority_class_name=priority.name)
    for runtime in cluster.runtime_classes:
        if runtime.name == spec.runtime_class_name:
            spec = replace(
                spec,
                overhead={**runtime.overhead.quantities()},
                node_selector=runtime.node_selector | spec.node_selector,
                tolerations=spec.tolerations + runtime.tolerations,
            )
    if not (spec.affinity.pod_affinity.required or spec.affinity.pod_anti_affinity.required):
        return spec
    affinity = replace(
        spec.affinity,
        pod_affinity=PodAffinity(tuple(_keyed(term, labels) for term in spec.affinity.pod_affinity.required)),
        pod_anti_affinity=PodAffinity(tuple(_keyed(term, labels) for term in spec.affinity.pod_anti_affinity.required)),
    )
    return replace(spec, affinity=affinity)


def tolerates_extended_resources(cluster: ClusterState) -> bool:
    """Whether the ExtendedResourceToleration admission plugin is on. It is on GKE; elsewhere, pods bear witness."""
    if any("cloud.google.com/gke-nodepool" in node.labels for node in cluster.nodes):
        return True
    column, is_daemon = cluster.pod_table.column(keys.SHAPE), cluster.pod_table.column(keys.IS_DAEMON_OR_STATIC)
    shapes = column.at(np.flatnonzero(is_daemon.numbers() == 0)).in_use()
    seen = (each in shape.tolerations for shape in shapes for each in extended_resource_tolerations(shape))
    return next(seen, False) and all(seen)  # At least one, and all.


def extended_resource_tolerations(shape: PodShape) -> tuple[Toleration, ...]:
    return tuple(Toleration(name, "Exists", effect="NoSchedule") for name in shape.requests if is_extended(name))


def _keyed(term: AffinityTerm, labels: Labels) -> AffinityTerm:
    if term.label_selector is None:
        return term
    named = [(key, "In") for key in term.match_label_keys] + [(key, "NotIn") for key in term.mismatch_label_keys]
    own = tuple(Requirement(key, operator, (labels[key],)) for key, operator in named if key in labels)
    selector = replace(term.label_selector, match_expressions=term.label_selector.match_expressions + own)
    return replace(term, label_selector=selector)
