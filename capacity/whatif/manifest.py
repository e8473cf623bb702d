"""The pod template in a manifest."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from capacity.cluster.devices import ClaimRef, DeviceNeeds
from capacity.cluster.queues import QUEUE_LABEL
from capacity.cluster.storage import Claim
from capacity.errors import FieldError, InputError
from capacity.sources.documents import read_documents
from capacity.sources.kinds.devices import WireClaimTemplate, WireDeviceClaim, claim_template, device_claim
from capacity.sources.kinds.podspec import PodSpec
from capacity.sources.kinds.storage import StorageMetadata, WireClaim, claim
from capacity.sources.kinds.wire import Decoder, Wire
from capacity.whatif.query import MAX_BYTES, MAX_REPLICAS

T = TypeVar("T")

# The path to each kind's pod template, and the labels that its controller adds, with the manifest's name for {}.
_JOB_LABELS = {"job-name": "{}", "batch.kubernetes.io/job-name": "{}"}
_WORKLOADS: dict[str, tuple[tuple[str, ...], dict[str, str]]] = {
    "Pod": ((), {}),
    "PodTemplate": (("template",), {}),
    "Deployment": (("spec", "template"), {"pod-template-hash": "new"}),
    "ReplicaSet": (("spec", "template"), {}),
    "StatefulSet": (("spec", "template"), {"controller-revision-hash": "new"}),
    "Job": (("spec", "template"), _JOB_LABELS),
    "CronJob": (("spec", "jobTemplate", "spec", "template"), _JOB_LABELS),
}


class _Identity(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str] = {}


class _Controller(Wire, frozen=True):
    replicas: int | None = None
    parallelism: int = 1
    completions: int | None = None
    volume_claim_templates: tuple[WireClaim, ...] = ()


class Manifest(NamedTuple):
    kind: str
    name: str
    namespace: str
    labels: dict[str, str]
    spec: PodSpec
    spec_path: str
    replicas: int
    own_claims: list[Claim]  # Made anew for each replica.
    other_claims: list[Claim]  # Beside the workload in the same file, as are the next.
    device_needs: dict[ClaimRef, DeviceNeeds]


def parse_manifest(given: dict[str, Any] | str) -> Manifest:
    """A file may also hold Services, ConfigMaps and the like, but only one workload."""
    objects = list(_objects(given))
    workloads = [each for each in objects if each["kind"] in _WORKLOADS]
    if not workloads:
        found = f"holds only {', '.join(sorted({each['kind'][:60] for each in objects}))}" if objects else "is empty"
        raise FieldError("manifest", f"{found}; give one of {', '.join(_WORKLOADS)}")
    if len(workloads) > 1:
        raise FieldError("manifest", f"holds {len(workloads)} workloads; ask about one at a time")
    (workload,) = workloads
    path, added_labels = _WORKLOADS[workload["kind"]]
    identity = _read(workload, ("metadata",), _Identity)
    spec = _read(workload, (*path, "spec"), PodSpec)
    spec_path = ".".join(("manifest", *path, "spec"))
    if not spec.containers:
        raise FieldError(f"{spec_path}.containers", "missing; a pod needs at least one container")
    controller = _read(workload, path[:-1], _Controller) if len(path) > 1 else _Controller()
    ephemeral = [
        WireClaim(StorageMetadata(name=f"ephemeral-{number}"), volume.ephemeral.volume_claim_template.spec)
        for number, volume in enumerate(spec.volumes)
        if volume.ephemeral
    ]
    try:
        own_claims = [claim(each) for each in (*controller.volume_claim_templates, *ephemeral)]
        others = [claim(_read(each, (), WireClaim)) for each in objects if each["kind"] == "PersistentVolumeClaim"]
    except FieldError:
        raise
    except InputError as error:
        raise FieldError("manifest", f"a volume claim's {error}") from None
    labels = {key: value.format(identity.name) for key, value in added_labels.items()}
    labels |= {key: value for key, value in identity.labels.items() if key == QUEUE_LABEL}
    return Manifest(
        kind=workload["kind"],
        name=identity.name,
        namespace=identity.namespace,
        labels=labels | _read(workload, (*path, "metadata"), _Identity).labels,
        spec=replace(spec, volumes=tuple(volume for volume in spec.volumes if not volume.ephemeral)),
        spec_path=spec_path,
        replicas=_replicas(controller, ".".join(("manifest", *path[:-1]))),
        own_claims=own_claims,
        other_claims=others,
        device_needs=dict(_device_needs(objects)),
    )


def _device_needs(objects: list[dict[str, Any]]) -> Iterator[tuple[ClaimRef, DeviceNeeds]]:
    for each in objects:
        if each["kind"] == "ResourceClaim":
            named = device_claim(_read(each, (), WireDeviceClaim))
            yield ClaimRef(claim=named.name), named.needs
        elif each["kind"] == "ResourceClaimTemplate":
            template = claim_template(_read(each, (), WireClaimTemplate))
            yield ClaimRef(template=template.name), template.needs


def _objects(given: dict[str, Any] | str) -> Iterator[dict[str, Any]]:
    try:
        data = given.encode(errors="replace") if isinstance(given, str) else msgspec.json.encode(given)
        documents = read_documents(data, msgspec.json.decode, MAX_BYTES)
    except (InputError, RecursionError) as error:
        raise FieldError("manifest", str(error)) from None
    for document in documents:
        items = document.get("items") if isinstance(document, dict) else None
        for each in items if isinstance(items, list) else [document]:
            if not isinstance(each, dict) or not isinstance(each.get("kind"), str):
                raise FieldError("manifest", "not a Kubernetes object: it has no `kind`")
            yield each


def _read(document: Any, path: tuple[str, ...], struct: type[T]) -> T:
    for depth, key in enumerate(path):
        if not isinstance(document, dict):
            raise FieldError(".".join(("manifest", *path[:depth])), "expected an object")
        document = document.get(key) or {}
    try:
        return Decoder(struct)(msgspec.json.encode(document))
    except InputError as error:
        raise FieldError(".".join(("manifest", *path)), str(error)) from None


def _replicas(controller: _Controller, place: str) -> int:
    """A Job never runs more pods at once than it has completions."""
    name, count = "replicas", controller.replicas
    if count is None:
        name, count = "parallelism", min(controller.parallelism, controller.completions or controller.parallelism)
    if not 0 <= count <= MAX_REPLICAS:
        raise FieldError(f"{place}.{name}", f"must be between 0 and {MAX_REPLICAS:,}")
    return count
