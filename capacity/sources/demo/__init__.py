"""A made-up GPU cluster. It is written as a dump, so that it takes the same path as a real one."""

from datetime import datetime

import msgspec

from capacity.sources.demo import estate, trouble, work
from capacity.sources.demo.objects import Clock


def demo_dump(seed: int, epoch: datetime, at: datetime) -> bytes:
    """The cluster at any moment. The same arguments always give the same bytes."""
    clock = Clock(seed, epoch, at)
    machines = estate.machines(clock)
    items = [*estate.objects(machines), *work.pods(machines, clock), *trouble.pods(clock)]
    return msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})
