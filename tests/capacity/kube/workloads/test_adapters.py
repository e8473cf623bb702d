import copy
import json
import random

import pytest

from capacity.admission.quotas import stages_of
from capacity.cluster.topology import TopologyRequest
from capacity.errors import FieldError
from capacity.kube.workloads import ADAPTERS, read_workloads
from capacity.kube.workloads.topology_request import from_kueue_workload
from capacity.wording.assumptions import assumption_sentence

GPU = "nvidia.com/gpu"
QUEUED = {"kueue.x-k8s.io/queue-name": "main"}
PODSET = "kueue.x-k8s.io/podset-"
GROUPS = {kind: group for group, kind in reversed(ADAPTERS)}


def gpus(count, name="main"):
    return {"name": name, "resources": {"limits": {GPU: count}}}


def pod(annotations=None, name="main"):
    return {"metadata": {"annotations": annotations}, "spec": {"containers": [gpus(1, name)]}}


def make(kind, labels=None, annotations=None, group=None, called="x", **spec):
    version = f"{group or GROUPS.get(kind, 'example.test')}/v1".lstrip("/")
    metadata = {"name": called, "labels": labels, "annotations": annotations}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def replicas(count=None, **more):
    return {"replicas": count, "template": pod(), **more}


def replicated(name, count=None, after=None, step=None, **job):
    needs = [{"name": other, "status": status} for other, status in (after or {}).items()]
    metadata = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": step}}
    template = {"metadata": metadata, "spec": {"template": pod(name="node"), **job}}
    return {"name": name, "replicas": count, "dependsOn": needs, "template": template}


def ray(**group):
    return {
        "headGroupSpec": {"template": pod()},
        "workerGroupSpecs": [{"groupName": "GPU", "template": pod(), **group}],
    }


def volcano(*tasks, **spec):
    return make("Job", group="batch.volcano.sh", tasks=list(tasks), **spec)


def step(template, name="step", **more):
    return {"name": name, "template": template, **more}


def flow(main, *more, **spec):
    small, large = {"name": "small", "script": {}}, {"name": "large", "container": gpus(4)}
    return {"entrypoint": "main", "templates": [{"name": "main", **main}, small, large, *more], **spec}


def train(runtime, **spec):
    return make("TrainJob", runtimeRef={"name": runtime}, **spec)


def serve(**predictor):
    return make("InferenceService", predictor=predictor)


def runtime(name, policy, *jobs):
    return make(
        "ClusterTrainingRuntime", called=name, mlPolicy=policy, template={"spec": {"replicatedJobs": list(jobs)}}
    )


def serving_runtime(name, count, priority, **spec):
    formats = [{"name": "huggingface", "autoSelect": "true", "priority": priority}]
    containers = [gpus(count, "kserve-container")]
    return make("ClusterServingRuntime", called=name, supportedModelFormats=formats, containers=containers, **spec)


