"""Pending pods, each with a verdict that pods in the same position share."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from capacity.accelerators import offers_of
from capacity.accelerators.offers import GpuKind
from capacity.admission.results import Hold
from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.cluster.storage import PersistentVolumeClaim
from capacity.memo import NO_MEMO
from capacity.report.kept_fixes import KeptFixes
from capacity.report.nodes import NodeRow
from capacity.report.pod_holds import GroupHolds, PodHolds
from capacity.resources import Resources
from capacity.scheduling.autoscaling import ExpansionOption, ScaleUp, expansion_options
from capacity.scheduling.causes import GangRoom
from capacity.scheduling.diagnosis import Diagnosis, TransientCause, Verdict, diagnose, equivalence_key
from capacity.scheduling.filters.dynamic_resources import claimed_gpus, has_bad_selector, with_private_claims_unnamed
from capacity.scheduling.filters.volume_binding import interchangeable_claims
from capacity.scheduling.fixes.search import Fixer
from capacity.scheduling.fixes.steps import Fix
from capacity.scheduling.framework import run_filters
from capacity.scheduling.node_table import Mask, has_any
from capacity.scheduling.pod_queries import ClaimUse
from capacity.scheduling.reasons import Reason, reasons_for
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.serialization import digest

SLOW_SCALING = timedelta(minutes=15)
MOST_URGENT_FIRST: tuple[Verdict, ...] = (
    "never", "capped", "unavailable", "fragmented", "waiting", "unknown", "gated", "scales", "preempts", "fits",
)  # fmt: skip


class SharedDiagnosis(Struct, frozen=True):
    """What changes with every change in the cluster, kept apart from the many pods that share it."""

    key: str
    reasons: list[Reason]
    fix: Fix | None
    fitting_nodes: int
    possible_nodes: int


class PendingFacts(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    workload: str | None
    group: str
    requests: Resources
    since: datetime | None
    verdict: Verdict
    never_fits: bool
    excuse: TransientCause | None
    flagged: bool
    scheduler: str
    scheduler_message: str | None
    unchecked: list[str]
    stuck: bool = False
    scaling: ScaleUp | None = None
    autoscaler_message: str | None = None
    top_level: str | None = None


class WantedGpus(GpuKind, frozen=True, kw_only=True):
    """How many `only` this kind could serve, and how many others could serve too."""

    only: int
    flexible: int = 0


class PendingPod(PendingFacts, frozen=True, kw_only=True):
    judgement: str
    gpus: Sequence[WantedGpus] = ()


class FittingNodes(NamedTuple):
    """Thousands of pods may each have their own, so a node takes one bit."""

    bits: NDArray[np.uint8]

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "FittingNodes":
        return cls(np.packbits([diagnosis.now.fits, diagnosis.by_preemption, diagnosis.empty.fits], axis=1))

    def positions(self) -> list[list[int]]:
        """Where the pod fits now, by preemption, and when the nodes are empty."""
        return [row.nonzero()[0].tolist() for row in np.unpackbits(self.bits, axis=1)]


@dataclass
class PendingAnalysis:
    """Every pending pod, judged."""

    pods: list[PendingPod] = field(default_factory=list)
    judgements: dict[str, SharedDiagnosis] = field(default_factory=dict)
    nodes: dict[str, FittingNodes] = field(default_factory=dict)  # By judgement.
    # GPUs that only one kind could serve, by namespace; and GPUs that any of several kinds could.
    demand: Counter[tuple[str, GpuKind]] = field(default_factory=Counter)
    flexible_demand: Counter[GpuKind] = field(default_factory=Counter)
    claimed: dict[str, int] = field(default_factory=dict)  # GPUs that claims ask for, by pod.
    bad_selectors: list[str] = field(default_factory=list)  # Pods whose claims have one.


def diagnose_pending(
    snapshot: SchedulerSnapshot,
    kinds: Mapping[GpuKind, Mask],
    of_groups: GroupHolds | None = None,
    fixes: KeptFixes | None = None,
) -> PendingAnalysis:
    fixes = fixes or KeptFixes(snapshot.cluster, NO_MEMO, may_keep=False)
    alike: dict[tuple[Hashable, Hold | GangRoom | None, bool], dict[Hashable, list[Pod]]] = defaultdict(dict)
    holds, claims = PodHolds(snapshot, of_groups or {}), interchangeable_claims(snapshot)
    for pod in with_private_claims_unnamed(snapshot.cluster.pending, snapshot.cluster):
        shape, hold, is_open_ended = holds.of(pod)
        admitted = pod if shape is pod.shape else replace(pod, shape=shape)
        case = equivalence_key(admitted, snapshot)
        shared = _without_claim_names(admitted, claims, snapshot) if shape.claims else case
        alike[shared, hold, is_open_ended].setdefault(case, []).append(admitted)
    pending_analysis = PendingAnalysis()
    for (_, hold, is_open_ended), cases in alike.items():
        _add_cases(pending_analysis, cases, hold, is_open_ended, kinds, snapshot, fixes)
    pending_analysis.pods.sort(key=lambda pod: (pod.namespace, pod.name))
    return pending_analysis


def _without_claim_names(
    pod: Pod, claims: Mapping[ClaimUse, PersistentVolumeClaim], snapshot: SchedulerSnapshot
) -> Hashable:
    """The same for the pods of a StatefulSet, which differ only in the names of claims that wait for them."""
    asked = tuple(claims.get(ClaimUse(pod.namespace, name), name) for name in dict.fromkeys(pod.shape.claims))
    return equivalence_key(replace(pod, shape=replace(pod.shape, claims=("",))), snapshot), asked


def _add_cases(
    pending_analysis: PendingAnalysis,
    cases: Mapping[Hashable, Sequence[Pod]],
    hold: Hold | GangRoom | None,
    is_open_ended: bool,
    kinds: Mapping[GpuKind, Mask],
    snapshot: SchedulerSnapshot,
    fixes: KeptFixes,
) -> None:
    """The first pod is judged for all. They differ at most in the names of their claims."""
    everyone = [pod for pods in cases.values() for pod in pods]
    first = everyone[0]
    diagnosis = _held(diagnose(first, snapshot), hold, is_open_ended)
    new_nodes = expansion_options(first, snapshot) if diagnosis.scaling else ()
    gpus = wanted_gpus(gpu_asks(first, diagnosis.empty.fits, new_nodes, kinds, snapshot))
    nodes = FittingNodes.of(diagnosis)
    by_size: dict[int, SharedDiagnosis] = {}  # The fix depends on how many pods wait together.
    for case, pods in cases.items():
        case_key = digest(case)
        held_key = digest((case_key, hold, is_open_ended)) if hold or is_open_ended else case_key
        groups = defaultdict(list)
        for pod in pods:
            groups[pod.namespace, pod.workload or pod.name].append(pod)
        for owner, group in groups.items():
            size, key = len(group), f"{held_key}x{len(group)}"
            if size not in by_size:
                judged = first if first.shape.claims else group[0]
                fix = fixes.get((key, diagnosis.verdict), partial(_fix, judged, size, diagnosis, hold, snapshot))
                by_size[size] = _shared_diagnosis(judged, diagnosis, hold, snapshot, fix)
            if key not in pending_analysis.judgements:
                reasons = _with_claims_of(group[0], first, by_size[size].reasons)
                pending_analysis.judgements[key] = replace(by_size[size], key=key, reasons=reasons)
                pending_analysis.nodes[key] = nodes
            group_key = digest((owner, case_key))
            pending_analysis.pods += [
                _pending_pod(pod, group_key, key, diagnosis, gpus, snapshot.cluster) for pod in group
            ]
    _add_demand(pending_analysis, everyone, gpus)
    if first.shape.device_claims:
        asked = sum(count for count, able in claimed_gpus(first, snapshot, snapshot.nodes.every()) if able)
        pending_analysis.claimed |= dict.fromkeys((pod.key for pod in everyone), asked)
        if has_bad_selector(first, snapshot):
            pending_analysis.bad_selectors += [pod.key for pod in everyone]


def _with_claims_of(pod: Pod, judged: Pod, reasons: list[Reason]) -> list[Reason]:
    names = dict(zip(dict.fromkeys(judged.shape.claims), dict.fromkeys(pod.shape.claims), strict=True))
    return [
        replace(each, subject=names[each.subject]) if each.rule == "VolumeBinding" and each.subject in names else each
        for each in reasons
    ]


def urgency(verdict: Verdict, *, flagged: bool, stuck: bool) -> int:
    """A sort key: what needs somebody to act comes first."""
    return 0 if flagged else 1 if stuck else 1 + MOST_URGENT_FIRST.index(verdict)


def waiting_requests(pods: Iterable[PendingPod]) -> Resources:
    """Real demand. One pod that asks for `cpu: 250Mi` would otherwise outweigh the whole cluster."""
    return Resources.total(pod.requests for pod in pods if not pod.never_fits)


def _held(diagnosis: Diagnosis, hold: Hold | GangRoom | None, is_open_ended: bool) -> Diagnosis:
    """A node with room is no use to a pod that its queue or its gang holds back."""
    if is_open_ended:
        return dataclasses.replace(diagnosis, never_fits=False, excuse=None)
    # KAI preempts within a queue, which makes room there too.
    makes_room = (
        isinstance(hold, Hold) and hold.source == "kai" and not hold.lasting and diagnosis.verdict == "preempts"
    )
    is_hopeful = diagnosis.verdict in ("fits", "preempts") or (isinstance(hold, Hold) and diagnosis.verdict == "scales")
    return dataclasses.replace(diagnosis, verdict="waiting") if hold and is_hopeful and not makes_room else diagnosis


def _shared_diagnosis(
    pod: Pod, diagnosis: Diagnosis, hold: Hold | GangRoom | None, snapshot: SchedulerSnapshot, fix: Fix | None
) -> SharedDiagnosis:
    now, empty = diagnosis.now, diagnosis.empty
    reasons = [] if has_any(now.fits) else reasons_for(now, empty, snapshot.nodes)
    if pod.shape.gates:
        reasons.append(Reason("SchedulingGates", "gate", snapshot.nodes.size, 0, subject=", ".join(pod.shape.gates)))
    if isinstance(hold, Hold):
        reasons.append(Reason("Queue", "queue", snapshot.nodes.size, 0, hold.lasting, detail=hold))
    elif hold:
        reasons.append(Reason("Gang", "gang", snapshot.nodes.size, 0, hold.lasting, detail=hold))
    return SharedDiagnosis("", reasons, fix, int(np.count_nonzero(now.fits)), int(np.count_nonzero(empty.fits)))


def _fix(
    pod: Pod, waiting: int, diagnosis: Diagnosis, hold: Hold | GangRoom | None, snapshot: SchedulerSnapshot
) -> Fix | None:
    now, empty = diagnosis.now, diagnosis.empty
    stuck = diagnosis.verdict in ("unavailable", "fragmented", "waiting", "capped") or diagnosis.never_fits
    stuck = stuck or (diagnosis.verdict == "unknown" and diagnosis.scaling is not None)
    stuck = stuck and not (hold and (has_any(now.fits) or has_any(diagnosis.by_preemption)))
    return Fixer(snapshot).smallest(pod, now, empty, waiting) if stuck or pod.shape.unit_typos else None


def _pending_pod(
    pod: Pod, group: str, judgement: str, diagnosis: Diagnosis, gpus: Sequence[WantedGpus], cluster: ClusterState
) -> PendingPod:
    event = cluster.last_event.get(("Pod", pod.namespace, pod.name))
    if event and event.last and pod.created and event.last < pod.created:  # About an earlier pod of that name.
        event = None
    is_slow = pod.created is not None and cluster.taken_at - pod.created >= SLOW_SCALING
    is_failing = diagnosis.scaling is not None and diagnosis.scaling.outlook == "failing"
    awaits_node = diagnosis.verdict == "scales" or (diagnosis.verdict == "waiting" and is_failing)
    return PendingPod(
        namespace=pod.namespace,
        name=pod.name,
        workload=pod.workload,
        top_level=pod.top_level,
        group=group,
        requests=pod.shape.requests,
        since=pod.created,
        verdict=diagnosis.verdict,
        never_fits=diagnosis.never_fits,
        excuse=diagnosis.excuse,
        flagged=diagnosis.never_fits and diagnosis.excuse is None,
        scheduler=pod.shape.scheduler,
        scheduler_message=pod.scheduler_message,
        unchecked=diagnosis.now.unchecked,
        stuck=diagnosis.verdict == "capped" or (awaits_node and is_slow),
        scaling=diagnosis.scaling,
        autoscaler_message=event.message if event else None,
        judgement=judgement,
        gpus=gpus,
    )


def nodes_by_kind(nodes: Sequence[NodeRow]) -> Mapping[GpuKind, Mask]:
    masks: dict[GpuKind, Mask] = defaultdict(lambda: np.zeros(len(nodes), dtype=np.bool_))
    for position, node in enumerate(nodes):
        for counts in node.gpus:
            masks[counts.kind][position] = True
    return dict(masks)


def gpu_asks(
    pod: Pod,
    possible: Mask,
    new_nodes: Iterable[ExpansionOption],
    kinds: Mapping[GpuKind, Mask],
    snapshot: SchedulerSnapshot,
) -> Iterator[tuple[int, Set[GpuKind]]]:
    """How many GPUs, and the kinds that could serve them."""
    coming = {offer.kind for each in new_nodes if each.size for offer in offers_of(each.size.node)}
    for resource, asked in pod.shape.requests.items():
        here = {kind for kind, at in kinds.items() if kind.resource == resource and has_any(possible & at)}
        if len(here) > 1 and (snapshot.nodes.with_several_models & possible).any():
            here = {kind for kind in here if _could_serve_alone(kind, pod, kinds[kind], snapshot)} or here
        if able := here | {kind for kind in coming if kind.resource == resource}:
            yield asked, able
    yield from claimed_gpus(pod, snapshot, possible)


def _could_serve_alone(kind: GpuKind, pod: Pod, among: Mask, snapshot: SchedulerSnapshot) -> bool:
    shape = replace(pod.shape, card_selector=replace(pod.shape.card_selector, models=(kind.model,)))
    return bool(run_filters(replace(pod, shape=shape), snapshot.without_workloads()).fits[among].any())


def wanted_gpus(asks: Iterable[tuple[int, Set[GpuKind]]]) -> list[WantedGpus]:
    return [*_wanted_gpus(*((asked, frozenset(eligible)) for asked, eligible in asks))]


@lru_cache(maxsize=256)  # Pods that differ in CPU or memory mostly agree in this.
def _wanted_gpus(*asks: tuple[int, Set[GpuKind]]) -> list[WantedGpus]:
    only: Counter[GpuKind] = Counter()
    flexible: Counter[GpuKind] = Counter()
    for asked, eligible in asks:
        (only if len(eligible) == 1 else flexible).update(dict.fromkeys(eligible, asked))
    return [
        WantedGpus(k.resource, k.model, k.unit, k.profile, only=only[k], flexible=flexible[k])
        for k in sorted(only | flexible, key=lambda kind: kind.key)
    ]


def _add_demand(pending_analysis: PendingAnalysis, pods: Sequence[Pod], gpus: Iterable[WantedGpus]) -> None:
    for each in gpus:
        kind = each.kind
        pending_analysis.flexible_demand[kind] += each.flexible * len(pods)
        for pod in pods if each.only else ():
            pending_analysis.demand[pod.namespace, kind] += each.only
