"""A made-up GPU cluster. It is written as a dump, so that it takes the same path as a real one."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from capacity.cluster.snapshot import Cluster
from capacity.sources.demo import elastic, estate, lab, trouble, use, work
from capacity.sources.demo.objects import Clock
from capacity.sources.dumps import parse_dumps


def demo_cluster(seed: int, epoch: datetime, at: datetime) -> Cluster:
    """The cluster at any moment. The same arguments always give the same one."""
    clock = Clock(seed, epoch, at)
    machines = estate.machines(clock)
    running = list(work.pods(machines, clock))
    items = [*estate.objects(machines), *running, *trouble.pods(clock), *lab.objects(clock)]
    items += [*elastic.pools(clock), *elastic.queues(running, clock)]
    cluster = parse_dumps([("the demo", msgspec.json.encode({"kind": "List", "items": items}))], at)
    return replace(cluster, gpu_samples=use.samples(cluster, clock))