MODEL = {"modelFormat": {"name": "huggingface"}}
CLUSTER = [
    runtime("torch", {"numNodes": 2}, replicated("data"), replicated("node", 3, {"data": "Complete"}, "trainer")),
    runtime("mpi", {"mpi": {"runLauncherAsNode": True}}, replicated("node"), replicated("launcher", step="trainer")),
    serving_runtime("low", 1, 1),
    serving_runtime("high", 2, 2),
    serving_runtime("wide", 0, 3, workerSpec={"containers": [gpus(4, "worker-container")]}),
    make("LLMInferenceServiceConfig", called="wide", worker={}, parallelism={"data": 16, "dataLocal": 4}),
    make("WorkflowTemplate", called="shared", **flow({"steps": [[step("large", withItems=[1, 2])]]})),
]
SPARK = {"type": "Python", "driver": {}, "executor": {"instances": 3}}
DIAMOND = [
    step("small", "a"),
    step("large", "b", depends="a.Succeeded"),
    step("large", "c", dependencies=["a"]),
    step("large", "d", depends="b && (c || c.Failed)"),
]
LOOP = {"steps": [[step("large", withParam="{{workflow.parameters.all}}")]]}
ALL = {"parameters": [{"name": "all", "value": "[1, 2, 3, 4, 5]"}]}
WRAPPED = [
    {"template": make("Service")},
    {"template": make("PyTorchJob", pytorchReplicaSpecs={"Worker": replicas(2)})},
    {"template": make("Odd", parts=[pod()]), "podSets": [{"path": "template.spec.parts[0]", "replicas": 5}]},
]
GROUP = {"size": 4, "workerTemplate": pod()}
# A manifest, and its pod sets as name:count, with ×groups where there are several.
COUNTS = [
    (make("Pod", **pod()["spec"]), "main:1"),
    (make("PodTemplate") | {"template": pod()}, "main:1"),
    (make("Deployment", **replicas("3")), "main:3"),
    (make("ReplicaSet", **replicas(0)), "main:0"),
    (make("StatefulSet", **replicas(volumeClaimTemplates=[{"metadata": {"name": "data"}}])), "main:1"),
    (make("DaemonSet", template=pod()), "main:1"),
    (make("Job", template=pod(), parallelism=8, completions=3), "main:3"),
    (make("CronJob", jobTemplate={"spec": {"template": pod(), "parallelism": 2, "completions": 10**6}}), "main:2"),
    (make("PyTorchJob", pytorchReplicaSpecs={"Worker": replicas(4), "master": replicas()}), "master:1 worker:4"),
    (make("TFJob", tfReplicaSpecs={"Worker": replicas(2), "PS": replicas(), "Chief": None}), "ps:1 worker:2"),
    (make("XGBoostJob", xgbReplicaSpecs={"Worker": replicas(2)}), "worker:2"),
    (make("PaddleJob", paddleReplicaSpecs={"Worker": replicas(2)}), "worker:2"),
    (make("JAXJob", jaxReplicaSpecs={"Worker": replicas(2)}), "worker:2"),
    (make("MXJob", mxReplicaSpecs={"Server": replicas(2), "Scheduler": replicas()}), "scheduler:1 server:2"),
    (make("MPIJob", mpiReplicaSpecs={"Launcher": replicas(), "Worker": replicas()}), "launcher:1 worker:0"),
    (make("MPIJob", QUEUED, mpiReplicaSpecs={"Launcher": replicas(), "Worker": replicas()}), "launcher:1 worker:1"),
    (make("Notebook", template=pod()), "main:1"),
    (train("torch"), "data:1 node:2"),
    (train("torch", trainer={"numNodes": 6}), "data:1 node:6"),
    (train("mpi", trainer={"numNodes": 6, "resourcesPerNode": {"limits": {GPU: 8}}}), "node:5 launcher:1"),
    (make("JobSet", replicatedJobs=[replicated("a"), replicated("b", 3, parallelism=4, completions=2)]), "a:1 b:6"),
    (make("LeaderWorkerSet", replicas=3, leaderWorkerTemplate=GROUP), "main:4×3"),
    (make("LeaderWorkerSet", leaderWorkerTemplate=GROUP | {"leaderTemplate": pod()}), "leader:1 worker:3"),
    (make("RayCluster", **ray(replicas=9, maxReplicas=3, numOfHosts=2)), "head:1 gpu:6"),
    (make("RayCluster", **ray(replicas=2, suspend="true")), "head:1 gpu:0"),
    (make("RayService", rayClusterConfig=ray(minReplicas=2)), "head:1 gpu:2"),
    (make("RayJob", rayClusterSpec=ray(replicas=2)), "head:1 gpu:2 submitter:1"),
    (make("RayJob", clusterSelector={"ray.io/cluster": "y"}), "submitter:1"),
    (make("RayCronJob", jobTemplate={"rayClusterSpec": ray(), "submissionMode": "HTTPMode"}), "head:1 gpu:0"),
    (volcano(replicas(2, name="ps"), replicas(3), networkTopology={"highestTierAllowed": 1}), "ps:2 default1:3"),
    (serve(model=MODEL, minReplicas=0), "predictor:1"),
    (serve(containers=[gpus(1)], minReplicas=3), "predictor:3"),
    (serve(model=MODEL, workerSpec={"tensorParallelSize": 4, "pipelineParallelSize": 3}), "predictor:1 worker:2"),
    (make("LLMInferenceService", replicas=2, baseRefs=[{"name": "wide"}]), "main:1×2 main-worker:3×2"),
    (make("LLMInferenceService", prefill={"replicas": 3}), "decode:1 prefill:3"),
    (make("SparkApplication", **SPARK), "driver:1 executor:3"),
    (make("SparkApplication", dynamicAllocation={"enabled": True, "minExecutors": 5}, **SPARK), "driver:1 executor:5"),
    (
        make("ScheduledSparkApplication", template={"sparkConf": {"spark.executor.instances": "7"}}),
        "driver:1 executor:7",
    ),
    (make("AppWrapper", components=WRAPPED), "x-0:2 x-1:5"),
    (make("Workflow", **flow({"dag": {"tasks": DIAMOND}})), "small:1 large:2"),
    (make("Workflow", **flow({"steps": [[step("large", withSequence={"start": 3, "end": 9})]]})), "large:7"),
    (make("Workflow", **flow({"steps": [[step("large"), step("main")]]})), "large:1"),
    (make("Workflow", workflowTemplateRef={"name": "shared"}), "large:2"),
    (make("WorkflowTemplate", **flow(LOOP, arguments=ALL)), "large:5"),
    (make("ClusterWorkflowTemplate", **flow(LOOP, arguments=ALL, parallelism=3)), "large:3"),
    (make("CronWorkflow", workflowSpec=flow(LOOP)), "large:1"),
]


