"""Changes in words."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from capacity.accelerators.models import short_name
from capacity.accelerators.offers import UNKNOWN_MODEL
from capacity.analysis.changes import ChangeRow, Kind
from capacity.resources.names import CPU, Number
from capacity.wording.units import counted, figure, listing, number, size

TITLES: dict[Kind, str] = {
    "never-fit-new": "Can never fit",
    "node-lost": "Node lost",
    "gpus-unhealthy": "GPUs unhealthy",
    "node-cordoned": "Cordoned",
    "node-closed": "Node closed",
    "never-fit-resolved": "Never-fit resolved",
    "gpus-recovered": "GPUs recovered",
    "node-opened": "Open again",
    "node-added": "Node added",
    "pool-scaled": "Pool scaled",
    "namespace": "Namespace",
    "workload": "Workload",
}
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
        case "pool-scaled":
            churn = f"added {counted(change.added, 'node')} and removed {number(change.removed)}"
            return f"The autoscaled pool {name} {churn}{amounts}."
        case "namespace" | "workload":
            return f"Requests of {name if change.kind == 'namespace' else owner}{amounts}."
    return f"{name} is now {_STATES.get(change.state or '', change.state)}."


def _is_owner(name: str) -> bool:
    return not name.startswith("Pod/")


def _model(label: str) -> str:
    model, bracket, part = label.partition(" (")
    return ("GPU" if model == UNKNOWN_MODEL else short_name(model)) + bracket + part


def _sign(value: Number) -> str:
    return "+" if value > 0 else "−"


def gpu_moves(change: ChangeRow) -> list[str]:
    return [f"{_sign(count)}{number(abs(count))} {_model(label)}" for label, count in change.gpus.items()]


def signed(value: Number, resource: str) -> str:
    return _sign(value) + figure(resource, abs(value)) if value else "–"


def moves(change: ChangeRow) -> list[str]:
    cores = [f"{signed(change.cpu, CPU)} {'core' if abs(change.cpu) == 1 else 'cores'}"] if change.cpu else []
    return [*gpu_moves(change), *cores, *([_sign(change.memory) + size(abs(change.memory))] if change.memory else [])]


def changes_headline(changes: Sequence[ChangeRow]) -> str:
    count: Counter[Kind] = Counter()
    for change in changes:
        sizes = {
            "never-fit-new": change.added,
            "never-fit-resolved": change.removed,
            "gpus-unhealthy": -sum(change.gpus.values()),
            "gpus-recovered": sum(change.gpus.values()),
        }
        count[change.kind] += sizes.get(change.kind, 1)
    phrases: dict[Kind, tuple[str, str]] = {
        "never-fit-new": ("new pod", "that can never fit"),
        "node-lost": ("node", "lost"),
        "gpus-unhealthy": ("GPU", "gone unhealthy"),
        "node-cordoned": ("node", "cordoned"),
        "node-closed": ("node", "closed"),
        "never-fit-resolved": ("never-fit pod", "resolved"),
        "gpus-recovered": ("GPU", "recovered"),
        "node-opened": ("node", "open again"),
        "node-added": ("node", "added"),
        "pool-scaled": ("pool", "scaled"),
    }
    news = [f"{counted(count[kind], noun)} {what}" for kind, (noun, what) in phrases.items() if count[kind]]
    if news:
        return listing(news[:3] + ["more"] * (len(news) > 3))
    return "Only requests have changed" if changes else "Nothing has changed"
