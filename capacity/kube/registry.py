"""The kinds of object that headroom reads: the one list behind live snapshots, dumps and the documented RBAC."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from capacity.kube import (
    autoscalers,
    metrics,
    nodes,
    owners,
    pod_groups,
    policies,
    queued,
    queues,
    runtimes,
    storage,
    topology,
)
from capacity.kube.dra import claims, slices
from capacity.kube.meta import Decoder, Metadata
from capacity.kube.pods import PodReader

Reader = Callable[[bytes | msgspec.Raw], tuple[Metadata, Any]]


@dataclass(frozen=True)
class ApiResource:
    name: str  # The kind, or `KIND.GROUP` where another group here has a kind of that name.
    api_version: str
    plural: str
    field: str  # Of Cluster; empty for a kind that `waiting` turns into Work.
    new_reader: Callable[[], Reader]
    namespaced: bool = False
    essential: bool = False  # Without it there is no snapshot.
    add_on: bool = False  # Many clusters lack it, so failing to read it deserves no warning.
    fallback_for: str = ""  # Listed only when that kind gave nothing.
    older_versions: tuple[str, ...] = ()  # Tried in turn if the server lacks this one.
    skip_invalid: bool = False  # Whatever is wrong with it is a warning.
    requires: str = ""  # Listed only when that kind gave something.
    selector: str = ""  # A field selector.
    is_owner: bool = False  # Pods or their controllers may name it as their owner.
    any_version: bool = False  # What is read of it is the same in every version.

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_custom(self) -> bool:
        """Whether a cluster has it only if somebody installed it."""
        return "." in self.group and not self.group.endswith(".k8s.io")

    @property
    def is_watchable(self) -> bool:
        """Metrics are worked out on request, so the server has no changes to tell of."""
        return self.api_version != _METRICS

    @property
    def versions(self) -> tuple[str, ...]:
        return self.api_version.rpartition("/")[2], *self.older_versions

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def path(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}/{self.plural}"

    @property
    def resource(self) -> str:
        """As kubectl and RBAC errors name it."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


def _reads(struct: type[Any], convert: Callable[[Any], object]) -> Callable[[], Reader]:
    decode = Decoder(struct)

    def read(raw: bytes | msgspec.Raw) -> tuple[Metadata, object]:
        wire = decode(raw)
        return wire.metadata, convert(wire)

    return lambda: read


_STORAGE, _METRICS = "storage.k8s.io/v1", "metrics.k8s.io/v1beta1"
_DRA, _DRA_BETAS = "resource.k8s.io/v1", ("v1beta2", "v1beta1")
_KARPENTER, _KUEUE, _VOLCANO = "karpenter.sh/v1", "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"
_optional = partial(ApiResource, skip_invalid=True)
_with_beta = partial(_optional, older_versions=("v1beta1",))
_controller = partial(_optional, namespaced=True, requires="ResourceQuota", is_owner=True)


def _owner(name: str, api_version: str, plural: str) -> ApiResource:
    """A kind that is read only for its owner and its person. Without it, its pods' labels stand in."""
    reader = _reads(owners.WireNamed, lambda _: None)
    return _optional(
        name, api_version, plural, "", reader, namespaced=True, add_on=True, is_owner=True, any_version=True
    )


def _runtime(kind: str, api_version: str) -> ApiResource:
    reader, is_namespaced = (
        _reads(runtimes.WireRuntime, partial(runtimes.runtime_template, kind)),
        "Cluster" not in kind,
    )
    return _optional(kind, api_version, f"{kind.lower()}s", "runtime_templates", reader, is_namespaced, add_on=True)