def read(*documents):
    (workload,), _ = read_workloads(documents, lambda kind: [each for each in CLUSTER if each["kind"] == kind])
    return workload


def container(pod_set):
    return pod_set.template["spec"]["containers"][0]


def stages(workload):
    return [[each.name for each in stage] for stage in stages_of(workload)]


@pytest.mark.parametrize(("manifest", "expected"), COUNTS, ids=[each["kind"] for each, _ in COUNTS])
def test_pod_sets(manifest, expected):
    before = copy.deepcopy((manifest, CLUSTER))
    found = [f"{each.name}:{each.count}×{each.groups}".removesuffix("×1") for each in read(manifest).pod_sets]
    assert " ".join(found) == expected
    assert (manifest, CLUSTER) == before


def test_every_kind_has_a_case_and_a_row_in_the_docs(request):
    kinds = {kind for _, kind in ADAPTERS}
    assert {each["kind"] for each, _ in COUNTS} == kinds
    docs = (request.config.rootpath / "docs/workloads.md").read_text()
    assert [kind for kind in kinds if kind not in docs] == []


ELASTIC = {"elasticPolicy": {"minReplicas": 2}, "pytorchReplicaSpecs": {"Master": replicas(), "Worker": replicas(4)}}
PARTIAL = {"kueue.x-k8s.io/job-min-parallelism": "2"}


@pytest.mark.parametrize(
    ("manifest", "gang", "minimums", "available"),
    [
        (make("Deployment", QUEUED, **replicas(4)), None, [None], None),
        (make("Job", None, PARTIAL, template=pod(), parallelism=4), None, [None], None),
        (make("Job", QUEUED, PARTIAL, template=pod(), parallelism=4), "main", [2], None),
        (make("Deployment", None, {"scheduling.volcano.sh/group-min-member": "3"}, **replicas(4)), "main", [3], None),
        (make("PyTorchJob", **ELASTIC), "main", [None, 2], None),
        (make("PyTorchJob", QUEUED, **ELASTIC), "main", [None, None], None),
        (make("PyTorchJob", runPolicy={"schedulingPolicy": {"minAvailable": 4}}, **ELASTIC), "main", [0, 2], 4),
        (make("RayCluster", enableInTreeAutoscaling=True, **ray(replicas=4, minReplicas=1)), "main", [None, 1], None),
        (volcano(replicas(2), replicas(4, minAvailable=1)), "main", [None, 1], None),
        (volcano(replicas(2), replicas(4, minAvailable=1), minAvailable=5), "main", [None, 1], 5),
        (volcano(replicas(2), replicas(4), minAvailable=3), "main", [0, 0], 3),
    ],
)
def test_gangs_and_minimums(manifest, gang, minimums, available):
    workload = read(manifest)
    assert {each.gang for each in workload.pod_sets} == {gang}
    assert ([each.min_count for each in workload.pod_sets], workload.min_available) == (minimums, available)


