"""One run of a job, from its submission to its end. A time is None until it comes, or if nothing tells it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from capacity.cluster.workloads import Workload

# `stopped` is deactivated in its queue, and `gone` is deleted between two snapshots.
RunOutcome = Literal["succeeded", "failed", "timed-out", "stopped", "gone"]


class Run(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """`workload` is what starts and ends as one, which is not always the `top_level` owner: a CronJob's Job, say."""

    workload: Workload
    top_level: str
    submitted: datetime
    requeued: datetime | None = None  # By Kueue, after its latest eviction.
    admitted: datetime | None = None  # By Kueue. Other queues keep no such time.
    started: datetime | None = None  # When its first pod did.
    finished: datetime | None = None
    outcome: RunOutcome | None = None
    deadline: datetime | None = None  # When its time limit runs out, once that is counting.
    owner: str | None = None
    kueue_workload: str | None = None  # The name of its Workload object.
    cluster_queue: str | None = None  # The one that admitted it.
    is_service: bool = False  # It runs until somebody stops it, as a Deployment or a Notebook does.

    @property
    def ref(self) -> str:
        return f"{self.workload.kind}/{self.workload.name}"

    @property
    def key(self) -> str:
        """Runs of the same name, one after the other, share it."""
        return f"{self.workload.namespace}/{self.workload.kind}/{self.workload.name}"
