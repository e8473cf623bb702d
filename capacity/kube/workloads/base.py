"""What an adapter is given, and what it returns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from capacity.cluster.queues import QUEUE_LABEL
from capacity.cluster.topology import TopologyRequest
from capacity.cluster.workloads import MAIN, QueueName
from capacity.errors import quoted
from capacity.kube.workloads.assumptions import Assumption, AssumptionCode
from capacity.kube.workloads.cursor import MAX_ENTRIES, MAX_PODS, Cursor
from capacity.kube.workloads.topology_request import from_kai_or_volcano, from_pod_annotations, within

Lookup = Callable[[str], Iterable[dict[str, Any]]]
"""All known objects of a kind, such as `TrainingRuntime`, from any namespace. The first that matches is used."""


_QUEUE_KEYS = (
    QueueName("kueue", QUEUE_LABEL),
    QueueName("kai", "kai.scheduler/queue"),
    QueueName("volcano", "scheduling.volcano.sh/queue-name"),
    QueueName("volcano", "volcano.sh/queue-name"),
)


class PodSetTemplate(Struct, frozen=True):
    name: str
    template: dict[str, Any]  # `metadata` has the labels that controllers add. `spec` is yet to be validated.
    path: str  # Of the template's `spec`, for error messages.
    count: int  # In one group.
    min_count: int | None = None  # It can start with so few. None means all.
    topology: TopologyRequest | None = None
    gang: str | None = MAIN  # The pod sets of one gang start all or nothing. With None, each pod starts on its own.
    groups: int = 1  # Copies of that gang, each admitted and placed on its own.
    stages: tuple[int, ...] = (0,)  # Pod sets run at once only if they share a stage.
    claim_templates: tuple[dict[str, Any], ...] = ()  # PersistentVolumeClaims that are made anew for each pod.
    written: Any = None  # The template with all its fields, to find misplaced ones.

    @property
    def total(self) -> int:
        return self.count * self.groups


class WorkloadTemplate(Struct, frozen=True):
    kind: str
    name: str
    namespace: str  # Empty if neither the manifest nor the caller names one.
    labels: dict[str, str]
    annotations: dict[str, str]
    pod_sets: tuple[PodSetTemplate, ...]
    queue: QueueName | None = None
    priority_class: str = ""  # The PriorityClass of the workload as a whole.
    workload_priority_class: str = ""  # Kueue's, which goes before it in the queue.
    time_limit: int | None = None  # In seconds.
    min_available: int | None = None  # The gang needs so many pods in all, as well as each `min_count`.
    assumptions: tuple[Assumption, ...] = ()
    controller: Cursor | None = None  # The spec of one of Kubernetes' own controllers, whose fields are all known.
    is_name_generated: bool = False  # So it is new, whatever else has this name.
    members: tuple["WorkloadTemplate", ...] = ()  # The objects of which a pod group is made.


@dataclass
class Submission:
    """One manifest, as its adapter sees it."""

    root: Cursor
    lookup: Lookup
    default_namespace: str = ""
    assumptions: list[Assumption] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.metadata, self.spec = self.root["metadata"], self.root["spec"]
        self.kind = self.root["kind"].text()
        self.name = self.metadata["name"].text() or self.metadata["generateName"].text().rstrip("-")
        self.namespace = self.metadata["namespace"].text(self.default_namespace)
        self.labels, self.annotations = self.metadata["labels"], self.metadata["annotations"]
        self.kueue_queue = self.labels[QUEUE_LABEL].text()

    def assume(self, code: AssumptionCode, subject: str = "", field: str = "", counts: tuple[int, ...] = ()) -> None:
        self.assumptions.append(Assumption(code, subject[:253], field, counts))

    def objects(self, *kinds: str, any_namespace: bool = False) -> Iterator[Cursor]:
        """Those that the workload can refer to, its own namespace's first."""
        for kind in kinds:
            elsewhere = []
            for each in self.lookup(kind):
                found = Cursor(each, f"{kind}/{Cursor(each, kind).at('metadata.name').text()}")
                if kind.startswith("Cluster") or found.at("metadata.namespace").text() in ("", self.namespace):
                    yield found
                elif any_namespace or not self.namespace:
                    elsewhere.append(found)
            yield from elsewhere

    def find(self, name: Cursor, *kinds: str, any_namespace: bool = False) -> Cursor:
        wanted = name.name()
        known = self.objects(*kinds, any_namespace=any_namespace)
        found = next((each for each in known if each.at("metadata.name").value == wanted), None)
        return found or name.fail(f"the {' or '.join(kinds)} {quoted(wanted)} was not found; add it to the file")

    def counted(self, name: str, by_controller: int, by_kueue: int) -> int:
        if not self.kueue_queue or by_kueue == by_controller:
            return by_controller
        self.assume("kueue-count", name, counts=(by_kueue, by_controller))
        return by_kueue

    def workload(
        self,
        pod_sets: Iterable[PodSetTemplate],
        *,
        deadline: Cursor | None = None,
        volcano_queue: str = "",
        priority_class: str = "",
        min_available: int | None = None,
        topology: TopologyRequest | None = None,
    ) -> WorkloadTemplate:
        """Adds what all kinds say in the same way: the queue, the priority, the time limit and the gang's topology."""
        topology = topology or from_kai_or_volcano(self.annotations)
        sets = [replace(each, topology=within(topology, each.topology, each.count)) for each in pod_sets]
        if not sets:
            self.spec.fail("holds no pod template")
        if len(sets) > MAX_ENTRIES or sum(each.total for each in sets) > MAX_PODS:
            self.spec.fail(f"makes more than {MAX_PODS:,} pods or {MAX_ENTRIES:,} pod sets")
        if len({each.name for each in sets}) < len(sets):
            self.spec.fail("two of its pod sets have the same name")
        templates = [Cursor(each.template, each.path.removesuffix(".spec")) for each in sets]
        queue = _queue([self.metadata, *(each["metadata"] for each in templates)])
        if volcano_queue and not (queue and queue.system == "kueue"):
            queue = QueueName("volcano", volcano_queue)
        classes = (each.at("spec.priorityClassName").text() for each in templates)
        limits = (self.labels["kueue.x-k8s.io/max-exec-time-seconds"].seconds(), deadline.seconds() if deadline else 0)
        return WorkloadTemplate(
            kind=self.kind,
            name=self.name,
            namespace=self.namespace,
            labels=self.labels.texts(),
            annotations=self.annotations.texts(),
            pod_sets=tuple(sets),
            queue=queue,
            priority_class=priority_class or next(filter(None, classes), ""),
            workload_priority_class=self.labels["kueue.x-k8s.io/priority-class"].text(),
            time_limit=min(filter(None, limits), default=None),
            min_available=min_available,
            is_name_generated=not self.metadata["name"].text(),
            assumptions=tuple(dict.fromkeys(self.assumptions)),
        )


