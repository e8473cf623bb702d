"""GPU use and faults for a followed cluster. Prometheus is asked once an interval, since its queries span days."""

from concurrent.futures import Future

from django.utils import timezone
from msgspec.structs import replace

from capacity.background import in_background
from capacity.cluster.state import ClusterState
from capacity.sources.dcgm import with_gpu_use
from dashboard.config.prometheus import prometheus_for
from dashboard.history.models import Cluster


class GpuUse:
    """It asks in the background, so that changes go on being shown while Prometheus is slow or hangs."""

    _last: ClusterState  # One without objects, which holds only the samples and the warnings about them.

    def __init__(self, cluster: Cluster) -> None:
        self._name = cluster.name
        self._coming: Future[ClusterState] | None = None

    def ask(self) -> None:
        empty = ClusterState(taken_at=timezone.now())
        self._coming = in_background(lambda: with_gpu_use(empty, prometheus_for(self._name)))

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
        return replace(state, gpu_samples=self._last.gpu_samples, notices=(*state.notices, *self._last.notices))
