"""What pods and runs are looked up by. A stored state has a column for each."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from capacity.cluster.pods import DEFAULT_SCHEDULER, Pod, PodShape
from capacity.cluster.tables import Key
from capacity.resources import Resources

Named = tuple[str, str]  # A namespace, and a `Kind/name` in it.


def _is_pending(pod: Pod) -> bool:
    return pod.node is None and not pod.deletion_timestamp


def _may_be_queued(pod: Pod) -> bool:
    """In a queue of Volcano or KAI."""
    return bool(pod.group) or pod.shape.scheduler != DEFAULT_SCHEDULER


NODE = Key[str | None]("node", attrgetter("node"), str | None)
NAMESPACE = Key[str]("namespace", attrgetter("namespace"), str)
TOP_LEVEL = Key[Named]("top_level", attrgetter("namespace", "top_level"), Named)
GANG = Key[Named | None]("gang", lambda pod: (pod.namespace, pod.gang) if pod.gang else None, Named | None)
LABELS = Key[dict[str, str]]("labels", attrgetter("labels"), dict[str, str], by_identity=True)
IS_PENDING = Key("is_pending", _is_pending, bool)
IS_NOMINATED = Key[bool]("is_nominated", lambda pod: bool(pod.nominated_node) and _is_pending(pod), bool)
IS_DAEMON_OR_STATIC = Key[bool]("is_daemon_or_static", attrgetter("is_daemon_or_static"), bool)
MAY_BE_QUEUED = Key("may_be_queued", _may_be_queued, bool)
SHAPE = Key[PodShape]("shape", attrgetter("shape"), PodShape)
# These spare a look at every shape, of which there is one for each pod that has a claim of its own.
REQUESTS = Key[Resources]("requests", attrgetter("requests"), Resources, of=SHAPE)
PRIORITY = Key[int]("priority", attrgetter("priority"), int, of=SHAPE)
HAS_ANTI_AFFINITY = Key[bool]("has_anti_affinity", lambda shape: bool(shape.anti_affinity), bool, of=SHAPE)
HAS_DEVICE_CLAIMS = Key[bool]("has_device_claims", lambda shape: bool(shape.device_claims), bool, of=SHAPE)

HAS_AN_END = Key[bool]("has_an_end", lambda run: bool(run.finished or run.workload.time_limit), bool)
# Of the runs that Kueue has admitted and that have not finished.
ADMITTED_AS = Key[Named | None](
    "admitted_as",
    lambda run: (run.workload.namespace, run.ref) if run.admitted and not run.finished else None,
    Named | None,
)
ADMITTED_UNDER = Key[Named | None](
    "admitted_under",
    lambda run: (run.workload.namespace, run.top_level) if run.admitted and not run.finished else None,
    Named | None,
)

OF_PODS: Sequence[Key[Any]] = (
    *(NODE, NAMESPACE, TOP_LEVEL, GANG, LABELS, IS_PENDING, IS_NOMINATED, IS_DAEMON_OR_STATIC, MAY_BE_QUEUED),
    *(SHAPE, REQUESTS, PRIORITY, HAS_ANTI_AFFINITY, HAS_DEVICE_CLAIMS),
)
OF_RUNS: Sequence[Key[Any]] = (HAS_AN_END, ADMITTED_AS, ADMITTED_UNDER)
