"""One row for each top-level owner. Its verdict is that of its pending pods, its queued work or its gang."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import chain, dropwhile
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from capacity.accelerators import gpus_in
from capacity.accelerators.inventory import GpuAllocation, shared_devices
from capacity.accelerators.offers import GpuKind
from capacity.cluster.keys import TOP_LEVEL, Named
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.runs import Run
from capacity.memo import Memo
from capacity.report.pending import PendingAnalysis, PendingPod, WantedGpus, urgency
from capacity.report.queued import Backlog, QueuedDiagnosis, StoredWork
from capacity.report.queued_verdicts import QueuedVerdict
from capacity.report.ungrouped_gangs import UngroupedGangs, WholeVerdict
from capacity.resources import Resources
from capacity.resources.amounts import NOTHING
from capacity.scheduling.causes import GangRoom
from capacity.scheduling.diagnosis import Verdict
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.scheduling.topology_table import TopologyTable
from capacity.times import earliest

WorkloadState = Literal["partial", "pending", "queued", "admitted", "running", "terminating"]
WorkloadVerdict = Literal[Verdict, QueuedVerdict]

WAITING: tuple[WorkloadState, ...] = ("partial", "pending", "queued")
_LEVELS = ("rack", "block", "zone")
_Held = tuple[tuple[GpuKind, int], ...]
_Domains = dict[str, dict[str, tuple[str, ...]]]  # By level and node.
_node_of_holding, _kind_and_count = attrgetter("pod.node"), attrgetter("kind", "gpus")


class WorkloadGpus(GpuKind, frozen=True, kw_only=True):
    """`pending` is what only this kind could give it, and `flexible` what other kinds could too."""

    requested: int
    pending: int
    flexible: int


class DomainSpan(Struct, frozen=True):
    """Its GPUs are in `count` domains of a level. `name` is the domain's, if there is only one."""

    level: str
    count: int
    name: str | None


