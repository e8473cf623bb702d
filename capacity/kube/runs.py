"""What Kueue's Workloads, Jobs and operators' jobs tell of a run, also after it has ended."""

from datetime import datetime, timedelta
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Raw, field

from capacity.cluster.runs import RunOutcome
from capacity.cluster.workloads import MAIN, PodSet
from capacity.kube.meta import Decoder, Int32, Name, Time, Wire
from capacity.kube.podspec import PodSpec
from capacity.kube.shapes import template_shape
from capacity.kube.workloads.topology_request import from_kueue_workload

_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class RunFacts(NamedTuple):
    pod_sets: tuple[PodSet, ...] = ()
    pod_labels: dict[str, str] = {}  # Of its templates.
    pod_annotations: dict[str, str] = {}
    queue: str = ""
    cluster_queue: str | None = None
    priority: int = 0
    time_limit: int | None = None
    counted_from: datetime | None = None  # When the time limit began to run.
    admitted: datetime | None = None
    requeued: datetime | None = None
    pods_ready: datetime | None = None
    finished: datetime | None = None
    outcome: RunOutcome | None = None
    suspended: bool = False


class _Marks(Wire, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(Wire, frozen=True):
    metadata: _Marks = _Marks()
    spec: PodSpec = field(default_factory=PodSpec)


class _Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: Time | None = None


class _Admission(Wire, frozen=True):
    cluster_queue: Name | None = None


class _Status(Wire, frozen=True):
    conditions: tuple[_Condition, ...] = ()
    start_time: Time | None = None
    completion_time: Time | None = None
    admission: _Admission = _Admission()
    ran_before: _Count = field(name="accumulatedPastExecutionTimeSeconds", default=0)
    ran_before_v1beta1: _Count = field(name="accumulatedPastExexcutionTimeSeconds", default=0)

    def holding(self, *types: str) -> _Condition | None:
        return next((each for each in self.conditions if each.type in types and each.status == "True"), None)

    def time_of(self, *types: str) -> datetime | None:
        return found.last_transition_time if (found := self.holding(*types)) else None


class _PodSet(Wire, frozen=True):
    template: _Template = field(default_factory=_Template)
    name: Name = MAIN
    count: _Count = 1
    min_count: _Count | None = None
    topology_request: Any = None


class _WorkloadSpec(Wire, frozen=True):
    pod_sets: tuple[_PodSet, ...] = ()
    queue_name: Name = ""
    priority: Int32 = 0
    active: bool = True
    maximum_execution_time_seconds: _Count | None = None


class _Workload(Wire, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _Status = _Status()


class _RunPolicy(Wire, frozen=True):
    active_deadline_seconds: int | None = None
    suspend: bool = False


class _OperatorSpec(_RunPolicy, frozen=True):
    run_policy: _RunPolicy = _RunPolicy()


class _OperatorJob(Wire, frozen=True):
    spec: _OperatorSpec = _OperatorSpec()
    status: _Status = _Status()


class _JobSpec(_OperatorSpec, frozen=True):
    template: _Template = field(default_factory=_Template)
    parallelism: _Count = 1
    completions: _Count | None = None


class _Job(Wire, frozen=True):
    spec: _JobSpec = field(default_factory=_JobSpec)
    status: _Status = _Status()


_decode_workload, _decode_job, _decode_operator_job = Decoder(_Workload), Decoder(_Job), Decoder(_OperatorJob)
_OPERATOR_JOBS = {"JobSet", "TrainJob", "RayJob", "PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob"}


def read_run(kind_name: str, raw: bytes | Raw) -> RunFacts | None:
    if kind_name == "Workload":
        return _workload(_decode_workload(raw))
    if kind_name == "Job":
        return _job(_decode_job(raw))
    if kind_name in _OPERATOR_JOBS:
        wire = _decode_operator_job(raw)
        return _progress(wire.spec, wire.status)
    return None


def _job(wire: _Job) -> RunFacts:
    spec, marks = wire.spec, wire.spec.template.metadata
    count = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    sets = (PodSet(MAIN, template_shape(spec.template.spec), count, count),) if count else ()
    return _progress(spec, wire.status)._replace(
        pod_sets=sets, pod_labels=marks.labels, pod_annotations=marks.annotations
    )


def _workload(wire: _Workload) -> RunFacts:
    spec, status, limit = wire.spec, wire.status, wire.spec.maximum_execution_time_seconds
    admitted, ran_before = status.time_of("Admitted"), status.ran_before or status.ran_before_v1beta1
    finished, outcome = _workload_end(wire)
    if finished and not admitted and (ran := limit if outcome == "timed-out" else ran_before):
        admitted = shifted(finished, -ran)  # An eviction overwrites the time of admission.
    marks = [each.template.metadata for each in reversed(spec.pod_sets)]
    return RunFacts(
        pod_sets=tuple(_pod_set(each) for each in spec.pod_sets if each.count),
        pod_labels={key: value for each in marks for key, value in each.labels.items()},
        pod_annotations={key: value for each in marks for key, value in each.annotations.items()},
        queue=spec.queue_name,
        cluster_queue=status.admission.cluster_queue,
        priority=spec.priority,
        time_limit=limit,
        counted_from=admitted and shifted(admitted, -ran_before),
        admitted=admitted,
        requeued=status.time_of("Requeued"),
        pods_ready=status.time_of("PodsReady"),
        finished=finished,
        outcome=outcome,
        suspended=not spec.active,
    )


def _pod_set(wire: _PodSet) -> PodSet:
    topology = from_kueue_workload(wire.topology_request)
    return PodSet(wire.name, template_shape(wire.template.spec), wire.count, wire.min_count or wire.count, topology)


def shifted(time: datetime, seconds: int) -> datetime | None:
    """None past the calendar's ends, where a limit that is meant as "none" leads."""
    try:
        return time + timedelta(seconds=seconds)
    except OverflowError:
        return None


def _workload_end(wire: _Workload) -> tuple[datetime | None, RunOutcome | None]:
    if (end := wire.status.holding("Finished")) and end.last_transition_time:
        return (
            end.last_transition_time,
            "succeeded" if end.reason == "Succeeded" else "failed" if end.reason == "Failed" else "stopped",
        )
    if not wire.spec.active and (end := wire.status.holding("Evicted")) and end.last_transition_time:
        return end.last_transition_time, "timed-out" if "MaximumExecutionTimeExceeded" in end.reason else "stopped"
    return None, None


def _progress(spec: _OperatorSpec, status: _Status) -> RunFacts:
    end = status.holding("Complete", "Completed", "Succeeded", "Failed")
    finished = (end.last_transition_time or status.completion_time) if end else None
    outcome: RunOutcome | None = None
    if end and finished:
        outcome = "succeeded" if end.type != "Failed" else "timed-out" if end.reason == "DeadlineExceeded" else "failed"
    return RunFacts(
        time_limit=spec.active_deadline_seconds or spec.run_policy.active_deadline_seconds,
        counted_from=status.start_time,
        finished=finished,
        outcome=outcome,
        suspended=spec.suspend or spec.run_policy.suspend,
    )
