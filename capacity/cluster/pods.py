from datetime import datetime

from msgspec import Struct

from capacity.cluster.dra import ClaimRef
from capacity.cluster.selectors import NodeTerm, Selector
from capacity.cluster.storage import InlineDisk, PersistentVolumeClaim
from capacity.cluster.taints import Toleration
from capacity.resources import Resources
from capacity.resources.amounts import NOTHING

DEFAULT_SCHEDULER = "default-scheduler"
ANY_ADDRESS = "0.0.0.0"
FINISHED = ("Succeeded", "Failed")


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS

    def clashes_with(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        return same_address and (self.port, self.protocol) == (other.port, other.protocol)

    def __str__(self) -> str:
        return f"{self.port}/{self.protocol}" + ("" if self.address == ANY_ADDRESS else f" on {self.address}")


class PodAffinityTerm(Struct, frozen=True):
    """A required term of pod affinity or anti-affinity."""

    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class TopologySpreadConstraint(Struct, frozen=True):
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    topology_key: str
    max_skew: int
    selector: Selector | None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class UnitTypo(Struct, frozen=True):
    """A request whose unit is almost surely a typing error, such as `memory: 400m`."""

    resource: str
    written: str
    meant: str
    amount: int  # The pod's whole request for the resource, once corrected.


class GpuShare(Struct, frozen=True):
    """Part of each of some cards, as a pod asks it of KAI: a fraction, or else MiB."""

    fraction: float = 0
    memory: int = 0
    devices: int = 1


class CardSelector(Struct, frozen=True, omit_defaults=True):
    """The cards that HAMi or Volcano may give a pod. An empty list allows all."""

    types: tuple[str, ...] = ()
    not_types: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    same_numa: bool = False
    idle_only: bool = False
    models: tuple[str, ...] = ()  # A what-if's, since one node may have several.


ANY_CARD = CardSelector()


class PodShape(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """All that a pod's spec means for capacity. Pods with the same spec share one."""

    requests: Resources
    limits: Resources = NOTHING
    overhead: Resources = NOTHING  # Part of `requests`, and not the owner's to lower.
    resizing: Resources = NOTHING  # Those that differ while a resize of the whole pod is under way.
    unit_typos: tuple[UnitTypo, ...] = ()
    priority: int = 0
    priority_class: str = ""
    may_preempt: bool = True
    scheduler: str = DEFAULT_SCHEDULER
    gates: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_selector: Selector = ()
    node_terms: tuple[NodeTerm, ...] | None = None
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodAffinityTerm, ...] = ()
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    spread: tuple[TopologySpreadConstraint, ...] = ()
    claims: tuple[str, ...] = ()
    disks: tuple[InlineDisk, ...] = ()
    device_claims: tuple[ClaimRef, ...] = ()
    gpu_containers: tuple[Resources, ...] = ()  # Their own GPU requests, where the total does not tell.
    gpu_share: GpuShare | None = None
    card_selector: CardSelector = ANY_CARD
    node_features: tuple[str, ...] = ()  # Those that its node must declare.
    has_local_data: bool = False
    has_deadline: bool = False
    looks_across_namespaces: bool = False
    # Only a manifest has these: a stored pod that names its node is bound, and its claims exist.
    node_name: str = ""
    new_claims: tuple[PersistentVolumeClaim, ...] = ()


class HamiAllocation(Struct, frozen=True):
    """The annotation that says which cards a pod holds. Volcano writes it as HAMi does."""

    text: str
    init_containers: int
    containers: int


class Pod(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    shape: PodShape
    labels: dict[str, str] = {}
    node: str | None = None
    phase: str = "Pending"
    workload: str | None = None  # Such as `Deployment/web`; None if nothing would recreate the pod.
    created: datetime | None = None
    started: datetime | None = None
    ended: datetime | None = None
    time_limit: int | None = None  # In seconds from `started`.
    deletion_timestamp: datetime | None = None  # When the grace period ends.
    is_daemon_or_static: bool = False  # A DaemonSet's or static pod, which stays when its node is drained.
    unready: bool = False
    do_not_disrupt: bool = False  # At the time of the snapshot.
    protected_until: datetime | None = None
    nominated_node: str | None = None
    scheduler_message: str | None = None
    hami: HamiAllocation | None = None
    group: str = ""  # Its PodGroup, Volcano's or KAI's.
    annotations: tuple[tuple[str, str], ...] = ()  # Only those that name a person.
    ancestors: tuple[str, ...] = ()  # The owners above `owner_or_self`, as `Kind/name`, with the top-level one last.
    gang: str | None = None  # The pods of a namespace that share one restart together.
    owner: str | None = None  # The person or service behind its top-level owner.
    is_elastic: bool = False  # Its PyTorchJob goes on with fewer pods than it has.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def owner_or_self(self) -> str:
        return self.workload or f"Pod/{self.name}"

    @property
    def top_level(self) -> str:
        """What a person submitted, such as `JobSet/train`."""
        return self.ancestors[-1] if self.ancestors else self.workload or self.owner_or_self

    def belongs_to(self, ref: str) -> bool:
        """Whether `ref`, a `Kind/name`, is this pod or any of its owners."""
        return ref == self.workload or ref in self.ancestors or ref == f"Pod/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED
