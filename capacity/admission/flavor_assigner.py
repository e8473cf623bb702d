"""The ways in which a Kueue queue could give flavors to a workload's pod sets."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from capacity.admission.kueue import QueueBinding
from capacity.admission.quotas import Quotas
from capacity.admission.results import Admission, Assignment, Hold, QuotaCheck, first_hold
from capacity.cluster.queues import MULTI_KUEUE, FlavorQuota, FlavorResource
from capacity.cluster.workloads import PodSet, QueueName, Workload
from capacity.resources.names import PODS, by_importance, is_extended, to_number

MOST_COMBINATIONS = 64

_Usage = Mapping[FlavorResource, int]


class _Need(Struct, gc=False):
    """Pod sets that share a flavor, what they ask of one resource group, and its flavors that would take them."""

    members: Sequence[int]
    asked: Mapping[str, int]
    flavors: Sequence[str]


class _Partial(Struct, gc=False):
    chosen: tuple[str, ...]  # A flavor for each need so far.
    usage: _Usage
    checks: Mapping[FlavorResource, QuotaCheck]


class FlavorAssigner:
    def __init__(self, workload: Workload, route: QueueBinding, quotas: Quotas, *, covered_only: bool) -> None:
        self._workload, self._route, self._queue, self._quotas = workload, route, route.queue, quotas
        self._name = QueueName("kueue", route.local.name)
        self._covered_only = covered_only
        self._unchecked: dict[str, None] = {}
        self._refusal: Hold | None = None

    def admission(self) -> Admission:
        cluster, queue = self._quotas.cluster, self._queue
        needs = [need for members in _flavor_groups(self._workload.pod_sets) for need in self._needs(members)]
        if not self._route.is_selected:
            self._refusal = Hold("not-selected", "kueue", self._name.name, lasting=True)
        controllers = {each.controller for each in cluster.admission_checks if each.name in queue.admission_checks}
        is_remote = MULTI_KUEUE in controllers
        if queue.admission_checks and not is_remote:
            self._unchecked["AdmissionCheck"] = None
        is_partial = False
        if self._refusal:
            found = [Assignment(self._workload, (), self._refusal, self._name, queue.name)]
        else:
            whole = list(islice(self._search(needs), MOST_COMBINATIONS + 1))
            if is_partial := len(whole) > MOST_COMBINATIONS:
                self._unchecked["ResourceFlavor"] = None
            line_hold = self._line_hold()
            found = [self._assignment(needs, each, line_hold) for each in whole[:MOST_COMBINATIONS]]
        return Admission(found, tuple(self._unchecked), is_remote, is_partial)

    def _line_hold(self) -> Hold | None:
        if not self._route.is_open:
            return Hold("closed", "kueue", self._name.name)
        is_behind = self._queue.strict_fifo and self._quotas.is_behind(self._queue.name, self._workload)
        return Hold("strict-fifo", "kueue", self._name.name) if is_behind else None

    def _needs(self, members: Sequence[int]) -> Iterator[_Need]:
        sets = [self._workload.pod_sets[each] for each in members]
        asked: dict[str, int] = {}
        for each in sets:
            for name, amount in self._charges(each).items():
                if amount and each.count:
                    asked[name] = asked.get(name, 0) + amount * each.count
        for group in self._queue.groups:
            if covered := {name: asked.pop(name) for name in (group[0].nominal if group else ()) if name in asked}:
                yield _Need(members, covered, self._flavors(group, sets, covered))
        asked.pop(PODS, None)  # It is counted only where it is covered.
        if asked:
            self._refuse_uncovered(asked, sets)

    def _charges(self, pod_set: PodSet) -> Mapping[str, int]:
        return pod_set.shape.requests if pod_set.charges is None else {**pod_set.charges, PODS: 1}

    def _refuse_uncovered(self, asked: Mapping[str, int], sets: Sequence[PodSet]) -> None:
        # A quota on what no node offers, such as credits, means that Kueue charges devices under other names.
        covered = (name for group in self._queue.groups for quota in group[:1] for name in quota.nominal)
        renames = all(each.charges is None for each in sets) and any(
            is_extended(name) and name not in self._quotas.offered() and name not in sets[0].shape.requests
            for name in covered
        )
        for name in sorted(asked, key=by_importance):
            if renames and is_extended(name):
                self._unchecked["ResourceTransformation"] = None
            elif not (self._covered_only or name in self._quotas.cluster.uncharged_resources):
                amount = to_number(name, asked[name])
                hold = Hold("uncovered", "kueue", self._name.name, True, resource=name, asked=amount, most=0)
                self._refusal = self._refusal or hold

    def _flavors(self, group: Sequence[FlavorQuota], sets: Sequence[PodSet], asked: Mapping[str, int]) -> list[str]:
        matcher, names, holds = self._quotas.flavor_matcher, [], []
        is_quota_only = not any(name in each.shape.requests for each in sets for name in asked)
        for quota in group:
            if quota.flavor not in matcher.flavors:
                self._unchecked["ResourceFlavor"] = None
            found = [
                h for each in sets if (h := matcher.hold(quota.flavor, each, self._queue, is_quota_only=is_quota_only))
            ]
            holds += found
            if not found:
                names.append(quota.flavor)
        if not names:  # Of the flavors that its selector allows, the objection is the more telling.
            hold = min(holds, key=lambda each: each.cause == "flavor-labels")
            self._refusal = self._refusal or replace(hold, queue=self._name.name)
        return names

    def _search(self, needs: Sequence[_Need]) -> Iterator[_Partial]:
        """Depth first and best first, so that the first result is Kueue's own choice."""
        stack = [_Partial((), {}, {})]
        while stack:
            before = stack.pop()
            if len(before.chosen) == len(needs):
                yield before
            else:
                need = needs[len(before.chosen)]
                options = sorted((self._with(before, need, flavor) for flavor in need.flavors), key=self._rank)
                stack += reversed(options)

    def _with(self, before: _Partial, need: _Need, flavor: str) -> _Partial:
        usage, checks = dict(before.usage), dict(before.checks)
        for name, amount in need.asked.items():
            key = flavor, name
            usage[key] = total = usage.get(key, 0) + amount
            checks[key] = QuotaCheck(self._quotas.kueue.limit(self._queue, key), total)
        return _Partial((*before.chosen, flavor), usage, checks)

    def _rank(self, option: _Partial) -> int:
        rank = 0
        for limit, asked in option.checks.values():
            if asked > limit.left:
                rank = max(rank, (asked > limit.most) + (asked > limit.available) + self._queue.avoids_borrowing)
        return rank

    def _assignment(self, needs: Sequence[_Need], whole: _Partial, line_hold: Hold | None) -> Assignment:
        sets, checks = self._workload.pod_sets, list(whole.checks.values())
        flavors: list[tuple[str, ...]] = [()] * len(sets)
        for need, flavor in zip(needs, whole.chosen, strict=True):
            for member in need.members:
                flavors[member] += (flavor,)
        admitted = replace(self._workload, pod_sets=tuple(map(self._quotas.flavor_matcher.admitted, sets, flavors)))
        hold = first_hold(checks, self._name.name)
        hold = hold if hold and hold.lasting else line_hold or hold
        return Assignment(admitted, checks, hold, self._name, self._queue.name, flavors, whole.usage)


def _flavor_groups(sets: Sequence[PodSet]) -> list[list[int]]:
    groups: dict[str | int, list[int]] = {}
    for number, each in enumerate(sets):
        groups.setdefault((each.topology and each.topology.group) or number, []).append(number)
    return list(groups.values())