# fmt: off
API_RESOURCES = (
    ApiResource("Node", "v1", "nodes", "nodes", _reads(nodes.WireNode, nodes.node), essential=True),
    ApiResource("Pod", "v1", "pods", "pods", PodReader, namespaced=True, essential=True),
    ApiResource("Namespace", "v1", "namespaces", "namespaces", _reads(policies.WireNamespace, policies.namespace)),
    ApiResource("ResourceQuota", "v1", "resourcequotas", "quotas",
                _reads(policies.WireQuota, policies.quota), namespaced=True),
    ApiResource("LimitRange", "v1", "limitranges", "limit_ranges",
                _reads(policies.WireLimitRange, policies.limit_range), namespaced=True),
    ApiResource("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", "disruption_budgets",
                _reads(policies.WireBudget, policies.disruption_budget), namespaced=True),
    ApiResource("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", "priority_classes",
                _reads(policies.WirePriorityClass, policies.priority_class)),
    ApiResource("RuntimeClass", "node.k8s.io/v1", "runtimeclasses", "runtime_classes",
                _reads(policies.WireRuntimeClass, policies.runtime_class)),
    ApiResource("PersistentVolumeClaim", "v1", "persistentvolumeclaims", "claims",
                _reads(storage.WireClaim, storage.claim), namespaced=True),
    ApiResource("PersistentVolume", "v1", "persistentvolumes", "volumes", _reads(storage.WireVolume, storage.volume)),
    ApiResource("StorageClass", _STORAGE, "storageclasses", "storage_classes",
                _reads(storage.WireStorageClass, storage.storage_class)),
    ApiResource("CSIDriver", _STORAGE, "csidrivers", "storage_drivers",
                _reads(storage.WireCsiDriver, storage.storage_driver)),
    ApiResource("CSIStorageCapacity", _STORAGE, "csistoragecapacities", "storage_room",
                _reads(storage.WireStorageCapacity, storage.storage_room), namespaced=True),
    ApiResource("CSINode", _STORAGE, "csinodes", "attach_limits", _reads(storage.WireCsiNode, storage.attach_limits)),
    ApiResource("VolumeAttachment", _STORAGE, "volumeattachments", "attachments",
                _reads(storage.WireAttachment, storage.attachment)),
    ApiResource("ResourceSlice", _DRA, "resourceslices", "device_slices",
                _reads(slices.WireSlice, slices.device_slice), older_versions=_DRA_BETAS),
    ApiResource("DeviceClass", _DRA, "deviceclasses", "device_classes",
                _reads(claims.WireDeviceClass, claims.device_class), older_versions=_DRA_BETAS),
    ApiResource("ResourceClaim", _DRA, "resourceclaims", "device_claims",
                _reads(claims.WireDeviceClaim, claims.device_claim), namespaced=True, older_versions=_DRA_BETAS),
    ApiResource("ResourceClaimTemplate", _DRA, "resourceclaimtemplates", "claim_templates",
                _reads(claims.WireClaimTemplate, claims.claim_template), namespaced=True, older_versions=_DRA_BETAS),
    _with_beta("NodePool", _KARPENTER, "nodepools", "node_pools",
               _reads(autoscalers.WireNodePool, autoscalers.node_pool)),
    _with_beta("NodeClaim", _KARPENTER, "nodeclaims", "node_claims",
               _reads(autoscalers.WireNodeClaim, autoscalers.node_claim)),
    _optional("ConfigMap", "v1", "configmaps", "autoscaler_statuses",
              _reads(autoscalers.WireConfigMap, autoscalers.autoscaler_status),
             namespaced=True, selector=f"metadata.name={autoscalers.STATUS_NAME}"),
    _optional("Event", "v1", "events", "events", _reads(autoscalers.WireEvent, autoscalers.event),
             namespaced=True, selector=autoscalers.EVENT_SELECTOR),
    _with_beta("ResourceFlavor", _KUEUE, "resourceflavors", "flavors", _reads(queues.WireFlavor, queues.flavor)),
    _with_beta("ClusterQueue", _KUEUE, "clusterqueues", "cluster_queues",
               _reads(queues.WireClusterQueue, queues.cluster_queue)),
    _optional("Cohort", _KUEUE, "cohorts", "cohorts", _reads(queues.WireClusterQueue, queues.cluster_queue),
             older_versions=("v1beta1", "v1alpha1")),
    _with_beta("LocalQueue", _KUEUE, "localqueues", "local_queues", _reads(queues.WireLocalQueue, queues.local_queue),
               namespaced=True),
    _with_beta("WorkloadPriorityClass", _KUEUE, "workloadpriorityclasses", "workload_priority_classes",
               _reads(policies.WirePriorityClass, policies.priority_class), add_on=True),
    _with_beta("AdmissionCheck", _KUEUE, "admissionchecks", "admission_checks",
               _reads(queues.WireAdmissionCheck, queues.admission_check), add_on=True),
    _with_beta("Workload", _KUEUE, "workloads", "", _reads(queued.WireWorkload, queued.workload), namespaced=True,
               is_owner=True),
    _optional("Queue", _VOLCANO, "queues", "volcano_queues", _reads(queues.WireVolcanoQueue, queues.volcano_queue)),
    _optional("Topology", _KUEUE, "topologies", "kueue_topologies",
              _reads(topology.WireTopology, topology.kueue_topology), older_versions=("v1beta1", "v1alpha1")),
    _optional("Topology.kai.scheduler", "kai.scheduler/v1alpha1", "topologies", "kai_topologies",
              _reads(topology.WireTopology, topology.kai_topology)),
    _optional("HyperNode", "topology.volcano.sh/v1alpha1", "hypernodes", "hyper_nodes",
              _reads(topology.WireHyperNode, topology.hyper_node)),
    _optional("PodGroup", _VOLCANO, "podgroups", "", _reads(pod_groups.WirePodGroup, pod_groups.volcano_group),
              namespaced=True),
    _optional("Queue.scheduling.run.ai", "scheduling.run.ai/v2", "queues", "kai_queues",
              _reads(queues.WireKaiQueue, queues.kai_queue)),
    _optional("PodGroup.scheduling.run.ai", "scheduling.run.ai/v2alpha2", "podgroups", "",
              _reads(pod_groups.WirePodGroup, pod_groups.kai_group), namespaced=True),
    _controller("ReplicaSet", "apps/v1", "replicasets", "", _reads(queued.WireController, queued.replica_set)),
    _controller("StatefulSet", "apps/v1", "statefulsets", "", _reads(queued.WireController, queued.replica_set)),
    _controller("Job", "batch/v1", "jobs", "", _reads(queued.WireController, queued.job), requires=""),
    _owner("Deployment", "apps/v1", "deployments"),
    _owner("CronJob", "batch/v1", "cronjobs"),
    _owner("JobSet", "jobset.x-k8s.io/v1alpha2", "jobsets"),
    _owner("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", "leaderworkersets"),
    *(_owner(kind, "kubeflow.org/v1", f"{kind.lower()}s")
      for kind in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob", "Notebook")),
    _owner("TrainJob", "trainer.kubeflow.org/v1alpha1", "trainjobs"),
    *(_owner(kind, "ray.io/v1", f"{kind.lower()}s") for kind in ("RayCluster", "RayJob", "RayService")),
    _owner("Job.batch.volcano.sh", "batch.volcano.sh/v1alpha1", "jobs"),
    _owner("InferenceService", "serving.kserve.io/v1beta1", "inferenceservices"),
    _owner("SparkApplication", "sparkoperator.k8s.io/v1beta2", "sparkapplications"),
    _owner("AppWrapper", "workload.codeflare.dev/v1beta2", "appwrappers"),
    _owner("Workflow", "argoproj.io/v1alpha1", "workflows"),
    *(_runtime(f"{scope}TrainingRuntime", "trainer.kubeflow.org/v1alpha1") for scope in ("", "Cluster")),
    *(_runtime(f"{scope}ServingRuntime", "serving.kserve.io/v1alpha1") for scope in ("", "Cluster")),
    ApiResource("NodeMetrics", _METRICS, "nodes", "node_use",
                _reads(metrics.WireNodeMetrics, metrics.node_use), add_on=True),
    ApiResource("PodMetrics", _METRICS, "pods", "pod_use", _reads(metrics.WirePodMetrics, metrics.pod_use),
                namespaced=True, add_on=True, fallback_for="NodeMetrics"),
)
# fmt: on

RESOURCE_OF_KIND = {kind.name: kind for kind in API_RESOURCES}
_BY_GROUP_AND_KIND = {(each.group, each.kind): each for each in API_RESOURCES}


def resource_of(api_version: str, kind: str) -> ApiResource | None:
    """Other API groups have a Node or a Pod too, Longhorn's for one."""
    return _BY_GROUP_AND_KIND.get((api_version.rpartition("/")[0], kind)) if api_version else RESOURCE_OF_KIND.get(kind)
