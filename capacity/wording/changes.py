"""Changes in words."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from capacity.accelerators import is_gpu
from capacity.accelerators.model_names import short_name
from capacity.accelerators.offers import UNKNOWN_MODEL
from capacity.report.diff import KINDS, ChangeKind, ChangeRow
from capacity.resources.names import CPU, NVIDIA_GPU, Number
from capacity.wording.units import counted, figure, listing, number, size

TITLES: dict[ChangeKind, str] = {
    "never-fit-new": "Can never fit",
    "node-lost": "Node lost",
    "gpus-lost": "GPUs lost",
    "gpus-unhealthy": "GPUs unhealthy",
    "node-cordoned": "Cordoned",
    "node-closed": "Node closed",
    "node-resized": "Node changed",
    "pending": "Pending",
    "queued": "Queued",
    "never-fit-resolved": "Never-fit resolved",
    "gpus-recovered": "GPUs recovered",
    "node-opened": "Open again",
    "node-added": "Node added",
    "gpus-added": "GPUs added",
    "pool-scaled": "Pool scaled",
    "namespace": "Namespace",
    "workload": "Workload",
}
_WAITING_NOUNS: dict[ChangeKind, str] = {"pending": "pod", "queued": "workload"}
_STATES = {"leaving": "being removed", "not-ready": "not ready", "control-plane": "part of the control plane"}


def worded_change(change: ChangeRow) -> ChangeRow:
    return replace(change, text=_text(change))


def _text(change: ChangeRow) -> str:
    name, moved = change.name, ", ".join(moves(change))
    amounts, owner = f": {moved}" if moved else "", f"{name} in {change.namespace}"
    match change.kind:
        case "never-fit-new":
            return (
                f"{counted(change.added, 'pod')} of {owner} can never fit."
                if _is_owner(name)
                else f"{owner} can never fit."
            )
        case "never-fit-resolved":
            who = f"{counted(change.removed, 'pod')} of {owner}" if _is_owner(name) else owner
            return f"{who} could never fit, and {'has' if change.removed == 1 else 'have'} been mended or deleted."
        case "node-added" | "node-lost":
            return f"{name} {'joined' if change.kind == 'node-added' else 'is gone'}{amounts}."
        case "gpus-unhealthy" | "gpus-recovered":
            cards = listing(f"{number(abs(count))} × {_model(label)}" for label, count in change.gpus.items())
            return f"{cards} on {name} {'went unhealthy' if change.kind == 'gpus-unhealthy' else 'recovered'}."
        case "gpus-lost" | "gpus-added" | "node-resized":
            return f"The capacity of {name} changed{amounts}."
        case "pending" | "queued":
            return f"{name} has {_waiting(change.kind, change.added - change.removed)}{amounts}."
        case "pool-scaled":
            return f"The autoscaled pool {name} {_churn(change.added, change.removed)}{amounts}."
        case "namespace" | "workload":
            return f"Requests of {name if change.kind == 'namespace' else owner}{amounts}."
    return f"{name} is now {_STATES.get(change.state or '', change.state)}."


def _is_owner(name: str) -> bool:
    return not name.startswith("Pod/")


def _churn(added: int, removed: int) -> str:
    if not added:
        return f"removed {counted(removed, 'node')}"
    return f"added {counted(added, 'node')}" + (f" and removed {number(removed)}" if removed else "")


def _waiting(kind: ChangeKind, more: int) -> str:
    what = f"{kind} {_WAITING_NOUNS[kind]}"
    return counted(abs(more), f"{'more' if more > 0 else 'fewer'} {what}") if more else f"as many {what}s as before"


def _model(label: str, count: int = 1) -> str:
    if label == NVIDIA_GPU:
        return "GPU" if abs(count) == 1 else "GPUs"
    if is_gpu(label):
        return label
    model, bracket, part = label.partition(" (")
    return ("GPU" if model == UNKNOWN_MODEL else short_name(model)) + bracket + part


def _sign(value: Number) -> str:
    return "+" if value > 0 else "−"


def gpu_moves(change: ChangeRow) -> list[str]:
    return [f"{_sign(count)}{number(abs(count))} {_model(label, count)}" for label, count in change.gpus.items()]


def signed(value: Number, resource: str) -> str:
    return _sign(value) + figure(resource, abs(value)) if value else "–"


def moves(change: ChangeRow) -> list[str]:
    cores = [f"{signed(change.cpu, CPU)} {'core' if abs(change.cpu) == 1 else 'cores'}"] if change.cpu else []
    return [*gpu_moves(change), *cores, *([_sign(change.memory) + size(abs(change.memory))] if change.memory else [])]


def changes_headline(changes: Sequence[ChangeRow]) -> str:
    count: Counter[ChangeKind] = Counter()
    for change in changes:
        sizes = {
            "never-fit-new": change.added,
            "never-fit-resolved": change.removed,
            **dict.fromkeys(_WAITING_NOUNS, change.added - change.removed),
        }
        gpus = abs(sum(change.gpus.values()))
        count[change.kind] += gpus if change.kind.startswith("gpus-") else sizes.get(change.kind, 1)
    phrases: dict[ChangeKind, tuple[str, str]] = {
        "never-fit-new": ("new pod", "that can never fit"),
        "node-lost": ("node", "lost"),
        "gpus-lost": ("GPU", "lost"),
        "gpus-unhealthy": ("GPU", "gone unhealthy"),
        "node-cordoned": ("node", "cordoned"),
        "node-closed": ("node", "closed"),
        "node-resized": ("node", "changed"),
        "never-fit-resolved": ("never-fit pod", "resolved"),
        "gpus-recovered": ("GPU", "recovered"),
        "node-opened": ("node", "open again"),
        "node-added": ("node", "added"),
        "gpus-added": ("GPU", "added"),
        "pool-scaled": ("pool", "scaled"),
    }
    said = {kind: f"{counted(count[kind], noun)} {what}" for kind, (noun, what) in phrases.items()}
    said |= {kind: _waiting(kind, count[kind]) for kind in _WAITING_NOUNS}
    if parts := [said[kind] for kind in KINDS if kind in said and count[kind]]:
        return listing(parts[:3] + ["more"] * (len(parts) > 3))
    return "Only requests have changed" if changes else "Nothing has changed"
