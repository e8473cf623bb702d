"""Each pod's chain of owners, its gang and its person, worked out once for a cluster."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from sys import intern

from msgspec.structs import replace

from capacity.cluster.pods import Pod
from capacity.cluster.queues import QueuedWorkload
from capacity.kube.owners import OwnerObject
from capacity.sources.owner_labels import owner_by_labels

Key = tuple[str, str]  # A namespace, and a `Kind/name` in it.
Chain = tuple[str, ...]  # An object and its owners, as `Kind/name`, with the top-level owner last.

MOST_OWNERS = 12
LONGEST_NAME = 253

_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_GROUP_LABELS = (_KUEUE_GROUP, "scheduling.x-k8s.io/pod-group")
_LWS_GROUP = "leaderworkerset.sigs.k8s.io/group-index"
# Volcano and KAI make a group for every workload, also for one whose pods have nothing to do with each other.
_MADE_UP_GROUPS = ("podgroup-", "pg-")
# These replace one pod and leave the rest alone. Any other controller is taken to restart all of them.
_LOOSE = ("Deployment/", "ReplicaSet/", "ReplicationController/", "StatefulSet/", "DaemonSet/", "Node/", "Workflow/")
# These start one run after another, and each run stands for itself.
LAUNCHERS = ("CronJob/", "Workflow/", "CronWorkflow/", "ScheduledSparkApplication/", "ScaledJob/", "RayCronJob/")


class OwnerResolver:
    def __init__(self, objects: Mapping[Key, OwnerObject], pods: Sequence[Pod], owner_labels: Sequence[str]) -> None:
        self._objects, self._pods = objects, pods
        self._ranks = {key: owner_labels.index(key) for key in owner_labels}
        self._chains: dict[Key, Chain] = {}
        self._people: dict[Key, tuple[int, str]] = {}  # By top-level owner, with the rank of the key that named them.
        self._resolved = list(self._resolve_pods())
        for (namespace, ref), each in objects.items():  # After the pods, whose labels tell more than templates' do.
            if each.run and each.run.pod_sets and not each.run.finished:
                self._note_person(namespace, self.chain_of_object(namespace, ref)[-1], *_marks_of(each))

    def _resolve_pods(self) -> Iterator[tuple[Chain, str | None, Key]]:
        # Pods of one controller mostly share their labels, and then all that follows from those.
        known: dict[object, tuple[Chain, str | None, Key]] = {}
        for pod in self._pods:
            alike = pod.namespace, pod.workload or pod.name, id(pod.labels), pod.annotations, pod.group
            if (resolved := known.get(alike)) is None:
                chain = self.chain(pod.namespace, pod.owner_or_self, pod.labels, pod.created)
                if pod.annotations or not self._ranks.keys().isdisjoint(pod.labels):
                    self._note_person(pod.namespace, chain[-1], dict(pod.annotations), pod.labels)
                resolved = known[alike] = chain[1:], _gang(pod, chain), (pod.namespace, chain[-1])
            yield resolved

    def pods(self) -> list[Pod]:
        """The pods, with `ancestors`, `gang` and `owner` filled in. One that has them right is the same object."""
        people, found = self._people, []
        for pod, (ancestors, gang, top) in zip(self._pods, self._resolved, strict=True):
            owner = people[top][1] if people and top in people else None
            is_right = pod.ancestors == ancestors and pod.gang == gang and pod.owner == owner
            found.append(pod if is_right else replace(pod, ancestors=ancestors, gang=gang, owner=owner))
        return found

    def chain(self, namespace: str, ref: str, labels: Mapping[str, str], created: datetime | None = None) -> Chain:
        """`labels` are those of a pod or a pod template below `ref`. They count where an owner was not read."""
        if chain := self._chains.get((namespace, ref)):
            return chain
        refs, read = [ref], []
        while len(refs) < MOST_OWNERS:
            if own := self._objects.get((namespace, refs[-1])):
                parent, labels = own.parent, {**own.labels, **labels}
                read.append(own)
            elif refs[-1].startswith("Pod/"):
                pod = self._pod_named.get((namespace, refs[-1]))
                parent = pod.workload if pod else None
                parent = parent or owner_by_labels(refs[-1], labels, created) or _group_of(pod)
            else:
                parent = owner_by_labels(refs[-1], labels, created) or self._queued_owner(namespace, refs[-1])
            if parent is None or parent in refs:
                break
            refs.append(intern(parent))
        for own in reversed(read):
            self._note_person(namespace, refs[-1], own.annotations, own.labels)
        chain = self._chains[namespace, ref] = tuple(refs)
        return chain

    def chain_of_object(self, namespace: str, ref: str) -> Chain:
        """That of a Job that was read. For a Kueue Workload, that of the job that it stands for."""
        found = self._objects[namespace, ref]
        if ref.startswith("Workload/"):
            ref = found.parent or ref
        return self.chain(namespace, ref, found.run.pod_labels if found.run else {}, found.created)

    def queued(self, work: QueuedWorkload) -> QueuedWorkload:
        """With its top-level owner and its person."""
        namespace, own = work.namespace, f"{work.kind}/{work.name}"
        if (namespace, own) in self._objects:
            chain = self.chain_of_object(namespace, own)
        elif member := self._group_members.get((namespace, work.name)):
            chain = self.chain(namespace, member.owner_or_self, member.labels)
        else:
            chain = self.chain(namespace, work.workload or own, {}, work.since)
        return replace(work, top_level=chain[-1], owner=self.person(namespace, chain[-1]))

    def person(self, namespace: str, top_level: str) -> str | None:
        found = self._people.get((namespace, top_level))
        return found[1] if found else None

    def person_in(self, found: OwnerObject) -> str | None:
        """Going by this object alone, for a run that has ended: another may have taken its name since."""
        first = self._first_person(_marks_of(found))
        return first[1] if first else None

    def _note_person(self, namespace: str, top_level: str, *marks: Mapping[str, str]) -> None:
        if found := self._first_person(marks):
            best = self._people.get((namespace, top_level))
            if best is None or found[0] < best[0]:
                self._people[namespace, top_level] = found

    def _first_person(self, marks: Iterable[Mapping[str, str]]) -> tuple[int, str] | None:
        best = None
        for each in marks:
            for key in self._ranks.keys() & each.keys() if each else ():
                if (name := each[key].strip()) and (best is None or self._ranks[key] < best[0]):
                    best = self._ranks[key], name[:LONGEST_NAME]
        return best

    @cached_property
    def _group_members(self) -> Mapping[Key, Pod]:
        return {(pod.namespace, pod.group): pod for pod in self._pods if pod.group}

    @cached_property
    def _pod_named(self) -> Mapping[Key, Pod]:
        """Those that a chain can lead through: a pod may own others, as a Spark driver does."""
        owners = {pod.workload for pod in self._pods} | {each.parent for each in self._objects.values()}
        names = {ref[4:] for ref in owners if ref and ref.startswith("Pod/")}
        return {(pod.namespace, f"Pod/{pod.name}"): pod for pod in self._pods if not pod.workload or pod.name in names}

    @cached_property
    def _in_kueue(self) -> set[Key]:
        return {
            (namespace, each.parent or "")
            for (namespace, ref), each in self._objects.items()
            if ref.startswith("Workload/")
        }

    def _queued_owner(self, namespace: str, ref: str) -> str | None:
        """These operators leave no label on pods, but name what they make after the owner that Kueue knows."""
        kind, _, name = ref.partition("/")
        guesses: Iterable[str] = ()
        if kind == "JobSet":
            guesses = [f"TrainJob/{name}"]
        elif kind == "RayCluster":
            stem = name.rpartition("-")[0].removesuffix("-raycluster")
            guesses = [f"RayJob/{stem}", f"RayService/{stem}"]
        if not guesses or (namespace, ref) in self._in_kueue:
            return None
        return next((each for each in guesses if (namespace, each) in self._in_kueue), None)


def _marks_of(found: OwnerObject) -> list[Mapping[str, str]]:
    """Annotations go first, since a label may hold the same name with its odd characters escaped."""
    own: list[Mapping[str, str]] = [found.annotations, found.labels]
    return [*own, found.run.pod_annotations, found.run.pod_labels] if found.run else own


def _group_name(pod: Pod) -> str | None:
    for label in _GROUP_LABELS:
        if name := pod.labels.get(label):
            return name
    return pod.group if pod.group and not pod.group.startswith(_MADE_UP_GROUPS) else None


def _group_of(pod: Pod | None) -> str | None:
    """Pods without a controller that were submitted as a group are one workload."""
    name = pod and _group_name(pod)
    return f"PodGroup/{name}" if name else None


def _gang(pod: Pod, chain: Chain) -> str | None:
    if _LWS_GROUP in pod.labels:
        sets = (ref for ref in chain if ref.startswith("LeaderWorkerSet/"))
        return intern(f"{next(sets, chain[-1])}/{pod.labels[_LWS_GROUP]}")
    if chain[0].startswith(_LOOSE):
        return _group_of(pod)
    return run_of(chain) if pod.workload or len(chain) > 1 else None


def run_of(chain: Chain) -> str:
    """The outermost owner that starts and ends as one: a JobSet, but a CronJob's Job."""
    for ref, above in pairwise(chain):
        if above.startswith(LAUNCHERS):
            return ref
    return chain[-1]