def test_only_what_runs_at_once_shares_a_stage():
    jobs = [replicated("a"), replicated("b", after={"a": "Complete"}), replicated("c", after={"b": "Ready"})]
    assert stages(read(make("JobSet", replicatedJobs=[*jobs, replicated("d")]))) == [["a", "d"], ["b", "c", "d"]]
    steps = [[step("small", withItems=list(range(9)))], [step("large")]]
    assert stages(read(make("Workflow", **flow({"steps": steps})))) == [["large"], ["small"]]


def test_queue_priority_time_limit_labels_and_claims():
    labels = QUEUED | {"kueue.x-k8s.io/priority-class": "high", "kueue.x-k8s.io/max-exec-time-seconds": "60"}
    job = read(make("Job", labels, template=pod(), activeDeadlineSeconds=90))
    assert (job.queue, job.workload_priority_class, job.time_limit) == (("kueue", "main"), "high", 60)
    assert job.pod_sets[0].template["metadata"]["labels"]["job-name"] == "x"
    assert read(make("Pod", {"kai.scheduler/queue": "team"}, **pod()["spec"])).queue == ("kai", "team")
    job = read(volcano(replicas(1), priorityClassName="low", volumes=[{"volumeClaimName": "data"}]))
    spec = job.pod_sets[0].template["spec"]
    assert (job.queue, job.priority_class, spec["schedulerName"]) == (("volcano", "default"), "low", "volcano")
    assert spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "data"}
    claim = {"metadata": {"name": "data"}}
    assert read(make("StatefulSet", **replicas(volumeClaimTemplates=[claim]))).pod_sets[0].claim_templates == (claim,)


