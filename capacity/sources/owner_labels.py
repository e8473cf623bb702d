"""What an object's owner is, going by the labels that operators put on it or on its pods."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_JOBSET = "jobset.sigs.k8s.io/jobset-name"
_ROLLOUT_HASH = "rollouts-pod-template-hash"
_TRAIN_JOB_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_RAY_ORIGIN = "ray.io/originated-from-crd"
_KUBEFLOW_JOB = "training.kubeflow.org/job-name"
_KUBEFLOW_OPERATORS = {
    "mpi-operator": "MPIJob",
    **{
        f"{kind.lower()}-controller": kind
        for kind in ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
    },
}
_SCHEDULED = re.compile(r"(.+)-(\d{8})")


class _Rule(NamedTuple):
    label: str  # Its value is the owner's name.
    kind: str
    owns: tuple[str, ...]  # The kinds right below it. A pod without owner references may be below any.


# Innermost first, so that a pod with several of these labels climbs through each.
_RULES = (
    _Rule("batch.kubernetes.io/job-name", "Job", ()),
    _Rule("volcano.sh/job-name", "Job", ()),
    _Rule("ray.io/cluster", "RayCluster", ()),
    _Rule("sparkoperator.k8s.io/app-name", "SparkApplication", ()),
    _Rule("workflows.argoproj.io/workflow", "Workflow", ()),
    _Rule("skypilot-cluster-name", "SkyPilotCluster", ()),
    _Rule("skypilot-cluster", "SkyPilotCluster", ()),
    _Rule(_JOBSET, "JobSet", ("Job",)),
    _Rule("notebook-name", "Notebook", ("StatefulSet",)),
    _Rule("leaderworkerset.sigs.k8s.io/name", "LeaderWorkerSet", ("StatefulSet", "Deployment")),
    _Rule("serving.kserve.io/inferenceservice", "InferenceService", ("Deployment", "Revision", "LeaderWorkerSet")),
    _Rule(
        "workload.codeflare.dev/appwrapper",
        "AppWrapper",
        ("Job", "JobSet", "Deployment", "StatefulSet", "LeaderWorkerSet", "PyTorchJob", "RayCluster", "RayJob"),
    ),
)
_LABELS = frozenset((_ROLLOUT_HASH, _TRAIN_JOB_STEP, _KUBEFLOW_JOB, _RAY_ORIGIN, *(rule.label for rule in _RULES)))


def owner_by_labels(ref: str, labels: Mapping[str, str], created: datetime | None) -> str | None:
    """The owner of `ref`, a `Kind/name`. `labels` and `created` are those of a pod below it."""
    kind, _, name = ref.partition("/")
    labelled = None if _LABELS.isdisjoint(labels) else _labelled_owner(kind, name, labels)
    return labelled or (_cron_job(name, created) if kind == "Job" else None)


def _labelled_owner(kind: str, name: str, labels: Mapping[str, str]) -> str | None:
    if kind == "ReplicaSet" and name.endswith(suffix := f"-{labels.get(_ROLLOUT_HASH)}"):
        return f"Rollout/{name.removesuffix(suffix)}"
    if kind == "JobSet" and _TRAIN_JOB_STEP in labels:
        return f"TrainJob/{name}"
    operator = _KUBEFLOW_OPERATORS.get(labels.get("training.kubeflow.org/operator-name", ""))
    if kind in ("Pod", "Job") and operator and labels.get(_KUBEFLOW_JOB):
        return f"{operator}/{labels[_KUBEFLOW_JOB]}"
    origin, origin_name = labels.get(_RAY_ORIGIN), labels.get("ray.io/originated-from-cr-name")
    if kind in ("RayCluster", "Job") and origin in ("RayJob", "RayService") and origin_name:
        return f"{origin}/{origin_name}"
    for rule in _RULES:
        if (kind == "Pod" or kind in rule.owns) and labels.get(rule.label):
            return f"{rule.kind}/{labels[rule.label]}"
    return None


def _cron_job(job: str, created: datetime | None) -> str | None:
    """A CronJob labels nothing, but ends its Job's name with the minute for which it was scheduled."""
    if not (created and job[-8:].isdigit() and (parts := _SCHEDULED.fullmatch(job))):
        return None
    late = created - datetime.fromtimestamp(60 * int(parts[2]), UTC)
    return f"CronJob/{parts[1]}" if timedelta(minutes=-5) <= late <= timedelta(days=30) else None