Adapter = Callable[[Submission], WorkloadTemplate | None]  # None if the object makes no pods.


def pod_set(name: str, template: Cursor, count: int, labels: dict[str, str], **fields: Any) -> PodSetTemplate:
    """`labels` are those that the controller adds, and `fields` are any others of PodSetTemplate."""
    spec, annotations = template["spec"], template.at("metadata.annotations")
    if not spec["containers"].each():
        spec["containers"].fail("missing; a pod needs at least one container")
    metadata = {"labels": labels | template.at("metadata.labels").texts(), "annotations": annotations.texts()}
    plain = {"metadata": metadata, "spec": spec.value}
    topology = from_pod_annotations(annotations)
    return PodSetTemplate(name.lower(), plain, spec.path, count, topology=topology, written=template.value, **fields)


def inline_pod_set(
    name: str, spec: Cursor, metadata: Cursor, count: int, labels: dict[str, str], **fields: Any
) -> PodSetTemplate:
    """For kinds that have a pod's spec, and its labels and annotations, with no template around them."""
    if not spec["containers"].each():
        spec["containers"].fail("missing; a pod needs at least one container")
    plain = {"metadata": {key: metadata[key].texts() for key in ("labels", "annotations")}, "spec": spec.value}
    return replace(pod_set(name, Cursor(plain, spec.path), count, labels, **fields), path=spec.path)


def claim_templates(owner: Cursor) -> tuple[dict[str, Any], ...]:
    return tuple(each.mapping() for each in owner["volumeClaimTemplates"].each())


def queue_named_in(labels: dict[str, str]) -> QueueName | None:
    for system, key in _QUEUE_KEYS:
        if name := labels.get(key):
            return QueueName(system, name)
    return None


def _queue(metadata: list[Cursor]) -> QueueName | None:
    for system, key in _QUEUE_KEYS:
        for each in metadata:
            if name := each["labels"][key].text() or (system == "volcano" and each["annotations"][key].text()):
                return QueueName(system, name)
    return None
