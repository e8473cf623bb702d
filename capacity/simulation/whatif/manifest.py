"""The workloads in a manifest, with their pods as the API server would create them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from capacity.admission.defaults import defaults_of, with_classes, with_defaults
from capacity.admission.refusals import Refusal, refusals
from capacity.admission.validation import validate_field_names, validate_pod_spec
from capacity.cluster.dra import ClaimRef, ResourceClaimSpec
from capacity.cluster.pods import PodShape
from capacity.cluster.queues import QUEUE_LABEL
from capacity.cluster.state import ClusterState
from capacity.cluster.storage import PersistentVolumeClaim
from capacity.cluster.workloads import PodSet, QueueName, Workload
from capacity.errors import FieldError, InputError, choices
from capacity.kube.card_annotations import with_card_selector
from capacity.kube.documents import read_documents
from capacity.kube.dra.claims import WireClaimTemplate, WireDeviceClaim, claim_template, device_claim
from capacity.kube.kai import with_gpu_share
from capacity.kube.meta import Decoder, Wire
from capacity.kube.podspec import PodSpec
from capacity.kube.shapes import shape_of
from capacity.kube.storage import StorageMetadata, WireClaim, claim
from capacity.kube.workloads import read_workloads
from capacity.kube.workloads.base import PodSetTemplate, WorkloadTemplate
from capacity.kube.workloads.documents import group_of, is_kind, name_of, objects_in
from capacity.resources.names import PODS
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.whatif.candidate import Candidate, completed, usual_namespace
from capacity.simulation.whatif.part_limits import check_parts
from capacity.simulation.whatif.query import MAX_BYTES, MAX_REPLICAS, WhatIfQuery
from capacity.simulation.whatif.result import Caveat, SkippedDocument

T = TypeVar("T")

MAX_WORKLOADS = 100
MAX_POD_SETS = 1_000
_DRA_GROUP = "resource.k8s.io"


class _Controller(Wire, frozen=True):
    replicas: Any = None
    parallelism: Any = None
    completions: Any = None
    selector: Any = None
    volume_claim_templates: tuple[WireClaim, ...] = ()


class _Template(Wire, frozen=True):
    metadata: Any = None
    spec: Any = None


class Manifest(NamedTuple):
    candidates: list[Candidate]
    skipped: list[SkippedDocument]


class _Pods(NamedTuple):
    pod_set: PodSet
    refusals: list[Refusal]
    requests_from: dict[str, str]


def read_manifest(query: WhatIfQuery, snapshot: SchedulerSnapshot, allowed: Sequence[str] | None) -> Manifest:
    """`allowed` are the namespaces that the asker may see, if not all."""
    cluster, objects = snapshot.cluster, _objects(query.manifest)

    def lookup(kind: str) -> Iterator[dict[str, Any]]:
        for each in cluster.runtime_templates:
            if each.kind == kind and (allowed is None or each.namespace in ("", *allowed)):
                yield msgspec.json.decode(each.document)

    if query.namespace:
        objects = [_moved(each, query.namespace) for each in objects]
    namespace = usual_namespace(query, allowed)
    objects, repeated = _last_of_each(objects, namespace)
    templates, skipped = read_workloads(objects, lookup, namespace)
    _check_size(templates, skipped, query)
    reader, candidates = _CandidateReader(query, cluster, objects, is_alone=len(templates) == 1), []
    for each in templates:
        if allowed is not None and each.namespace not in allowed:
            raise FieldError("namespace", f"is not one that you may see; {choices(each.namespace, allowed)}")
        candidates.append(completed(reader.candidate(each), query, snapshot, allowed))
    refs = {each.ref for each in candidates}
    candidates[0].caveats += (Caveat("repeated", ref) for ref in repeated if ref in refs)
    return Manifest(candidates, [SkippedDocument(each["kind"][:63], name_of(each)) for each in skipped])


def _objects(given: dict[str, Any] | str | None) -> list[dict[str, Any]]:
    try:
        data = given.encode() if isinstance(given, str) else msgspec.json.encode(given)
        return list(objects_in(read_documents(data, msgspec.json.decode, MAX_BYTES)))
    except UnicodeEncodeError:
        raise FieldError("manifest", "holds a character that is not valid Unicode") from None
    except (InputError, RecursionError) as error:
        raise FieldError("manifest", str(error)) from None


def _moved(document: dict[str, Any], namespace: str) -> dict[str, Any]:
    metadata = document.get("metadata")
    return document | {"metadata": metadata | {"namespace": namespace}} if isinstance(metadata, dict) else document


def _last_of_each(objects: Sequence[dict[str, Any]], namespace: str) -> tuple[list[dict[str, Any]], list[str]]:
    """As `kubectl apply` would leave them, and the `Kind/name`s that came more than once."""
    kept: dict[object, dict[str, Any]] = {}
    repeated = []
    for number, each in enumerate(objects):
        key: object = number
        match each:
            case {"kind": kind, "metadata": {"name": str(name)} as metadata} if name:
                key = group_of(each), kind, str(metadata.get("namespace") or namespace), name
                repeated += [f"{kind}/{name}"] * (key in kept)
        kept[key] = each
    return list(kept.values()), list(dict.fromkeys(repeated))


def _check_size(templates: Sequence[WorkloadTemplate], skipped: Sequence[dict[str, Any]], query: WhatIfQuery) -> None:
    sets = [pod_set for each in templates for pod_set in each.pod_sets]
    if not templates:
        kinds = ", ".join(sorted({each["kind"][:60] for each in skipped})[:10])
        found = f"holds only {kinds}" if skipped else "is empty"
        raise FieldError("manifest", f"{found}; give a workload, such as a Pod, a Deployment or a Job")
    if len(templates) > MAX_WORKLOADS or len(sets) > MAX_POD_SETS or sum(x.total for x in sets) > MAX_REPLICAS:
        limits = f"{MAX_WORKLOADS} workloads, {MAX_POD_SETS:,} pod sets or {MAX_REPLICAS:,} pods"
        raise FieldError("manifest", f"holds more than {limits}")
    if query.replicas and (len(sets) > 1 or sets[0].groups > 1):
        raise FieldError("replicas", "the manifest has several pod sets or groups; change their counts in it")


class _CandidateReader:
    def __init__(
        self, query: WhatIfQuery, cluster: ClusterState, objects: Sequence[dict[str, Any]], *, is_alone: bool
    ) -> None:
        self._query, self._cluster, self._is_alone = query, cluster, is_alone
        self._claims = [
            _claim(_read(each, WireClaim)) for each in objects if is_kind(each, "", "PersistentVolumeClaim")
        ]
        self._device_needs = dict(_device_needs(objects))

    def candidate(self, template: WorkloadTemplate) -> Candidate:
        query, cluster, ref = self._query, self._cluster, f"{template.kind}/{template.name}"
        members = template.members or (template,)
        refs = [f"{each.kind}/{each.name}" for each in members if not each.is_name_generated]
        for controller in (each.controller for each in members if each.controller):
            validate_field_names(controller.value, _Controller, controller.path)
        is_empty = self._is_alone and len(template.pod_sets) == 1 and not template.pod_sets[0].total
        pods = [self._pods(each, template, query.replicas or (1 if is_empty else 0)) for each in template.pod_sets]
        labelled = query.labels.get(QUEUE_LABEL)
        workload = Workload(
            namespace=template.namespace,
            kind=template.kind,
            name=template.name or "what-if",
            pod_sets=tuple(each.pod_set for each in pods),
            queue=QueueName("kueue", labelled) if labelled else template.queue,
            priority=self._priority(template, pods[0].pod_set.shape.priority),
            min_available=0 if query.replicas else template.min_available or 0,
            time_limit=template.time_limit,
            labels=template.labels,
        )
        names_runtime = any(each.template["spec"].get("runtimeClassName") for each in template.pod_sets)
        caveats = {
            Caveat("preset-ignored"): query.preset,
            Caveat("no-replicas"): is_empty and not query.replicas,
            Caveat("no-runtime-classes"): names_runtime and not cluster.has_listed("RuntimeClass"),
        }
        existing = cluster.pods_by_namespace.get(template.namespace, ())
        return Candidate(
            workload=workload,
            namespace=template.namespace,
            gpu_model=query.gpu_model,
            requests_from=[each.requests_from for each in pods],
            refusals=list(dict.fromkeys(refusal for each in pods for refusal in each.refusals)),
            ref=ref if refs else f"{ref}-",  # No object has such a name.
            replaces=[pod for pod in existing if any(map(pod.belongs_to, refs)) and not pod.deletion_timestamp],
            caveats=[caveat for caveat, applies in caveats.items() if applies],
            assumptions=template.assumptions,
        )

    def _priority(self, template: WorkloadTemplate, of_pods: int) -> int:
        """Its place in its queue."""
        named = (
            (template.workload_priority_class, self._cluster.workload_priority_classes),
            (template.priority_class, self._cluster.priority_classes),
        )
        return next((each.value for name, classes in named for each in classes if each.name == name), of_pods)

    def _pods(self, given: PodSetTemplate, owner: WorkloadTemplate, replicas: int) -> _Pods:
        """`replicas`, unless it is zero, takes the place of the manifest's count."""
        cluster, namespace, metadata = self._cluster, owner.namespace, given.template["metadata"]
        labels = metadata["labels"] | self._query.labels
        validate_field_names(given.written, _Template, given.path.removesuffix(".spec"))
        stated = _read(given.template["spec"], PodSpec, given.path)
        check_parts(stated, given.path)
        lasting = replace(stated, volumes=tuple(volume for volume in stated.volumes if not volume.ephemeral))
        default_requests, default_limits = defaults_of(namespace, cluster)
        try:
            defaulted = {*default_requests} - {*shape_of(stated).requests}
            spec = with_classes(with_defaults(lasting, namespace, cluster), labels, cluster)
            shape = with_card_selector(with_gpu_share(shape_of(spec), metadata["annotations"]), metadata["annotations"])
        except InputError as error:
            raise FieldError(given.path, str(error)) from None
        validate_pod_spec(
            given.template["spec"], given.path, default_limits if owner.kind in ("Pod", "PodGroup") else None
        )
        shape = self._with_claims(replace(shape, node_name=spec.node_name), stated, given, namespace)
        count = replicas or given.total
        pod_set = PodSet(
            name=given.name,
            shape=shape,
            count=count,
            min_count=count if replicas or given.min_count is None else given.min_count * given.groups,
            topology=given.topology,
            labels=labels,
            gang=given.gang,
            # Pods that start one by one each get a domain of their own.
            groups=count if given.gang is None and given.topology else 1 if replicas else given.groups,
            stages=given.stages,
        )
        origins = {name: "limitrange" if name in defaulted else "query" for name in shape.requests if name != PODS}
        return _Pods(pod_set, list(refusals(spec, shape, namespace, cluster)) if count else [], origins)

    def _with_claims(self, shape: PodShape, spec: PodSpec, given: PodSetTemplate, namespace: str) -> PodShape:
        """Claims that are still to be made need volumes and devices, and count against quotas."""
        cluster = self._cluster
        own = [_claim(_read(each, WireClaim)) for each in given.claim_templates]
        own += [
            _claim(WireClaim(StorageMetadata(name=f"ephemeral-{number}"), volume.ephemeral.volume_claim_template.spec))
            for number, volume in enumerate(spec.volumes)
            if volume.ephemeral
        ]
        brought = (each for each in self._claims if each.name in shape.claims)
        new = [*(each for each in brought if (namespace, each.name) not in cluster.claim_named), *own]
        default = next((each.name for each in cluster.storage_classes if each.is_default), None)

        def spelt_out(ref: ClaimRef) -> ClaimRef:
            if (namespace, ref.claim) in cluster.device_claim_named:
                return ref
            return replace(ref, needs=self._device_needs.get(ref) or cluster.needs_of(namespace, ref))

        def with_class(each: PersistentVolumeClaim) -> PersistentVolumeClaim:
            storage_class = default if each.storage_class is None else each.storage_class
            return replace(each, namespace=namespace, storage_class=storage_class)

        return replace(
            shape,
            device_claims=tuple(map(spelt_out, shape.device_claims)),
            claims=tuple(name for name in shape.claims if all(each.name != name for each in new)),
            new_claims=tuple(map(with_class, new)),
        )


def _claim(wire: WireClaim) -> PersistentVolumeClaim:
    try:
        return claim(wire)
    except InputError as error:
        raise FieldError("manifest", f"a volume claim's {error}") from None


def _device_needs(objects: Sequence[dict[str, Any]]) -> Iterator[tuple[ClaimRef, ResourceClaimSpec]]:
    for each in objects:
        if is_kind(each, _DRA_GROUP, "ResourceClaim"):
            named = device_claim(_read(each, WireDeviceClaim))
            yield ClaimRef(claim=named.name), named.needs
        elif is_kind(each, _DRA_GROUP, "ResourceClaimTemplate"):
            template = claim_template(_read(each, WireClaimTemplate))
            yield ClaimRef(template=template.name), template.needs


def _read(part: Any, struct: type[T], place: str = "manifest") -> T:
    try:
        return Decoder(struct)(msgspec.json.encode(part))
    except InputError as error:
        raise FieldError(place, str(error)) from None
