"""A made-up GPU cluster. It is written as a dump, so that it takes the same path as a real one."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from capacity.cluster.state import ClusterState
from capacity.sources.demo import accelerators, autoscaling, dcgm, jobs, nodes, pending, queues, running, training
from capacity.sources.demo.objects import DemoClock, Json
from capacity.sources.dumps import parse_dumps


def demo_cluster(seed: int, epoch: datetime, at: datetime) -> ClusterState:
    """The cluster at any moment. The same arguments always give the same one."""
    clock = DemoClock(seed, epoch, at)
    dump = msgspec.json.encode({"kind": "List", "items": demo_objects(clock)})
    cluster = parse_dumps([("the demo", dump)], at)
    return replace(cluster, gpu_samples=dcgm.samples(cluster, clock))


def demo_objects(clock: DemoClock) -> list[Json]:
    machines = nodes.machines(clock)
    work = [job for machine in machines for job in running.jobs(machine, clock)]
    work += [*training.jobs(machines, clock), *queues.waiting(clock)]
    items = [*nodes.objects(machines), *running.pods(machines, clock), *pending.pods(clock)]
    items += [*accelerators.objects(clock), *autoscaling.pools(clock), *queues.objects(work, clock)]
    return [*items, *training.stuck_gang(clock), *(each for job in work for each in jobs.objects(job, clock))]
