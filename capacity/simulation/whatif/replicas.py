"""Placing a query's replicas, within the cluster's room and the namespace's quotas."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from capacity.accelerators import gpus_in
from capacity.admission.resource_quota import ResourceQuotas
from capacity.cluster.pods import Pod
from capacity.errors import FieldError, choices
from capacity.resources.defaults import batch_units
from capacity.resources.names import CPU, to_number
from capacity.scheduling.autoscaling import ScaleUp, best_option, expansion_options
from capacity.scheduling.causes import NodeLimit, RoomLeft
from capacity.scheduling.filters.dynamic_resources import claimed_gpus
from capacity.scheduling.filters.plugin import FilterPlugin
from capacity.scheduling.fixes.search import Fixer
from capacity.scheduling.fixes.steps import Fix, FixStep
from capacity.scheduling.framework import run_filters
from capacity.scheduling.gang import MaxReplicas, ReplicaPlacer
from capacity.scheduling.node_table import UNLIMITED, Counts, Mask
from capacity.scheduling.reasons import Reason, reasons_for
from capacity.scheduling.scoring import ranked
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.whatif.allowance import Allowance, ReplicaCap
from capacity.simulation.whatif.extra_filters import new_node_test
from capacity.simulation.whatif.query import WhatIfQuery
from capacity.simulation.whatif.result import Placement, Revocable, WhatIfResult

FDS = "fds"


@dataclass(frozen=True)
class _Attempt:
    placed: list[int]
    after: SchedulerSnapshot
    most: MaxReplicas
    bottleneck: str | None


def positions(field: str, names: Sequence[str], snapshot: SchedulerSnapshot) -> list[int]:
    for name in names:
        if name not in snapshot.nodes.position:
            raise FieldError(field, f"no node is named {name!r}; {choices(name, snapshot.nodes.position)}")
    return [snapshot.nodes.position[name] for name in names]


class ReplicaFit:
    """`answer` is the result, and `after` the snapshot with the replicas in it."""

    def __init__(
        self,
        query: WhatIfQuery,
        pod: Pod,
        allowance: Allowance,
        filters: Sequence[FilterPlugin],
        resource_quotas: ResourceQuotas,
        snapshot: SchedulerSnapshot,
        idle: Counts | None,
    ) -> None:
        self._query, self._pod, self._allowance, self._candidate = query, pod, allowance, allowance.candidate
        self._filters, self._resource_quotas = filters, resource_quotas
        self._replicas = allowance.candidate.workload.pod_sets[0].count
        self._uncounted_fds = snapshot.nodes.allocatable(FDS) == 0
        extra_room = {FDS: self._uncounted_fds * UNLIMITED}
        self._snapshot = snapshot.with_extra_room(extra_room)
        self._allowed = allowance.cap(borrowing=True).replicas
        self._by_quota = min(
            (room for room, _ in resource_quotas.room(self._candidate.namespace, pod.shape)), default=UNLIMITED
        )

        firm = attempt = self._attempt()
        if idle is not None:
            self._snapshot = snapshot.with_extra_room(extra_room | {CPU: idle})
            generous = self._attempt()
            # Idle CPU can be taken back at any moment, so it is borrowed only if it has to be.
            attempt = replace(firm, most=generous.most) if len(firm.placed) == self._replicas else generous
        self.after = attempt.after.with_extra_room({})
        self.room = attempt.most.copies  # On the nodes, whatever the quotas say.
        self.answer = self._answer(attempt, self._revocable(firm, attempt, idle) if query.revocable else None)

    def _attempt(self, among: Mask | None = None) -> _Attempt:
        query, wanted = self._query, min(self._replicas, self._allowed)
        placer = ReplicaPlacer(self._pod, self._snapshot, self._filters, query.max_nodes, among)
        roomiest = np.argsort(-placer.room, kind="stable")[: query.max_nodes] if query.max_nodes else None
        placer.place(wanted, ranked(query.rank == "pack", *self._preferences()))
        attempt = _Attempt(placer.placed, placer.snapshot, placer.most(self._by_quota + 1), placer.bottleneck)
        if roomiest is None or among is not None:
            return attempt
        # With only so many nodes to use, the best ranked ones may not be those that hold the most.
        other = self._attempt(self._snapshot.nodes.at(roomiest))
        best = max(attempt, other, key=lambda each: len(each.placed))
        return replace(best, most=max(attempt.most, other.most))

    def _preferences(self) -> tuple[list[int], list[int]]:
        prefer, snapshot = self._query.prefer, self._snapshot
        if isinstance(prefer, list):
            staying = [pod.node for pod in self._candidate.replaces if pod.node in snapshot.nodes.position]
            return positions("prefer", prefer, snapshot), [] if prefer else positions("prefer", staying, snapshot)
        for number in prefer:
            if not (number.isascii() and number.isdigit() and len(number) < 9 and int(number) <= self._replicas):
                raise FieldError("prefer", f"{number[:20]!r} is not the number of a replica")
        # Replicas are alike, so the named ones go first, before others can take their room.
        return [], positions("prefer", [prefer[number] for number in sorted(prefer, key=int)], snapshot)

    def _revocable(self, firm: _Attempt, attempt: _Attempt, idle: Counts | None) -> Revocable:
        lacking = np.minimum(self.after.free(CPU)[np.unique(np.array(attempt.placed, dtype=np.int64))], 0)
        return Revocable(
            idle_cpu=None if idle is None else to_number(CPU, int(idle.sum())),
            borrowed_cpu=0 if attempt.placed == firm.placed else to_number(CPU, -int(lacking.sum())),
            fits_without=len(firm.placed) == self._replicas,
            max_replicas_without=self._allowance.cap(ReplicaCap(firm.most.copies, "cluster")).replicas,
        )

    def _answer(self, attempt: _Attempt, revocable: Revocable | None) -> WhatIfResult:
        candidate, requests, nodes = (
            self._candidate,
            self._pod.shape.requests + self._candidate.claimed,
            self._snapshot.nodes.nodes,
        )
        fits = len(attempt.placed) == self._replicas
        most, limited_by, bottleneck = self._allowance.cap(
            ReplicaCap(attempt.most.copies, "cluster", attempt.bottleneck)
        )
        claimed = sum(
            count for count, kinds in claimed_gpus(self._pod, self._snapshot, self._snapshot.nodes.every()) if kinds
        )
        return WhatIfResult(
            fits=fits,
            replicas=self._replicas,
            requests=requests,
            requests_from=candidate.requests_from[0],
            batch=batch_units(requests, gpus_in(requests) + claimed),
            max_replicas=most,
            max_replicas_exact=attempt.most.exact or limited_by != "cluster",
            limited_by=limited_by,
            bottleneck=bottleneck,
            placements=[Placement(nodes[node].name, count) for node, count in Counter(attempt.placed).items()],
            reasons=[] if fits else list(self._reasons(attempt)),
            fix=None if fits and not self._pod.shape.unit_typos else self._fix(min(attempt.most.copies, self._allowed)),
            revocable=revocable,
            queue=self._allowance.queue(attempt.most.copies),
            scaling=None if attempt.most.copies >= self._replicas else self._scaling(attempt),
            unchecked=list(self._unchecked(attempt)),
        )

    def _scaling(self, attempt: _Attempt) -> ScaleUp | None:
        if self._candidate.refusals or any(each.name == "Topology" for each in self._filters):
            return None
        test = new_node_test(self._query, self._candidate, self._snapshot)
        found = expansion_options(self._pod, attempt.after)
        is_open = not (self._query.where or self._query.max_nodes or self._candidate.gpu_model)  # To any new node.
        return best_option(self._pod, (x for x in found if (test(self._pod, x.size.node) if x.size else is_open)))

    def _reasons(self, attempt: _Attempt) -> Iterator[Reason]:
        """Why the next replica has no place."""
        snapshot, wanted, size = self._snapshot, self._replicas, self._snapshot.nodes.size
        yield from self._allowance.reasons(size)
        if attempt.most.copies >= wanted:
            return
        now = run_filters(self._pod, attempt.after, self._filters)
        if not now.fits.any():
            yield from reasons_for(
                now, run_filters(self._pod, snapshot.without_workloads(), self._filters), snapshot.nodes
            )
        elif self._query.max_nodes and len({*attempt.placed}) >= self._query.max_nodes:
            yield Reason("MaxNodes", "max-nodes", size, 0, detail=NodeLimit(self._query.max_nodes))
        else:
            yield Reason("Replicas", "room", size, 0, detail=RoomLeft(attempt.most.copies, attempt.bottleneck))

    def _fix(self, most: int) -> Fix | None:
        pod, snapshot, wanted = self._pod, self._snapshot, self._replicas
        fewer = Fix((FixStep("lower-replicas", count=most),), "fits") if 0 < most < wanted else None
        # A mistyped unit overruns any quota, which `_is_admitted` checks again once it is corrected.
        may_be_a_slip = pod.shape.unit_typos and {each.cause for each in self._allowance.reasons(0)} == {"quota"}
        if self._allowed < wanted and not may_be_a_slip:
            return fewer
        now, empty = (run_filters(pod, each, self._filters) for each in (snapshot, snapshot.without_workloads()))
        return (
            Fixer(snapshot, self._filters, wanted, self._query.max_nodes, self._is_admitted).smallest(pod, now, empty)
            or fewer
        )

    def _is_admitted(self, pod: Pod) -> bool:
        """Whether an edited pod still gets past the namespace's LimitRanges and quotas."""
        namespace, cluster = self._candidate.namespace, self._snapshot.cluster
        bounds = (bounds for each in cluster.limit_ranges_in.get(namespace, ()) for bounds in each.bounds)
        if any(pod.shape.requests.is_short_of(each.least) for each in bounds):
            return False
        return all(room >= self._replicas for room, _ in self._resource_quotas.room(namespace, pod.shape))

    def _unchecked(self, attempt: _Attempt) -> Iterator[str]:
        yield from run_filters(self._pod, self._snapshot, self._filters).unchecked
        if self._pod.shape.requests.amount(FDS) and self._uncounted_fds[attempt.placed or slice(None)].any():
            yield FDS
