from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property

from msgspec import Struct

from capacity.cluster import keys
from capacity.cluster.autoscalers import Event, NodeClaim, NodeGroup, NodePool, NodeTemplate
from capacity.cluster.dra import (
    ClaimRef,
    Device,
    DeviceClass,
    DeviceId,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimTemplate,
    Share,
)
from capacity.cluster.measurements import CpuUse, GpuSamples
from capacity.cluster.nodes import Node
from capacity.cluster.pods import Pod
from capacity.cluster.policies import (
    DisruptionBudget,
    LimitRange,
    Namespace,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
)
from capacity.cluster.queues import (
    AdmissionCheck,
    ClusterQueue,
    LocalQueue,
    PodGroup,
    QueuedWorkload,
    Reservation,
    ResourceFlavor,
    SchedulerQueue,
)
from capacity.cluster.runs import Run
from capacity.cluster.storage import (
    AttachLimits,
    CSIDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from capacity.cluster.tables import RowsByValue, Table
from capacity.cluster.topology import HyperNode, Topology
from capacity.cluster.warnings import ClusterWarning
from capacity.cluster.workloads import RuntimeTemplate


class ClusterState(Struct, frozen=True, dict=True, kw_only=True):
    """Everything that was read from a cluster, with nodes and pods in name order.

    A stored one decodes its `Sequence`s as they are used, so prefer the lookups here to a loop over all pods.
    """

    taken_at: datetime
    nodes: tuple[Node, ...] = ()
    pods: Sequence[Pod] = ()  # Unfinished ones.
    finished_pods: dict[str, int] = {}  # By namespace; `count/pods` quotas still count them.
    namespaces: tuple[Namespace, ...] = ()
    quotas: tuple[ResourceQuota, ...] = ()
    limit_ranges: tuple[LimitRange, ...] = ()
    disruption_budgets: tuple[DisruptionBudget, ...] = ()
    priority_classes: tuple[PriorityClass, ...] = ()
    runtime_classes: tuple[RuntimeClass, ...] = ()
    claims: Sequence[PersistentVolumeClaim] = ()
    volumes: Sequence[PersistentVolume] = ()
    storage_classes: tuple[StorageClass, ...] = ()
    storage_drivers: tuple[CSIDriver, ...] = ()
    storage_room: tuple[CSIStorageCapacity, ...] = ()
    attach_limits: tuple[AttachLimits, ...] = ()
    attachments: Sequence[VolumeAttachment] = ()
    multi_node_devices: tuple[Device, ...] = ()  # Those that belong to no one node.
    device_classes: tuple[DeviceClass, ...] = ()
    device_claims: Sequence[ResourceClaim] = ()
    claim_templates: tuple[ResourceClaimTemplate, ...] = ()
    dra_resources: dict[str, str] = {}  # The extended resources that DRA may serve, each with its class.
    unjudged_resources: tuple[str, ...] = ()  # Those of them whose devices are not all known.
    checks_declared_features: bool = False
    node_pools: tuple[NodePool, ...] = ()
    node_claims: tuple[NodeClaim, ...] = ()
    node_groups: tuple[NodeGroup, ...] = ()
    autoscaler_is_starting: bool = False  # So its groups are not known.
    known_templates: tuple[NodeTemplate, ...] = ()  # From earlier snapshots, where there is a history.
    flavors: tuple[ResourceFlavor, ...] = ()
    cluster_queues: tuple[ClusterQueue, ...] = ()
    cohorts: tuple[ClusterQueue, ...] = ()
    local_queues: tuple[LocalQueue, ...] = ()
    workload_priority_classes: tuple[PriorityClass, ...] = ()
    admission_checks: tuple[AdmissionCheck, ...] = ()
    uncharged_resources: tuple[str, ...] = ()  # Those that Kueue has been seen to ignore, or to charge as others.
    volcano_queues: tuple[SchedulerQueue, ...] = ()
    kai_queues: tuple[SchedulerQueue, ...] = ()
    pod_groups: tuple[PodGroup, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    queued_workloads: tuple[QueuedWorkload, ...] = ()
    kueue_topologies: tuple[Topology, ...] = ()
    kai_topologies: tuple[Topology, ...] = ()
    runtime_templates: tuple[RuntimeTemplate, ...] = ()
    hyper_nodes: tuple[HyperNode, ...] = ()
    runs: Sequence[Run] = ()  # In order of submission: waiting, running, and finished but not yet deleted.
    events: Sequence[Event] = ()
    gpu_samples: GpuSamples | None = None
    node_use: Sequence[CpuUse] = ()
    pod_use: Sequence[CpuUse] = ()
    unreadable_kinds: tuple[str, ...] = ()  # Kinds that the API server would not list, or that could not all be read.
    missing_kinds: tuple[
        str, ...
    ] = ()  # Kinds of which a dump holds nothing: there may be none, or they were not saved.
    notices: tuple[ClusterWarning, ...] = ()

    def has_listed(self, kind: str) -> bool:
        """Whether an object of this kind that is not here can be said not to exist."""
        return kind not in self.unreadable_kinds and kind not in self.missing_kinds

    def forget_lookups(self) -> None:
        """Its indexes hold a state in a cycle, and the garbage collector is slow to free lists of all its pods."""
        vars(self).clear()

    @cached_property
    def node_named(self) -> Mapping[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def has_hami(self) -> bool:
        return any(node.hami_register for node in self.nodes)

    @cached_property
    def pod_table(self) -> Table[Pod]:
        return Table(self.pods)

    @cached_property
    def run_table(self) -> Table[Run]:
        return Table(self.runs)

    @cached_property
    def pods_by_node(self) -> Mapping[str | None, Sequence[Pod]]:
        return self.pod_table.grouped(keys.NODE)

    def pods_on(self, node: str) -> Sequence[Pod]:
        return self.pods_by_node.get(node, ())

    @cached_property
    def pending(self) -> Sequence[Pod]:
        """Pods that wait for a node. One that is being deleted will never get one."""
        return self.pod_table.where(keys.IS_PENDING)

    @cached_property
    def nominated(self) -> Sequence[Pod]:
        """The pending pods for which a node is making room."""
        return self.pod_table.where(keys.IS_NOMINATED)

    @cached_property
    def orphans(self) -> Sequence[Pod]:
        """Pods bound to a node that is not here."""
        gone = sorted(name for name in self.pods_by_node if name and name not in self.node_named)
        return [pod for name in gone for pod in self.pods_on(name)]

    @cached_property
    def pods_by_namespace(self) -> Mapping[str, Sequence[Pod]]:
        return self.pod_table.grouped(keys.NAMESPACE)

    @cached_property
    def pods_by_workload(self) -> Mapping[tuple[str, str], Sequence[Pod]]:
        """By namespace and top-level owner, such as `JobSet/train`."""
        return self.pod_table.grouped(keys.TOP_LEVEL)

    @cached_property
    def pods_by_gang(self) -> Mapping[tuple[str, str] | None, Sequence[Pod]]:
        return self.pod_table.grouped(keys.GANG)

    @cached_property
    def _admitted_rows(self) -> Sequence[RowsByValue[keys.Named | None]]:
        return [RowsByValue(self.run_table.column(key)) for key in (keys.ADMITTED_AS, keys.ADMITTED_UNDER)]

    def admitted_run(self, namespace: str, ref: str) -> Run | None:
        """The latest unfinished run that Kueue has admitted, of which `ref` is the workload or the top-level owner."""
        rows = [row for rows_with in self._admitted_rows for row in rows_with((namespace, ref))[-1:].tolist()]
        return self.runs[max(rows)] if rows else None

    def pods_owned_by(self, namespace: str, ref: str) -> list[Pod]:
        """`ref` is a `Kind/name` anywhere in their chain of owners."""
        return [pod for pod in self.pods_by_namespace.get(namespace, ()) if pod.belongs_to(ref)]

    @property
    def namespaces_with_pods(self) -> set[str]:
        """A namespace that has only finished pods is among them."""
        return {*self.pod_table.column(keys.NAMESPACE).values, *self.finished_pods}

    @cached_property
    def namespace_labels(self) -> Mapping[str, dict[str, str]]:
        """Every namespace that anything names, in order."""
        names = self.namespaces_with_pods
        names |= {each.namespace for each in self.quotas} | {each.namespace for each in self.limit_ranges}
        names |= {each.namespace for each in self.device_claims}
        names |= {each.namespace for each in self.local_queues} | {each.namespace for each in self.queued_workloads}
        labels = {each.name: each.labels for each in self.namespaces}
        return {
            name: labels.get(name, {}) | {"kubernetes.io/metadata.name": name} for name in sorted({*names, *labels})
        }

    @cached_property
    def limit_ranges_in(self) -> Mapping[str | None, Sequence[LimitRange]]:
        found: dict[str | None, list[LimitRange]] = {}
        for each in self.limit_ranges:
            found.setdefault(each.namespace, []).append(each)
        return found

    @cached_property
    def pod_group_named(self) -> Mapping[tuple[str, str], PodGroup]:
        return {(each.namespace, each.name): each for each in self.pod_groups}

    @cached_property
    def last_event(self) -> Mapping[tuple[str, str, str], Event]:
        """By kind, namespace and name."""
        in_order = sorted(self.events, key=lambda each: each.last.timestamp() if each.last else 0)
        return {(each.kind, each.namespace, each.name): each for each in in_order}

    @cached_property
    def claim_named(self) -> Mapping[tuple[str, str], PersistentVolumeClaim]:
        return {(claim.namespace, claim.name): claim for claim in self.claims}

    @cached_property
    def volume_named(self) -> Mapping[str, PersistentVolume]:
        return {volume.name: volume for volume in self.volumes}

    @cached_property
    def storage_class_named(self) -> Mapping[str, StorageClass]:
        return {each.name: each for each in self.storage_classes}

    @cached_property
    def device_claim_named(self) -> Mapping[tuple[str, str], ResourceClaim]:
        return {(claim.namespace, claim.name): claim for claim in self.device_claims}

    @cached_property
    def claim_template_named(self) -> Mapping[tuple[str, str], ResourceClaimTemplate]:
        return {(each.namespace, each.name): each for each in self.claim_templates}

    def needs_of(self, namespace: str, ref: ClaimRef) -> ResourceClaimSpec | None:
        named = self.device_claim_named if ref.claim else self.claim_template_named
        found = named.get((namespace, ref.claim or ref.template))
        return ref.needs or (found.needs if found else None)

    @cached_property
    def claims_holding(self) -> Mapping[DeviceId, Sequence[tuple[ResourceClaim, Share]]]:
        found = defaultdict(list)
        for claim in self.device_claims:
            for device in claim.devices:
                found[device.id].append((claim, device.share))
        return dict(found)

    @cached_property
    def claim_users(self) -> Mapping[tuple[str, str], Sequence[Pod]]:
        """The bound pods that name each device claim."""
        found = defaultdict(list)
        for pod in self.pod_table.where(keys.HAS_DEVICE_CLAIMS) if self.device_claims else ():
            for ref in pod.shape.device_claims if pod.node else ():
                found[pod.namespace, ref.claim].append(pod)
        return dict(found)
