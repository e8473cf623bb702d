"""The CPU and memory that pods usually ask for with each GPU."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from capacity.accelerators.inventory import GpuAllocation
from capacity.accelerators.offers import GpuKind
from capacity.resources import Resources
from capacity.resources.names import CPU, MEMORY, smallest_useful

_LEAST = Resources({name: smallest_useful(name) for name in (CPU, MEMORY)})


class UsualRequests:
    """For each kind, the lower median of its pods' requests per GPU."""

    def __init__(self, holdings: Iterable[GpuAllocation]) -> None:
        holders: dict[GpuKind, Counter[tuple[Resources, int]]] = defaultdict(Counter)
        for _, pod, kind, count in holdings:
            if pod:
                holders[kind][pod.shape.requests, count] += 1
        self.by_kind = {
            kind: Resources({name: _lower_median(pods, name) for name in _LEAST}).max(_LEAST)
            for kind, pods in holders.items()
        }

    def per_gpu(self, kind: GpuKind) -> Resources:
        return self.by_kind.get(kind, _LEAST)

    def gpus_served(self, kind: GpuKind, free: Resources) -> dict[str, int]:
        """How many GPUs the free CPU would be enough for, and how many the free memory."""
        return {name: free.amount(name) // asked for name, asked in self.per_gpu(kind).items()}


def _lower_median(holders: Mapping[tuple[Resources, int], int], name: str) -> int:
    """Rounded down."""
    before = (sum(holders.values()) - 1) // 2
    for per_gpu, pods in sorted((asks.amount(name) // gpus, pods) for (asks, gpus), pods in holders.items()):
        before -= pods
        if before < 0:
            return per_gpu
    return 0
