"""The state of a cluster in a sentence or two."""

from collections.abc import Sequence

from capacity.analysis.analyse import Totals
from capacity.analysis.gpus import GpuRow
from capacity.analysis.namespaces import NamespaceRow
from capacity.analysis.nodes import NodeRow
from capacity.resources import Resources
from capacity.resources.names import CPU, MEMORY, to_number
from capacity.wording.units import counted, figure, gpu_name, listing, size

MODELS_NAMED = 3

_CLOSED = {
    "virtual": "virtual, with a capacity that is only nominal",
    "leaving": "being removed",
    "booting": "still starting",
    "not-ready": "not ready",
    "cordoned": "cordoned",
    "control-plane": "kept for the control plane",
}


def gpu_headline(gpus: Sequence[GpuRow], totals: Totals) -> str:
    if not gpus:
        return f"Free now: {_cpu_and_memory(totals.free)}. No node offers GPUs."
    free = sorted((row for row in gpus if row.free), key=lambda row: (row.unit != "card", -row.free))
    if not free:
        return "No GPU is free."
    named = [f"{row.free:,} {gpu_name(row, gpus)}" for row in free[:MODELS_NAMED]]
    if len(free) > MODELS_NAMED:
        named.append(counted(len(free) - MODELS_NAMED, "other kind"))
    return f"Free now: {listing(named)}."


def largest_job(gpus: Sequence[GpuRow]) -> str:
    best = max((row for row in gpus if row.unit == "card" and row.largest), key=lambda row: row.largest, default=None)
    return f"The most free on one node is {best.largest:,} {gpu_name(best, gpus)}." if best else ""


def pending_headline(totals: Totals) -> str:
    if not totals.pending_pods:
        return "No pod is pending."
    pending = f"{counted(totals.pending_pods, 'pod is', 'pods are')} pending"
    return f"{pending}, and {totals.flagged:,} can never fit." if totals.flagged else f"{pending}."


def namespace_headline(row: NamespaceRow) -> str:
    if row.headroom is None:
        return "Quotas could not be read, so what it can still get is unknown."
    gpus = sorted(
        (each for each in row.gpus if each.obtainable), key=lambda each: (each.unit != "card", -(each.obtainable or 0))
    )
    named = [f"{each.obtainable:,} {gpu_name(each, row.gpus)}" for each in gpus[:MODELS_NAMED]]
    # One quota covers several models, so their figures are alternatives and not a sum.
    some = f"{' or '.join(named)}, with " if named else ""
    why = "its quota allows no more" if all(each.limited_by == "quota" for each in row.gpus) else "none is free for it"
    none = f" It can get no GPU: {why}." if row.gpus and not named else ""
    return f"It can still get {some}{_cpu_and_memory(row.headroom)}.{none}"


def node_headline(row: NodeRow) -> str:
    if not row.open:
        return f"It offers nothing, because it is {_CLOSED[row.state]}."
    gpus = [f"{each.free:,} of {each.capacity:,} {gpu_name(each)}" for each in row.gpus]
    return f"Free now: {', '.join([*gpus, _cpu_and_memory(row.free)])}."


def _cpu_and_memory(room: Resources) -> str:
    return f"{figure(CPU, to_number(CPU, room.amount(CPU)))} cores and {size(room.amount(MEMORY))} of memory"
