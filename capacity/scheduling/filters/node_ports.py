from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from capacity.cluster.pods import HostPort, Pod
from capacity.scheduling.filters.plugin import Blocker, ReplicaLimit
from capacity.scheduling.pod_queries import PodsUsing
from capacity.scheduling.snapshot import SchedulerSnapshot


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
    for wanted in pod.shape.host_ports:
        assumed = (each for each in snapshot.usages(HostPort, with_bound=False) if each.port == wanted.port)
        for held in filter(wanted.clashes_with, {*_bound_ports(snapshot).get(wanted.port, ()), *assumed}):
            yield Blocker("host-port", snapshot.count_on_node(PodsUsing(held)) > 0, str(wanted), culprit=wanted)


def _bound_ports(snapshot: SchedulerSnapshot) -> Mapping[int, Sequence[HostPort]]:
    """At least theirs. By number, since jobs on the host's network may each draw their own."""

    def by_number() -> Mapping[int, Sequence[HostPort]]:
        found = defaultdict(list)
        for port in snapshot.usages(HostPort):
            found[port.port].append(port)
        return found

    return snapshot.index.base.memoize("host ports", by_number)


def replica_limits(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
    if pod.shape.host_ports:
        yield ReplicaLimit("host ports", snapshot.nodes.zeros() + 1)