class WorkloadFacts(Struct, frozen=True, gc=False):
    """`pods` counts those that exist. `requested` is of those with a node, and `pending` of all the rest.

    `pending_pod` or `queued_as`, a `Kind/name`, is the row that its verdict comes from. With a `room`, the verdict
    is that of all its pods together, and is worse than that of `pending_pod`.
    """

    namespace: str
    kind: str
    name: str
    owner: str | None
    state: WorkloadState
    pods: int
    requested: Resources
    pending: Resources
    since: datetime | None
    verdict: WorkloadVerdict | None
    flagged: bool
    stuck: bool
    waiting_pods: int
    requested_gpus: int
    pending_gpus: int
    gpus: Sequence[WorkloadGpus]
    nodes: int
    node: str | None
    placement: Sequence[DomainSpan]
    queue: str | None
    deadline: datetime | None
    pending_pod: str | None
    queued_as: str | None
    room: GangRoom | None = None
    shared_gpus: int = 0

    @property
    def ref(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


# Rows are copies of this one, since a call with every field as a keyword is slow.
_BLANK = WorkloadFacts(
    namespace="", kind="", name="", owner=None, state="running", pods=0, requested=NOTHING, pending=NOTHING,
    since=None, verdict=None, flagged=False, stuck=False, waiting_pods=0, requested_gpus=0, pending_gpus=0, gpus=(),
    nodes=0, node=None, placement=(), queue=None, deadline=None, pending_pod=None, queued_as=None,
)  # fmt: skip


class WorkloadCounts(Struct, frozen=True):
    """One that is `flagged` is not counted as `stuck` too."""

    states: dict[str, int]
    flagged: int
    stuck: int

    @property
    def waiting(self) -> int:
        return sum(self.states.get(state, 0) for state in WAITING)


class _Parts(Struct, gc=False):
    """All that a workload's row is made from."""

    pods: Sequence[Pod] = ()
    held: Sequence[GpuAllocation] = ()
    placement: Sequence[DomainSpan] = ()
    pending: Sequence[PendingPod] = ()
    queued: Sequence[QueuedDiagnosis] = ()
    runs: Sequence[Run] = ()
    owner: str | None = None
    whole: WholeVerdict | None = None
    claimed_gpus: int = 0
    shared_gpus: int = 0


def workload_facts(
    snapshot: SchedulerSnapshot,
    holdings: Iterable[GpuAllocation],
    pending: PendingAnalysis,
    backlog: Backlog,
    memo: Memo,
) -> list[WorkloadFacts]:
    """In order of namespace, kind and name."""
    cluster, domains = snapshot.cluster, _domains(snapshot)
    waiting, pods = _waiting(snapshot, pending, backlog), cluster.pods_by_workload
    held, new_held = memo.group("holdings", [each for each in holdings if each.pod], _workload_of_holding)
    runs, new_runs = memo.group("runs by workload", [*filter(_adds_to_pods, cluster.runs)], _workload_of_run)
    owners = {(each.namespace, each.top_level): each.owner for each in cluster.queued_workloads}
    shared, placement = shared_devices(cluster), cache(partial(_placement, domains))

    def parts_of(key: Named) -> _Parts | None:
        parts, own_runs = waiting.get(key) or _Parts(pods.get(key, ())), runs.get(key, ())
        if parts.pods or parts.pending or parts.queued:
            parts.runs, parts.owner = own_runs, owners.get(key)
        else:
            parts.runs = [*dropwhile(lambda run: not run.admitted, own_runs)]
        parts.held, parts.shared_gpus = held.get(key, ()), shared.get(key, 0)
        parts.placement = placement(*map(_node_of_holding, parts.held)) if parts.held and domains else ()
        return parts if parts.pods or parts.pending or parts.queued or parts.runs else None

    moved = held if memo.swap("domains", domains) != domains else ()
    changed = chain(cluster.pod_table.changed(TOP_LEVEL), new_held, new_runs, moved)
    rows = memo.update("workloads", _Rows().of, parts_of, changed, {*waiting, *owners, *shared})
    return [rows[key] for key in sorted(rows, key="\0".join)]  # Strings sort as the pairs would, and quicker.


def _workload_of_holding(holding: GpuAllocation) -> Named:
    assert holding.pod
    return holding.namespace, holding.pod.top_level


def _adds_to_pods(run: Run) -> bool:
    """Whether the run is unfinished, and has anything for its workload's row that its pods lack."""
    return not run.finished and bool(run.admitted or run.deadline or run.owner or run.workload.queue)


def _workload_of_run(run: Run) -> Named:
    return run.workload.namespace, run.top_level


def _waiting(snapshot: SchedulerSnapshot, pending: PendingAnalysis, backlog: Backlog) -> dict[Named, _Parts]:
    """The workloads with pending pods or queued work, which are judged anew in every pass."""
    pods, queued = defaultdict(list), defaultdict(list)
    for pod in pending.pods:
        pods[pod.namespace, pod.top_level or ""].append(pod)
    for work in backlog.work:
        queued[work.namespace, work.top_level or ""].append(work)
    gangs, found = UngroupedGangs(snapshot.ignoring_faults()), {}
    for key in pods | queued:
        own = found[key] = _Parts(snapshot.cluster.pods_by_workload.get(key, ()), pending=pods[key], queued=queued[key])
        if pending.claimed:
            own.claimed_gpus = sum(pending.claimed.get(f"{pod.namespace}/{pod.name}", 0) for pod in own.pending)
        if not own.queued:
            own.whole = gangs.verdict_of(own.pods, own.pending)
    return found


def _domains(snapshot: SchedulerSnapshot) -> _Domains:
    table, found = TopologyTable.of(snapshot.index), {}
    for level in _LEVELS:
        if label := table.label(level):
            domains = table.domains(table.path(label))
            values = (domains.values[code] for code in domains.codes.tolist())
            found[level] = dict(zip(snapshot.nodes.position, values, strict=True))
    return found


def _placement(domains: _Domains, *nodes: str) -> list[DomainSpan]:
    """A level is left out if some node lacks its label, as then the count is not known."""
    spans = []
    for level, of_node in domains.items():
        names = [values[-1] for values in {of_node[node] for node in nodes}]
        if all(names):
            spans.append(DomainSpan(level, len(names), names[0] if len(names) == 1 else None))
    return spans


class _Rows:
    def __init__(self) -> None:
        self._totals: dict[tuple[int, ...], Resources] = {}

    def of(self, key: Named, parts: _Parts) -> WorkloadFacts:
        (namespace, ref), pods, runs = key, parts.pods, parts.runs
        kind, _, name = ref.partition("/")
        gpu_count, gpus = _gpus(held := (*map(_kind_and_count, parts.held),), ())
        nodes, shapes, since, is_running = set(), [], None, False  # Of the bound pods.
        for pod in pods:  # One loop, since most workloads have one pod and a pass for each figure costs more.
            if pod.node:
                nodes.add(pod.node)
                shapes.append(pod.shape)
                is_running = is_running or not pod.deletion_timestamp
                if (start := pod.started or pod.created) and (not since or start < since):
                    since = start
        row = replace(
            _BLANK,
            namespace=namespace,
            kind=kind,
            name=name,
            owner=pods[0].owner if pods else parts.owner or (runs[-1].owner if runs else None),
            state="running" if is_running else "terminating" if pods else "admitted",
            pods=len(pods),
            requested=shapes[0].requests if len(shapes) == 1 else self._requested(shapes),
            since=since if shapes else earliest([run.admitted for run in runs]),
            requested_gpus=gpu_count,
            gpus=gpus,
            nodes=len(nodes),
            node=next(iter(nodes)) if len(nodes) == 1 else None,
            placement=parts.placement,
            shared_gpus=parts.shared_gpus,
        )
        if runs:
            row = replace(row, queue=_queue(runs), deadline=earliest([run.deadline for run in runs]))
        return _while_waiting(row, parts, held) if parts.pending or parts.queued else row

    def _requested(self, shapes: Sequence[PodShape]) -> Resources:
        if (total := self._totals.get(key := (*map(id, shapes),))) is None:
            total = self._totals[key] = Resources.total([shape.requests for shape in shapes])
        return total


def _while_waiting(row: WorkloadFacts, parts: _Parts, held: _Held) -> WorkloadFacts:
    """`row` tells of the part that runs."""
    cause, whole = _cause(parts), parts.whole
    waiting: list[PendingPod | QueuedDiagnosis] = [*parts.pending, *parts.queued]
    pending = waiting[0].requests if len(waiting) == 1 else Resources.total([each.requests for each in waiting])
    is_held_back = not parts.pending or any(work.line for work in parts.queued)
    return replace(
        row,
        state="partial" if row.state == "running" else "queued" if is_held_back else "pending",
        pending=pending,
        since=earliest([each.since for each in waiting]),
        verdict=whole.verdict if whole else cause.verdict,
        flagged=whole.room.lasting if whole else cause.flagged,
        stuck=any(pod.stuck for pod in parts.pending),
        waiting_pods=len(parts.pending) + sum(work.replicas for work in parts.queued),
        pending_gpus=gpus_in(pending) + parts.claimed_gpus,
        gpus=_gpus(held, _wanted(parts))[1],
        queue=next((work.queue for work in parts.queued if work.queue and work.held_by != "quota"), row.queue),
        pending_pod=cause.name if isinstance(cause, PendingPod) else None,
        queued_as=f"{cause.kind}/{cause.name}" if isinstance(cause, QueuedDiagnosis) else None,
        room=whole.room if whole else None,
    )


def _cause(parts: _Parts) -> PendingPod | QueuedDiagnosis:
    """What is judged as a group goes before single pods, unless one of those needs somebody to act as badly."""
    if len(parts.pending) + len(parts.queued) == 1:
        return (parts.pending or parts.queued)[0]
    pod = min(parts.pending, key=lambda p: urgency(p.verdict, flagged=p.flagged, stuck=p.stuck), default=None)
    work = min(parts.queued, key=lambda each: not each.flagged, default=None)
    if pod and (work is None or pod.flagged or (pod.stuck and not work.flagged)):
        return pod
    assert work
    return work


def _queue(runs: Sequence[Run]) -> str | None:
    for run in runs:
        if run.workload.queue:
            return run.workload.queue.name
    return None


@lru_cache(maxsize=1024)  # Thousands of workloads have the same few sizes.
def _gpus(holdings: _Held, wanted: tuple[WantedGpus, ...]) -> tuple[int, tuple[WorkloadGpus, ...]]:
    """How many it holds, and its figures by kind."""
    held: Counter[GpuKind] = Counter()
    only: Counter[GpuKind] = Counter()
    flexible: Counter[GpuKind] = Counter()
    for kind, gpus in holdings:
        held[kind] += gpus
    for each in wanted:
        only[each.kind] += each.only
        flexible[each.kind] += each.flexible
    return held.total(), tuple(
        WorkloadGpus(k.resource, k.model, k.unit, k.profile, requested=held[k], pending=only[k], flexible=flexible[k])
        for k in sorted({*held, *only}, key=lambda kind: (-held[kind], kind.key))
    )


def _wanted(parts: _Parts) -> tuple[WantedGpus, ...]:
    queued = (each for work in parts.queued if isinstance(work, StoredWork) for each in work.gpus)
    return *(each for pod in parts.pending for each in pod.gpus), *queued
