from capacity.cluster.measurements import CpuUse
from capacity.resources import Resources
from capacity.resources.names import CPU
from capacity.sources.kinds.wire import Metadata, Quantities, Wire, amounts


class Usage(Wire, frozen=True):
    usage: Quantities = {}


class WireNodeMetrics(Wire, frozen=True):
    metadata: Metadata
    usage: Quantities = {}


class WirePodMetrics(Wire, frozen=True):
    metadata: Metadata
    containers: tuple[Usage, ...] = ()


def node_use(wire: WireNodeMetrics) -> CpuUse:
    return CpuUse("", wire.metadata.name, amounts("usage", wire.usage).get(CPU))


def pod_use(wire: WirePodMetrics) -> CpuUse:
    used = Resources.total(amounts("usage", container.usage) for container in wire.containers)
    return CpuUse(wire.metadata.namespace, wire.metadata.name, used.get(CPU))
