"""A running gang that must stay close together, as the workload that would be placed again."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from capacity.cluster.dra import ClaimRef
from capacity.cluster.nodes import HOSTNAME
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.state import ClusterState
from capacity.cluster.topology import TopologyRequest
from capacity.cluster.workloads import PodSet, Workload
from capacity.simulation.interruptions import running

_POD_SET_LABEL = "kueue.x-k8s.io/podset"


class RunningGang(NamedTuple):
    workload: Workload
    members: Sequence[Sequence[Pod]]  # Of each pod set.


class RunningGangs:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._levels = {HOSTNAME, *(level for each in cluster.kueue_topologies for level in each.levels)}

    def of(self, pod: Pod) -> RunningGang | None:
        """None if its pods can be placed one by one, as they are."""
        if not (self._templates(pod) or self._group_request(pod)):
            return None
        alike: dict[tuple[str, TopologyRequest | None], dict[PodShape, list[Pod]]] = defaultdict(dict)
        is_pinned = False
        for member in running(self._cluster.pods_by_gang[pod.namespace, pod.gang]) if pod.gang else [pod]:
            template = self._template_of(member)
            request = (template.topology if template else None) or self._group_request(member)
            shape = self._unpinned(member, template)
            is_pinned |= shape.node_selector != member.shape.node_selector
            alike[template.name if template else "", request].setdefault(shape, []).append(member)
        if not (is_pinned or any(request for _, request in alike)):
            return None
        sets = [
            (PodSet(name, shape, len(pods), len(pods), _for(len(pods), name, request), pods[0].labels), pods)
            for (name, request), shapes in alike.items()
            for shape, pods in shapes.items()
        ]
        kind, _, name = pod.top_level.partition("/")
        workload = Workload(namespace=pod.namespace, kind=kind, name=name, pod_sets=tuple(each for each, _ in sets))
        return RunningGang(workload, [pods for _, pods in sets])

    def _templates(self, pod: Pod) -> Sequence[PodSet]:
        runs = (self._cluster.admitted_run(pod.namespace, ref) for ref in (pod.gang, pod.top_level) if ref)
        return next((run.workload.pod_sets for run in runs if run and run.workload.pod_sets), ())

    def _template_of(self, pod: Pod) -> PodSet | None:
        templates = self._templates(pod)
        named = (each for each in templates if each.name == pod.labels.get(_POD_SET_LABEL))
        sized = (each for each in templates if each.shape.requests == pod.shape.requests)
        return next(named, None) or next(sized, templates[0] if len(templates) == 1 else None)

    def _group_request(self, pod: Pod) -> TopologyRequest | None:
        group = self._cluster.pod_group_named.get((pod.namespace, pod.group))
        return group.topology if group else None

    def _unpinned(self, pod: Pod, template: PodSet | None) -> PodShape:
        """Kueue writes the domain that it chose into each pod's selector, and would choose anew. So with devices."""
        shape, cluster = pod.shape, self._cluster

        def unnamed(ref: ClaimRef) -> ClaimRef:
            is_private = len(cluster.claim_users.get((pod.namespace, ref.claim), ())) == 1
            return ClaimRef(needs=needs) if is_private and (needs := cluster.needs_of(pod.namespace, ref)) else ref

        own = template.shape.node_selector if template else shape.node_selector
        selector = tuple(need for need in shape.node_selector if need.key not in self._levels or need in own)
        return replace(shape, node_selector=selector, device_claims=tuple(map(unnamed, shape.device_claims)))


def _for(count: int, name: str, request: TopologyRequest | None) -> TopologyRequest | None:
    """Pods of one pod set that have come to differ, as by their claims, still share its domain."""
    if request is None:
        return None
    slices = tuple(each for each in request.slices if not count % each[1])
    return replace(request, group=request.group or name, slices=slices)
