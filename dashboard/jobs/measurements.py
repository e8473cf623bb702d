"""What no watch tells of a followed cluster: the metrics API's and Prometheus's figures, read once an interval."""

from concurrent.futures import Future

from django.utils import timezone
from msgspec.structs import replace

from capacity.background import in_background
from capacity.cluster.state import ClusterState
from capacity.sources.apiserver.follower import Follower
from capacity.sources.dcgm import with_gpu_use
from dashboard.config.prometheus import prometheus_for


class Measurements:
    """It asks in the background, so that changes go on being shown while either is slow or hangs."""

    _last: ClusterState  # One without objects, which holds only the measurements and the warnings about them.

    def __init__(self, cluster_name: str) -> None:
        self._name = cluster_name
        self._coming: Future[ClusterState] | None = None

    def ask(self, follower: Follower) -> None:
        now = timezone.now()
        self._coming = in_background(lambda: with_gpu_use(follower.read_metrics(now), prometheus_for(self._name)))

    @property
    def is_asked(self) -> bool:
        return self._coming is not None

    @property
    def is_answered(self) -> bool:
        return self._coming is not None and self._coming.done()

    def take_answer(self) -> None:
        """Waits for it."""
        assert self._coming
        self._last, self._coming = self._coming.result(), None

    def added_to(self, state: ClusterState) -> ClusterState:
        last = self._last
        state = replace(state, node_use=last.node_use, pod_use=last.pod_use, gpu_samples=last.gpu_samples)
        return replace(state, notices=(*state.notices, *last.notices))
