"""Kueue's Workloads, and controllers that lack pods. `sources.queued_workloads` finds the work that waits in them."""

from typing import Annotated, Any

from msgspec import Meta, Raw, field

from capacity.cluster.topology import TopologyRequest
from capacity.cluster.workloads import MAIN
from capacity.kube.card_annotations import CardAnnotations
from capacity.kube.meta import Condition, Decoder, Int32, Metadata, Name, Quantities, Time, Wire, amounts
from capacity.kube.pods import PodMetadata
from capacity.kube.podspec import PodSpec
from capacity.kube.shapes import template_shape
from capacity.kube.workloads.topology_request import from_kueue_workload

Count = Annotated[int, Meta(ge=0, lt=2**31)]


class TemplateMetadata(Metadata, frozen=True):
    annotations: CardAnnotations = CardAnnotations()


class Template(Wire, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: PodSpec = field(default_factory=PodSpec)


class TimedCondition(Condition, frozen=True):
    last_transition_time: Time | None = None


class WirePodSet(Wire, frozen=True):
    template: Template
    name: Name = MAIN
    count: Count = 1
    min_count: Count | None = None
    topology_request: Any = None

    @property
    def topology(self) -> TopologyRequest | None:
        return from_kueue_workload(self.topology_request)


class WorkloadSpec(Wire, frozen=True):
    pod_sets: tuple[WirePodSet, ...]
    queue_name: Name = ""
    priority: Int32 = 0
    active: bool = True


class WorkStatus(Wire, frozen=True):
    conditions: tuple[TimedCondition, ...] = ()
    phase: str = "Pending"
    replicas: Count = 0
    active: Count = 0
    succeeded: Count = 0

    def holding(self, *types: str) -> TimedCondition | None:
        return next((each for each in self.conditions if each.type in types and each.status == "True"), None)


class PodSetAssignment(Wire, frozen=True):
    name: Name = MAIN
    flavors: dict[str, str] = {}
    resource_usage: Quantities = {}
    count: Count = 0


class WireAdmission(Wire, frozen=True):
    cluster_queue: Name = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class PodSetStatus(Wire, frozen=True):
    name: Name = MAIN
    count: Count = 0
    resources: Quantities = {}


class WorkloadStatus(WorkStatus, frozen=True):
    admission: WireAdmission | None = None
    reclaimable_pods: tuple[PodSetStatus, ...] = ()
    resource_requests: tuple[PodSetStatus, ...] = ()

    def reclaimable(self, pod_set: str) -> int:
        return sum(each.count for each in self.reclaimable_pods if each.name == pod_set)


class WireWorkload(Wire, frozen=True):
    metadata: PodMetadata
    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()

    @property
    def is_waiting(self) -> bool:
        on_hold = any((each.type, each.reason) == ("QuotaReserved", "OnHold") for each in self.status.conditions)
        return self.spec.active and not (on_hold or self.status.holding("Admitted") or self.metadata.deletion_timestamp)


class ControllerSpec(Wire, frozen=True):
    template: Raw = Raw(b"{}")  # Decoded only if pods are missing, as there are many old ReplicaSets.
    replicas: Count = 1
    parallelism: Count = 1
    completions: Count | None = None
    suspend: bool = False


class WireController(Wire, frozen=True):
    metadata: PodMetadata
    spec: ControllerSpec = ControllerSpec()
    status: WorkStatus = WorkStatus()


class Controller(Wire, frozen=True):
    """One that has fewer pods than it wants."""

    metadata: PodMetadata
    status: WorkStatus
    template: Template
    wanted: int
    present: int


_decode_template = Decoder(Template)


def workload(wire: WireWorkload) -> WireWorkload | None:
    """A bad quantity or topology request is this object's fault, and must show here."""
    status = wire.status
    if status.holding("Finished") or not (status.admission or wire.is_waiting):
        return None
    for each in wire.spec.pod_sets:
        _ = template_shape(each.template.spec), each.topology
    for stated in status.resource_requests:
        amounts("status.resourceRequests", stated.resources)
    for assigned in status.admission.pod_set_assignments if status.admission else ():
        amounts("status.admission", assigned.resource_usage)
    return wire


def replica_set(wire: WireController) -> Controller | None:
    """Or a StatefulSet."""
    return _controller(wire, wire.spec.replicas, wire.status.replicas)


def job(wire: WireController) -> Controller | None:
    spec, status = wire.spec, wire.status
    if spec.suspend or status.holding("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"):
        return None
    to_do = (
        spec.parallelism * (not status.succeeded) if spec.completions is None else spec.completions - status.succeeded
    )
    return _controller(wire, min(spec.parallelism, to_do), status.active)


def _controller(wire: WireController, wanted: int, present: int) -> Controller | None:
    if wanted <= present or wire.metadata.deletion_timestamp:
        return None
    template = _decode_template(wire.spec.template)
    template_shape(template.spec)
    return Controller(wire.metadata, wire.status, template, wanted, present)
