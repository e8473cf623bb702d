"""Each pod's chain of owners, its gang and its person, worked out once for a cluster."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from sys import intern
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from capacity.cluster.pods import Pod
from capacity.cluster.queues import QueuedWorkload
from capacity.kube.owners import OwnerObject
from capacity.memo import Memo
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
# What owns one of these is looked up among the other pods, or in Kueue's Workloads.
_LOOKED_UP = ("Pod/", "JobSet/", "RayCluster/")
# These start one run after another, and each run stands for itself.
LAUNCHERS = ("CronJob/", "Workflow/", "CronWorkflow/", "ScheduledSparkApplication/", "ScaledJob/", "RayCronJob/")


class _Person(NamedTuple):
    rank: int  # Of the label or annotation that names them. The lowest counts, and then the first pod's.
    pod: str
    name: str


class _Siblings(Struct, gc=False):
    """What follows from the pods of one controller, or from a pod that has none."""

    chain: Chain
    person: _Person | None
    gangs: list[str | None]  # Each pod's.
    owner: str | None  # The one that the first pod came with.
    are_resolved: bool  # Whether all came with that one, and with the right gang and ancestors.


class OwnerResolver:
    def __init__(
        self, objects: Mapping[Key, OwnerObject], pods: Sequence[Pod], owner_labels: Sequence[str], memo: Memo
    ) -> None:
        self._objects, self._pods = objects, pods
        self._ranks = {key: owner_labels.index(key) for key in owner_labels}
        self._pods_of, changed = memo.group("pods by controller", pods, attrgetter("namespace", "owner_or_self"))
        self._siblings = self._all_siblings(changed, memo)
        self._chains: dict[Key, Chain] = {}  # Of the controllers that have no pods.
        named = ((each.person, (key[0], each.chain[-1])) for key, each in self._siblings.items() if each.person)
        self._people = {top: person for person, top in sorted(named, reverse=True)}  # By top-level owner.
        for (namespace, ref), each in objects.items():  # After the pods, whose labels tell more than templates' do.
            if each.run and each.run.pod_sets and not each.run.finished:
                self._note_person(namespace, self.chain_of_object(namespace, ref)[-1], *_marks_of(each))

    def _all_siblings(self, changed: Iterable[Key], memo: Memo) -> Mapping[Key, _Siblings]:
        linked: set[Key] = set()  # Those whose chains can change with other objects than their own.
        unsure = [*(memo.swap("linked controllers", linked) or ()), *self._objects]

        def item_of(key: Key) -> tuple[Sequence[Pod], Chain, list[OwnerObject]] | None:
            if not (pods := self._pods_of.get(key)):
                return None
            chain, read = self._climb(*key, pods[0].labels, pods[0].created)
            if len(chain) > 1 or chain[0].startswith(_LOOKED_UP):
                linked.add(key)
            return pods, chain, read

        return memo.update("siblings", lambda _, item: self._siblings_of(*item), item_of, changed, unsure)

    def _siblings_of(self, pods: Sequence[Pod], chain: Chain, read: Sequence[OwnerObject]) -> _Siblings:
        first, ancestors, last, person = pods[0], chain[1:], None, None
        for own in reversed(read):
            person = self._best_person((own.annotations, own.labels), person, first.name)
        gangs, are_resolved = [], True
        for pod in pods:
            # They mostly share their labels, and then all that follows from those.
            if (alike := (id(pod.labels), pod.annotations, pod.group, pod.workload)) != last:
                last, gang = alike, _gang(pod, chain)
                if pod.annotations or not self._ranks.keys().isdisjoint(pod.labels):
                    person = self._best_person((dict(pod.annotations), pod.labels), person, pod.name)
            gangs.append(gang)
            are_resolved = are_resolved and pod.gang == gang and pod.ancestors == ancestors and pod.owner == first.owner
        return _Siblings(chain, person, gangs, first.owner, are_resolved)

    def pods(self) -> list[Pod]:
        """The pods, with `ancestors`, `gang` and `owner` filled in. One that has them right is the same object."""
        replaced = {}
        for key, each in self._siblings.items():
            owner = self.person(key[0], each.chain[-1]) if self._people else None
            if not each.are_resolved or each.owner != owner:
                ancestors = each.chain[1:]
                for pod, gang in zip(self._pods_of[key], each.gangs, strict=True):
                    if pod.gang != gang or pod.ancestors != ancestors or pod.owner != owner:
                        replaced[id(pod)] = replace(pod, ancestors=ancestors, gang=gang, owner=owner)
        return [*map(replaced.get, map(id, self._pods), self._pods)]

    def chain(self, namespace: str, ref: str, labels: Mapping[str, str], created: datetime | None = None) -> Chain:
        """`labels` are those of a pod or a pod template below `ref`. They count where an owner was not read."""
        if siblings := self._siblings.get((namespace, ref)):
            return siblings.chain
        if (namespace, ref) not in self._chains:
            self._chains[namespace, ref], read = self._climb(namespace, ref, labels, created)
            for own in reversed(read):
                self._note_person(namespace, self._chains[namespace, ref][-1], own.annotations, own.labels)
        return self._chains[namespace, ref]

    def _climb(
        self, namespace: str, ref: str, labels: Mapping[str, str], created: datetime | None
    ) -> tuple[Chain, list[OwnerObject]]:
        """With those of its objects that were read."""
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
        return tuple(refs), read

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
        return found.name if found else None

    def person_in(self, found: OwnerObject) -> str | None:
        """Going by this object alone, for a run that has ended: another may have taken its name since."""
        person = self._best_person(_marks_of(found))
        return person.name if person else None

    def _note_person(self, namespace: str, top_level: str, *marks: Mapping[str, str]) -> None:
        if person := self._best_person(marks, self._people.get((namespace, top_level))):
            self._people[namespace, top_level] = person

    def _best_person(
        self, marks: Iterable[Mapping[str, str]], best: _Person | None = None, pod: str = ""
    ) -> _Person | None:
        for each in marks:
            for key in self._ranks.keys() & each.keys() if each else ():
                if (name := each[key].strip()) and (best is None or self._ranks[key] < best.rank):
                    best = _Person(self._ranks[key], pod, name[:LONGEST_NAME])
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
        if not ref.startswith(("JobSet/", "RayCluster/")) or (namespace, ref) in self._in_kueue:
            return None
        kind, _, name = ref.partition("/")
        stem = name.rpartition("-")[0].removesuffix("-raycluster")
        guesses = [f"TrainJob/{name}"] if kind == "JobSet" else [f"RayJob/{stem}", f"RayService/{stem}"]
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