def test_a_train_job_overrides_its_runtime_and_the_file_goes_before_the_cluster():
    jobs = [{"name": "node", "template": {"spec": {"template": {"spec": {"nodeSelector": {"a": "1"}}}}}}]
    job = train(
        "torch",
        trainer={"resourcesPerNode": {"limits": {"cpu": "4"}}},
        runtimePatches=[{"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}],
        podTemplateOverrides=[{"targetJobs": [{"name": "node"}], "spec": {"nodeSelector": {"b": "2"}}}],
    )
    data, node = read(job).pod_sets
    assert container(node)["resources"]["limits"] == {GPU: 1, "cpu": "4"}
    assert node.template["spec"]["nodeSelector"] == {"a": "1", "b": "2"}
    assert data.template["spec"] == pod(name="node")["spec"]
    own = runtime("torch", {"numNodes": 9}, replicated("node", step="trainer"))
    assert read(train("torch"), own).pod_sets[0].count == 9


def test_kserve_takes_gpus_from_the_model_or_its_runtime():
    def per_pod(**predictor):
        return [container(each)["resources"]["limits"][GPU] for each in read(serve(**predictor)).pod_sets]

    assert per_pod(model=MODEL) == per_pod(huggingface={}) == [2]
    assert per_pod(model=MODEL | {"runtime": "low"}) == [1]
    assert per_pod(model=MODEL | gpus(8)) == [8]
    assert per_pod(model=MODEL, workerSpec={"tensorParallelSize": 2, "pipelineParallelSize": 5}) == [2, 4]
    assert "No ServingRuntime for sklearn" in assumption_sentence(read(serve(sklearn={})).assumptions[1])


@pytest.mark.parametrize(
    ("spec", "cpu", "memory"),
    [
        ({"type": "Scala"}, "1", "1408Mi"),
        ({"type": "Python", "executor": {"memory": "10g", "cores": 4}}, 4, "14336Mi"),
        ({"executor": {"memory": "512m", "memoryOverhead": "100", "cores": 4, "coreRequest": "1m"}}, "1m", "612Mi"),
        ({"memoryOverheadFactor": "0.5", "sparkConf": {"spark.executor.memory": "2G"}}, "1", "3072Mi"),
    ],
)
def test_spark_requests(spec, cpu, memory):
    executor = read(make("SparkApplication", **spec)).pod_sets[1]
    assert container(executor)["resources"]["requests"] == {"cpu": cpu, "memory": memory}


def test_ray_adds_its_containers_to_the_head():
    job = make("RayJob", submissionMode="SidecarMode", rayClusterSpec=ray() | {"enableInTreeAutoscaling": "true"})
    names = [each["name"] for each in read(job).pod_sets[0].template["spec"]["containers"]]
    assert names == ["main", "autoscaler", "ray-job-submitter"]


PATCHED = {
    "name": "patched",
    "container": {},
    "podSpecPatch": f"containers: [{{name: main, resources: {{limits: {{{GPU}: {{{{inputs.parameters.n}}}} }}}}}}]",
}


def test_argo_fills_parameters_into_a_pod_spec_patch():
    steps = [[step("patched", arguments={"parameters": [{"name": "n", "value": n}]}) for n in (2, "8", 2)]]
    sets = read(make("Workflow", **flow({"steps": steps}, PATCHED))).pod_sets
    assert [(each.count, container(each)["resources"]["limits"][GPU]) for each in sets] == [(2, "2"), (1, "8")]


def job_with(annotations, on_job=None):
    return make("Job", None, on_job, template=pod(annotations), parallelism=8)


LAYERS = [{"topology": "block", "size": 4}, {"topology": "rack", "size": 2}]
KAI = {"kai.scheduler/topology": "tree", "kai.scheduler/topology-required-placement": "zone"}
PARTS = {"partitionSize": 2, "networkTopology": {"highestTierName": "leaf"}}


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (job_with({}), None),
        (
            job_with({PODSET + "required-topology": "rack", PODSET + "group-name": "g"}),
            {"required": "rack", "group": "g"},
        ),
        (job_with({PODSET + "preferred-topology": "rack"}), {"preferred": "rack"}),
        (job_with({PODSET + "unconstrained-topology": "true"}), {"unconstrained": True}),
        (
            job_with({PODSET + "slice-required-topology": "rack", PODSET + "slice-size": "2"}),
            {"slices": (("rack", 2),)},
        ),
        (
            job_with({PODSET + "slice-required-topology-constraints": json.dumps(LAYERS)}),
            {"slices": (("block", 4), ("rack", 2))},
        ),
        (
            job_with({"kai.scheduler/topology-required-placement": "rack"}, KAI),
            {"required": "zone", "slices": (("rack", 8),), "group": "*", "topology_name": "tree"},
        ),
        (job_with({"volcano.sh/network-topology-highest-tier": "2"}), {"tier": 2}),
        (volcano(replicas(4), networkTopology={"mode": "soft", "highestTierAllowed": 1}), None),
        (
            volcano(replicas(4, partitionPolicy=PARTS), networkTopology={"highestTierAllowed": 2}),
            {"tier": 2, "group": "*", "tier_slices": (("leaf", 2),)},
        ),
        (
            make(
                "JobSet",
                annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"},
                replicatedJobs=[replicated("a", 3, parallelism=4)],
            ),
            {"slices": (("rack", 4),), "exclusive": "rack"},
        ),
        (
            make(
                "LeaderWorkerSet",
                annotations={"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"},
                leaderWorkerTemplate=GROUP,
            ),
            {"required": "rack", "exclusive": "rack", "group": "*"},
        ),
    ],
)
def test_topology(manifest, expected):
    assert read(manifest).pod_sets[0].topology == (expected and TopologyRequest(**expected))


def test_topology_of_a_kueue_workload():
    request = {"required": "zone", "podSetGroupName": "g", "podsetSliceRequiredTopologyConstraints": LAYERS}
    expected = TopologyRequest(required="zone", group="g", slices=(("block", 4), ("rack", 2)))
    assert from_kueue_workload(request) == expected
    assert from_kueue_workload({"podIndexLabel": "index"}) is None


