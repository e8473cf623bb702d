"""The fields of a pod's spec that we read. Commands and environment variables hold secrets, and are not among them."""

from msgspec import field

from capacity.cluster.pods import DEFAULT_SCHEDULER
from capacity.cluster.taints import Toleration
from capacity.kube.meta import EMPTY, Int32, LabelSelector, Name, NodeSelector, Quantities, Wire
from capacity.kube.storage import ClaimSpec

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Requirements(Wire, frozen=True):
    requests: Quantities = EMPTY
    limits: Quantities = EMPTY


class Port(Wire, frozen=True):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(name="hostIP", default="")


class RestartRule(Wire, frozen=True):
    action: str = ""


class WireContainer(Wire, frozen=True):
    name: str = ""
    resources: Requirements = Requirements()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()


class AffinityTerm(Wire, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PodAffinity(Wire, frozen=True):
    required: tuple[AffinityTerm, ...] = field(name=_REQUIRED, default=())


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(name=_REQUIRED, default=None)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Wire, frozen=True):
    topology_key: str = ""
    max_skew: Int32 = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class ClaimName(Wire, frozen=True):
    claim_name: str = ""


class VolumeClaimTemplate(Wire, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class Ephemeral(Wire, frozen=True):
    volume_claim_template: VolumeClaimTemplate = VolumeClaimTemplate()


class Disk(Wire, frozen=True):
    """The identifying fields of EBS, GCE PD, iSCSI and RBD volumes."""

    volume_id: str = field(name="volumeID", default="")
    pd_name: str = ""
    iqn: str = ""
    pool: str = "rbd"
    image: str = ""
    monitors: tuple[str, ...] = ()
    read_only: bool = False


class PodVolume(Wire, frozen=True):
    """Without its name: the random name of the service account's volume would give each pod a shape of its own."""

    persistent_volume_claim: ClaimName | None = None
    ephemeral: Ephemeral | None = None
    empty_dir: Wire | None = None
    host_path: Wire | None = None
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None


class Named(Wire, frozen=True):
    name: str = ""


class PodClaim(Wire, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Wire, frozen=True):
    node_name: Name = ""
    containers: tuple[WireContainer, ...] = ()
    init_containers: tuple[WireContainer, ...] = ()
    resources: Requirements = Requirements()
    overhead: Quantities = EMPTY
    priority: Int32 = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Named, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_selector: dict[str, str] = EMPTY
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    host_users: bool = True
    volumes: tuple[PodVolume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    runtime_class_name: str = ""
    active_deadline_seconds: int | None = None


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: Quantities = EMPTY
