"""The verdict on a piece of waiting work: what its queue says of it, and then what the nodes do."""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from capacity.admission.admit import smallest
from capacity.admission.results import Admission, Assignment, Hold
from capacity.admission.waiting import admit_waiting, workload_of
from capacity.cluster.queues import QueuedWorkload
from capacity.resources.names import PODS, Number, to_number
from capacity.scheduling.causes import GangRoom
from capacity.scheduling.empty_cluster import EmptyCluster, EmptyFit
from capacity.scheduling.framework import run_filters
from capacity.scheduling.gang_diagnosis import room_key
from capacity.scheduling.gang_parts import pods_of
from capacity.scheduling.gang_placement import GangPlacement, best_attempt
from capacity.scheduling.node_table import has_any
from capacity.scheduling.reasons import Reason, reasons_for
from capacity.scheduling.snapshot import SchedulerSnapshot

QueuedVerdict = Literal["never", "over-quota", "unknown", "waiting"]


class Excess(Struct, frozen=True, omit_defaults=True):
    """It needs `asked` of a resource, or of `pods`, at once; and there can never be more than `most`.

    With a `level`, a node label, that is as close together as it requires.
    """

    resource: str
    asked: Number
    most: Number
    level: str = ""


class QueuedOutcome(Struct, frozen=True, kw_only=True):
    """`fits_together` and `exceeds_quota` are null where they cannot be told.

    `hold` is why it is not admitted now, and `room` why its pods would have no place now if it were.
    """

    verdict: QueuedVerdict
    never_fits: bool
    flagged: bool
    fits_together: bool | None
    exceeds_quota: bool | None
    too_large: Excess | None
    over_quota: Excess | None
    flavors: list[str]
    reasons: list[Reason]
    hold: Hold | None = None
    room: GangRoom | None = None
    runs_elsewhere: bool = False


class Judged(NamedTuple):
    outcome: QueuedOutcome
    choices: Sequence[Assignment]  # Those for which the nodes may have room.


class QueuedJudge:
    def __init__(self, snapshot: SchedulerSnapshot, empty: EmptyCluster) -> None:
        self._snapshot, self._empty = snapshot, empty
        self._rooms: dict[Hashable, GangRoom | None] = {}

    def judge(self, work: QueuedWorkload) -> Judged:
        workload = workload_of(work)
        admission, _ = admit_waiting(work, smallest(workload), self._snapshot.index.quotas)
        choices = admission.assignments
        if workload.min_available:  # Any of its pods may make up the number.
            choices = [each._replace(workload=workload) for each in choices]
        fits = [self._ever(work, each, admission) for each in choices]
        roomy = [each for each, fit in zip(choices, fits, strict=True) if not fit.shortfall]
        hold = (roomy or choices)[0].hold
        lasting = hold if hold and hold.lasting and not admission.is_partial else None
        too_large = None if roomy else _closest(fits)
        is_sure = any(each.fits for each in fits) and not {*admission.unchecked} - {"AdmissionCheck", "Queue"}
        over_quota = lasting if lasting and lasting.verdict == "over-quota" else None
        knows_quota = not {*admission.unchecked} & {"LocalQueue", "ClusterQueue", "Queue"} and (
            work.held_by != "quota" or self._snapshot.cluster.has_listed("ResourceQuota")
        )
        # Then the pod has a node, and only their number is at fault.
        some_fit = too_large and too_large.resource == PODS and too_large.most and len(work.sets) == 1
        is_never = bool(too_large or lasting)
        # What is left changes with every snapshot, and thousands of rows would be stored again.
        passing = (
            replace(hold, most=None) if hold and not (hold.lasting or is_never or work.held_by == "quota") else None
        )
        passing = None if work.has_quota and work.held_by == "kueue" else passing
        outcome = QueuedOutcome(
            verdict="never" if too_large else lasting.verdict if lasting else "waiting" if is_sure else "unknown",
            never_fits=is_never,
            flagged=is_never,
            fits_together=False if too_large else is_sure or None,
            exceeds_quota=True if over_quota else False if knows_quota else None,
            too_large=too_large,
            over_quota=Excess(over_quota.resource, over_quota.asked or 0, over_quota.most or 0) if over_quota else None,
            flavors=[*dict.fromkeys(name for each in roomy for names in each.flavors for name in names)],
            reasons=self._reasons(choices) if too_large and work.sets and not some_fit else [],
            hold=lasting or passing,
            room=None if is_never or passing or admission.is_open_ended else self._room(work, roomy),
            runs_elsewhere=admission.is_remote,
        )
        return Judged(outcome, roomy)

    def _ever(self, work: QueuedWorkload, choice: Assignment, admission: Admission) -> EmptyFit:
        is_refused = choice.hold and choice.hold.lasting and not choice.checks  # So its flavors are not known.
        if admission.is_remote or (is_refused and work.held_by == "kueue"):
            return EmptyFit(False)
        if not work.sets:
            pods = work.totals_of if work.totals else work.replicas
            return self._empty.fit_of_totals(work.totals or work.requests, pods, work.held_by)
        fit = self._empty.fit(choice.workload)
        return EmptyFit(fit.fits) if admission.is_open_ended else fit

    def _room(self, work: QueuedWorkload, choices: Sequence[Assignment]) -> GangRoom | None:
        """Kueue looks at nodes only for a topology. Volcano and KAI always do, for a gang's pods."""
        if work.held_by in ("volcano", "kai") and not work.sets:
            return GangRoom(work.min_available, len(work.pods), lacks_pods=True) if work.pods else None
        best = None
        for each in choices:
            workload = each.workload
            if each.hold or work.held_by == "quota":
                continue
            if workload.min_available < 2 and not any(pod_set.topology for pod_set in workload.pod_sets):
                return None
            if not (key := room_key(workload, self._snapshot)) or key not in self._rooms:
                self._rooms[key] = _room_in(best_attempt(workload, self._snapshot))
            if (room := self._rooms[key]) is None:
                return None
            best = room if best is None or room.fitting > best.fitting else best
        return best

    def _reasons(self, choices: Sequence[Assignment]) -> list[Reason]:
        """For a pod that no node could take, even alone."""
        empty = self._snapshot.without_workloads()
        for pods in zip(*(pods_of(each.workload) for each in choices), strict=True):
            ways = {pod.shape: pod for pod in pods}.values()
            if any(map(self._empty.growth.options, ways)):
                continue
            first, *others = ways
            outcome = run_filters(first, empty)
            if not (has_any(outcome.fits) or any(has_any(run_filters(pod, empty).fits) for pod in others)):
                return reasons_for(outcome, outcome, self._snapshot.nodes)
        return []


def _room_in(attempt: GangPlacement) -> GangRoom | None:
    if attempt.is_whole:
        return None
    if closest := attempt.closest:
        return GangRoom(closest.wanted, closest.fitting, closest.level, "/".join(closest.domain))
    return GangRoom(sum(attempt.wanted), sum(attempt.fitting))


def _closest(fits: Sequence[EmptyFit]) -> Excess:
    name, asked, most, level = max((each.shortfall for each in fits if each.shortfall), key=lambda s: s.most / s.asked)
    return Excess(name, to_number(name, asked), to_number(name, most), level)
