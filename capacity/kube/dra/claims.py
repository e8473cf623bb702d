"""DeviceClasses, ResourceClaims and their templates: what is asked of devices."""

from msgspec import field

from capacity.cluster.dra import (
    AllocatedDevice,
    Constraint,
    DeviceClass,
    DeviceRequest,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceClaimTemplate,
)
from capacity.cluster.taints import Toleration
from capacity.errors import InputError, quoted
from capacity.kube.dra.capacities import qualified, thousandths
from capacity.kube.meta import Int32, Metadata, NodeSelector, Quantities, Time, Wire
from capacity.resources.names import is_extended


class Cel(Wire, frozen=True):
    expression: str = ""


class DeviceSelector(Wire, frozen=True):
    cel: Cel = Cel()


class Selecting(Wire, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()

    @property
    def expressions(self) -> tuple[str, ...]:
        return tuple(selector.cel.expression for selector in self.selectors)


class ClassSpec(Selecting, frozen=True):
    extended_resource_name: str = ""


class ClassMetadata(Metadata, frozen=True):
    creation_timestamp: Time | None = None


class WireDeviceClass(Wire, frozen=True):
    metadata: ClassMetadata
    spec: ClassSpec = ClassSpec()


def device_class(wire: WireDeviceClass) -> DeviceClass:
    resource = wire.spec.extended_resource_name
    if resource and not is_extended(resource):
        raise InputError(f"spec.extendedResourceName: {quoted(resource)} is not an extended resource")
    return DeviceClass(wire.metadata.name, wire.spec.expressions, resource, wire.metadata.creation_timestamp)


class CapacityRequirements(Wire, frozen=True):
    requests: Quantities = {}


class Exact(Selecting, frozen=True):
    name: str = ""
    device_class_name: str = ""
    allocation_mode: str = "ExactCount"
    count: Int32 = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()


class Request(Exact, frozen=True):
    exactly: Exact | None = None
    first_available: tuple[Exact, ...] = ()


class WireConstraint(Wire, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class Wanted(Wire, frozen=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[WireConstraint, ...] = ()


class DeviceClaimSpec(Wire, frozen=True):
    devices: Wanted = Wanted()


class Result(Wire, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = field(name="shareID", default="")
    consumed_capacity: Quantities = {}


class Results(Wire, frozen=True):
    results: tuple[Result, ...] = ()


class Allocation(Wire, frozen=True):
    devices: Results = Results()
    node_selector: NodeSelector | None = None


class DeviceClaimStatus(Wire, frozen=True):
    allocation: Allocation | None = None


class WireDeviceClaim(Wire, frozen=True):
    metadata: Metadata
    spec: DeviceClaimSpec = DeviceClaimSpec()
    status: DeviceClaimStatus = DeviceClaimStatus()


def device_claim(wire: WireDeviceClaim) -> ResourceClaim:
    allocation = wire.status.allocation or Allocation()
    return ResourceClaim(
        namespace=wire.metadata.namespace,
        name=wire.metadata.name,
        needs=_needs(wire.spec.devices),
        allocated=wire.status.allocation is not None,
        devices=tuple(_allocated(each) for each in allocation.devices.results if not each.admin_access),
        node_terms=allocation.node_selector.node_selector_terms if allocation.node_selector else None,
        deleting=wire.metadata.deletion_timestamp is not None,
    )


def _allocated(wire: Result) -> AllocatedDevice:
    share = thousandths("consumedCapacity", qualified(wire.consumed_capacity, wire.driver)) if wire.share_id else None
    return AllocatedDevice((wire.driver, wire.pool, wire.device), share)


class TemplateSpec(Wire, frozen=True):
    spec: DeviceClaimSpec = DeviceClaimSpec()


class WireClaimTemplate(Wire, frozen=True):
    metadata: Metadata
    spec: TemplateSpec = TemplateSpec()


def claim_template(wire: WireClaimTemplate) -> ResourceClaimTemplate:
    return ResourceClaimTemplate(wire.metadata.namespace, wire.metadata.name, _needs(wire.spec.spec.devices))


def _needs(wanted: Wanted) -> ResourceClaimSpec:
    def ask(name: str, exact: Exact) -> DeviceRequest:
        count = None if exact.allocation_mode == "All" else max(exact.count, 1)
        capacity = tuple(sorted(thousandths("capacity.requests", exact.capacity.requests).items()))
        return DeviceRequest(
            name, exact.device_class_name, exact.expressions, count, exact.admin_access,
            tolerations=exact.tolerations, capacity=capacity,
        )  # fmt: skip

    requests = tuple(
        tuple(ask(f"{request.name}/{each.name}", each) for each in request.first_available)
        or (ask(request.name, request.exactly or request),)
        for request in wanted.requests
    )
    constraints = (
        Constraint(each.requests, attribute, distinct=not each.match_attribute)
        for each in wanted.constraints
        if (attribute := each.match_attribute or each.distinct_attribute)
    )
    return ResourceClaimSpec(requests, tuple(constraints))
