"""What placing pods does not change."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from capacity.admission.quotas import Quotas
from capacity.cluster.nodes import Node, as_new
from capacity.cluster.pools import Pool, pools_of
from capacity.cluster.state import ClusterState
from capacity.memo import NO_MEMO, Memo
from capacity.scheduling.device_table import DeviceTable
from capacity.scheduling.faulty_gpus import FaultyGpus
from capacity.scheduling.node_table import CACHED, NodeTable
from capacity.scheduling.overlays import BoundPods
from capacity.scheduling.pod_index import PodIndex

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class ClusterIndex:
    """Any number of snapshots share one. Clone its `quotas` before charging them."""

    cluster: ClusterState
    nodes: NodeTable
    pods: PodIndex
    bound: BoundPods
    daemon_pods: BoundPods
    devices: DeviceTable
    quotas: Quotas
    faulty: FaultyGpus
    copied_from: Mapping[str, str] = field(default_factory=dict)  # The added nodes, and their originals.
    _base: "ClusterIndex | None" = None
    _slot: Callable[[Hashable], list[Any]] = field(
        default_factory=lambda: lru_cache(CACHED // 4)(lambda _: []), init=False
    )

    @classmethod
    def of(cls, cluster: ClusterState, memo: Memo = NO_MEMO) -> "ClusterIndex":
        pods = PodIndex(cluster)
        bound = BoundPods(pods, np.ones_like(pods.is_daemon_or_static))
        daemon_pods = BoundPods(pods, pods.is_daemon_or_static)
        rest = DeviceTable(cluster), Quotas(cluster), FaultyGpus.of(cluster)
        return cls(cluster, NodeTable.of(cluster.nodes, memo), pods, bound, daemon_pods, *rest)

    @property
    def base(self) -> "ClusterIndex":
        """Without the added nodes."""
        return self._base or self

    @cached_property
    def pools(self) -> Sequence[Pool]:
        return self._base.pools if self._base else pools_of(self.cluster)

    def memoize(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For a result that does not depend on where pods are."""
        if not (slot := self._slot(key)):
            slot.append(compute())
        result: T = slot[0]
        return result

    def with_copies_of(self, originals: Sequence[Node]) -> "ClusterIndex":
        """With a new, healthy node like each of these."""

        def grown() -> ClusterIndex:
            named = {f"{node.name}+{number}": node for number, node in enumerate(originals, len(self.copied_from) + 1)}
            nodes = NodeTable([as_new(node, name) for name, node in named.items()], base=self.nodes)
            copied_from = {**self.copied_from, **{name: node.name for name, node in named.items()}}
            return replace(self, nodes=nodes, copied_from=copied_from, _base=self.base)

        if len(originals) != 1:
            return grown() if originals else self
        like = originals[0]  # Many pending pods try the same one.
        return self.memoize(("with", like.name, like.taints, like.allocatable, *like.labels.items()), grown)
