"""What the API server does to a pod before the scheduler sees it: fill it in, or refuse it."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.policies import Bounds
from capacity.cluster.quotas import Allowance, allowances, covers
from capacity.cluster.selectors import Labels, Requirement
from capacity.cluster.snapshot import Cluster
from capacity.cluster.taints import Toleration
from capacity.resources import Resources
from capacity.resources.names import CPU, MEMORY, to_quantity
from capacity.sources.kinds.podspec import AffinityTerm, PodAffinity, PodSpec, Requirements, WireContainer

DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{state}", "Exists", effect="NoExecute") for state in ("not-ready", "unreachable")
)


def bounds_of(namespace: str | None, cluster: Cluster, per: str) -> list[Bounds]:
    ranges = (each for each in cluster.limit_ranges if each.namespace == namespace)
    return [bounds for each in ranges for bounds in each.bounds if bounds.per == per]


def defaults_of(namespace: str | None, cluster: Cluster) -> tuple[Resources, Resources]:
    """A container's default requests and limits. The first LimitRange to name a resource wins."""
    requests = limits = Resources()
    for bounds in bounds_of(namespace, cluster, "Container"):
        requests, limits = bounds.default_requests.merge(requests), bounds.default_limits.merge(limits)
    return requests, limits


def with_defaults(spec: PodSpec, namespace: str, cluster: Cluster) -> PodSpec:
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


def with_classes(spec: PodSpec, labels: Labels, cluster: Cluster) -> PodSpec:
    """Priority, the runtime's overhead and placement, default tolerations, and the pod's own labels in its terms."""
    spec = replace(spec, tolerations=spec.tolerations + DEFAULT_TOLERATIONS)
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
    affinity = replace(
        spec.affinity,
        pod_affinity=PodAffinity(tuple(_keyed(term, labels) for term in spec.affinity.pod_affinity.required)),
        pod_anti_affinity=PodAffinity(tuple(_keyed(term, labels) for term in spec.affinity.pod_anti_affinity.required)),
    )
    return replace(spec, affinity=affinity)


def _keyed(term: AffinityTerm, labels: Labels) -> AffinityTerm:
    if term.label_selector is None:
        return term
    keys = [(key, "In") for key in term.match_label_keys] + [(key, "NotIn") for key in term.mismatch_label_keys]
    own = tuple(Requirement(key, operator, (labels[key],)) for key, operator in keys if key in labels)
    selector = replace(term.label_selector, match_expressions=term.label_selector.match_expressions + own)
    return replace(term, label_selector=selector)


def refusals(spec: PodSpec, shape: PodShape, namespace: str | None, cluster: Cluster) -> Iterator[str]:
    """Why the API server would not create this pod, quota use aside."""
    classes = (
        ("PriorityClass", spec.priority_class_name, cluster.priority_classes),
        ("RuntimeClass", spec.runtime_class_name, cluster.runtime_classes),
    )
    for kind, name, known in classes:
        if name and cluster.knows(kind) and all(each.name != name for each in known):
            yield f"there is no {kind} named {name}"
    for container in (*spec.init_containers, *spec.containers):
        who = f"container {container.name}"
        requests, limits = Resources.parse(container.resources.requests), Resources.parse(container.resources.limits)
        for name in limits.short_of(requests.only(limits)):
            yield f"{who} asks for more {name} than its limit of {to_quantity(name, limits[name])}"
        for bounds in bounds_of(namespace, cluster, "Container"):
            yield from _out_of_bounds(who, requests, limits, bounds)
        for each in (
            () if spec.resources.requests or spec.resources.limits else binding_quotas(shape, namespace, cluster)
        ):
            stated = limits if each.line.counts_limits else requests
            if each.line.resource in (CPU, MEMORY) and each.line.resource not in stated:
                yield f"quota {each.quota.name} makes {who} state {each.line.key}"
    for bounds in bounds_of(namespace, cluster, "Pod"):
        yield from _out_of_bounds("the pod", shape.requests, shape.limits, bounds)


def _out_of_bounds(who: str, requests: Resources, limits: Resources, bounds: Bounds) -> Iterator[str]:
    for name in requests.short_of(bounds.least):
        yield f"{who} is under the LimitRange's minimum {name} of {to_quantity(name, bounds.least[name])}"
    for name, most in bounds.most.items():
        if max(requests.amount(name), limits.amount(name)) > most:
            yield f"{who} is over the LimitRange's maximum {name} of {to_quantity(name, most)}"
        elif name not in limits and name in (CPU, MEMORY):
            yield f"{who} has no {name} limit, which the LimitRange demands"
    for name, ratio in bounds.ratios.items():
        if limits.amount(name) > ratio * requests.amount(name):
            yield f"{who} has a {name} limit of over {ratio:g} times its request, which the LimitRange forbids"


def binding_quotas(shape: PodShape, namespace: str | None, cluster: Cluster) -> Iterator[Allowance]:
    for quota in cluster.quotas:
        if quota.namespace == namespace and covers(quota, shape):
            yield from allowances(quota, cluster)


def quota_room(
    shape: PodShape, namespace: str | None, replaced: Sequence[Pod], cluster: Cluster
) -> list[tuple[int, Allowance]]:
    """How many such pods each quota key still allows, tightest first. The `replaced` pods give their share back."""
    rooms = []
    for each in binding_quotas(shape, namespace, cluster):
        if cost := each.cost_of(shape):
            returned = sum(each.cost_of(pod.shape) for pod in replaced if covers(each.quota, pod.shape))
            after = replace(each, used=max(each.used - returned, 0))
            rooms.append((after.left // cost, after))
    return sorted(rooms, key=lambda room: room[0])