def test_a_file_gives_its_workloads_and_what_makes_no_pods():
    hook = make("Pod", None, {"helm.sh/hook": "test"}, **pod()["spec"])
    others = [make("Service"), hook, CLUSTER[0], CLUSTER[-1]]
    runs = [train("torch"), make("Workflow", workflowTemplateRef={"name": "shared"}), {"kind": "Pod", **pod()}]
    workloads, skipped = read_workloads([*others, *runs], namespace="ml")
    assert [(each.kind, each.namespace) for each in workloads] == [(each["kind"], "ml") for each in runs]
    assert skipped == others
    assert workloads[2].pod_sets[0].path == "manifest[Pod/].spec"


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"a": value}
    return value


DOUBLING = [{"name": f"t{n}", "steps": [[step(f"t{n + 1}" if n < 20 else "small")] * 2]} for n in range(21)]
FOREIGN = make("TrainingRuntime") | {"metadata": {"name": "torch", "namespace": "other"}}


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (make("Deployment", **replicas(-1)), "manifest.spec.replicas: must be between 0 and 10,000"),
        (make("Deployment", **replicas(True)), "manifest.spec.replicas: expected a whole number"),
        (make("Deployment", template=[]), "manifest.spec.template: expected an object"),
        (make("CronJob"), "manifest.spec.jobTemplate.spec.template.spec.containers: missing"),
        (make("JobSet", replicatedJobs=[replicated("a", 5000, parallelism=5000)]), "more than 10,000 pods"),
        (make("JobSet", replicatedJobs=[replicated("a", after={"a": "Ready"})]), "'a' is not an earlier"),
        (make("PyTorchJob", pytorchReplicaSpecs={"Workers": replicas()}), "did you mean 'Worker'"),
        (train("gone"), "runtimeRef.name: the ClusterTrainingRuntime 'gone' was not found; add it to the file"),
        (serve(model={"runtime": "gone"}), "ClusterServingRuntime 'gone' was not found"),
        (make("Job", group="example.test", template=pod()), "the Job 'x' of 'example.test/v1' makes pods"),
        (make("SparkApplication", driver={"memory": "4Gi"}), "driver.memory: '4Gi' is not a size in Java's units"),
        (job_with({PODSET + "slice-required-topology": "rack"}), "podset-slice-size: missing"),
        (make("Workflow", **flow({"steps": [[step("patched")]]}, PATCHED)), "known only at run time"),
        (make("Workflow", **flow({"steps": [[step("t0")]]}, *DOUBLING)), "over 2,000 steps"),
        (make("Pod", deep=nested(5000)), "nested more than 64 levels"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_errors_name_the_place_and_the_cause(manifest, message):
    with pytest.raises(FieldError) as caught:
        read(manifest)
    assert message in str(caught.value)


def test_a_runtime_of_another_namespace_is_not_used():
    job = make("TrainJob", runtimeRef={"name": "torch", "kind": "TrainingRuntime"})
    with pytest.raises(FieldError, match="was not found"):
        read_workloads([job], lambda kind: [FOREIGN], namespace="ml")


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


JUNK = [None, -1, 0, 10**40, 1.5, float("inf"), True, "", "x", "9" * 5000, "{{x}}", [], [None], [[1]], ["a"], {}, [{}]]


@pytest.mark.parametrize("seed", range(4))
def test_damage_gives_a_field_error_or_sound_pod_sets(seed):
    chance, refused = random.Random(seed), []
    for manifest, _ in COUNTS * 15:
        refers = manifest["kind"] in ("TrainJob", "InferenceService", "LLMInferenceService", "Workflow")
        documents = json.loads(json.dumps([manifest, *(CLUSTER if refers else ())]))
        holder, key = chance.choice(list(places(documents if chance.random() < 0.5 else documents[0])))
        holder[key] = chance.choice([*JUNK, nested(100)])
        try:
            workloads, _ = read_workloads(documents)
        except FieldError as error:
            refused.append(error)
        else:
            assert all(0 <= each.total <= 10_000 for workload in workloads for each in workload.pod_sets)
    assert len(refused) > 100
    assert all(each.field and len(each.problem) < 300 for each in refused)
