"""What a rule can watch for. To add a kind, write its `find` and list it in CONDITIONS."""

from collections.abc import Callable
from datetime import timedelta
from typing import NamedTuple

from capacity.accelerators.models import models_named
from capacity.analysis.gpus import GpuRow
from capacity.wording.units import gpu_name
from dashboard.history.forecasts import forecast_rows
from dashboard.history.listings import QUEUED
from dashboard.history.models import PendingVersion
from dashboard.history.moments import Moment
from dashboard.notify import findings
from dashboard.notify.findings import Finding
from dashboard.notify.links import Links
from dashboard.notify.models import Rule

FAILING = "snapshots-failing"


class Threshold(NamedTuple):
    label: str
    default: int
    most: int


class Condition(NamedTuple):
    """`find` is None for the one that is about attempts, not about a snapshot.

    `in_doubt` says of a finding that has gone whether that may only be because the snapshot cannot tell.
    """

    label: str  # With {} for the threshold.
    find: Callable[[Rule, Moment, Links], list[Finding]] | None
    threshold: Threshold | None = None
    takes_model: bool = False
    in_doubt: Callable[[Moment], Callable[[Finding], bool]] = lambda moment: lambda finding: False


def _kinds(rule: Rule, moment: Moment) -> list[GpuRow]:
    models = models_named(rule.model, {row.model for row in moment.gpus})
    return [row for row in moment.gpus if not rule.model or row.model in models]


def _blocked_pods(rule: Rule, moment: Moment, links: Links) -> list[Finding]:
    return [
        *findings.never_fitting(moment, links),
        *findings.never_starting(moment, links),
        *findings.stuck(moment, links),
    ]


def _unjudged(moment: Moment) -> Callable[[Finding], bool]:
    pods = moment.versions(PendingVersion).filter(verdict="unknown").values_list("namespace", "workload", "data__name")
    keys = {findings.workload_key(flag, *pod) for pod in pods for flag in ("flagged", "stuck")}
    queued = QUEUED.stored(moment, {"verdict": "unknown"}).values_list("data", flat=True)
    keys.update(map(findings.queued_finding_key, QUEUED.rows(moment, queued)))
    return lambda finding: finding.key in keys


def _low_gpus(rule: Rule, moment: Moment, links: Links) -> list[Finding]:
    """Whole cards, of a model that has any: its slices are another kind, and cannot be added to them."""
    least, kinds = rule.threshold or 0, _kinds(rule, moment)
    if rule.model and not kinds:
        title, over = f"No node offers {rule.model}", f"Nodes offer {rule.model} again"
        return [Finding(f"absent {rule.model}", title, over, links.to("gpus"), count=0, tone="danger")]
    in_cards = {row.model for row in kinds if row.unit == "card"}
    return [
        Finding(
            f"low {row.key}",
            title=f"{row.free:,} of {row.capacity:,} {gpu_name(row, moment.gpus)} free, fewer than {least:,}",
            over=f"Free {gpu_name(row, moment.gpus)} is no longer below {least:,}",
            url=links.to("gpus"),
            text=f"{row.requested:,} held, {row.unavailable + row.unhealthy:,} unusable, {row.pending:,} pending.",
            count=row.free,
        )
        for row in kinds
        if row.free < least and (row.unit == "card" or row.model not in in_cards)
    ]


def _gone_kinds(moment: Moment) -> Callable[[Finding], bool]:
    """A kind whose last node has left has no more free than it had."""
    present = {f"low {row.key}" for row in moment.gpus}
    return lambda finding: finding.key.startswith("low ") and finding.key not in present


def _near_limits(rule: Rule, moment: Moment, links: Links) -> list[Finding]:
    return findings.near_limits(links, findings.strains_in(findings.namespaces_of(moment), (rule.threshold or 0) / 100))


def _without_quotas(moment: Moment) -> set[str]:
    """The namespaces whose quotas could not be read."""
    return {row.name for row in findings.namespaces_of(moment) if row.quota is None}


def _unread_quotas(moment: Moment) -> Callable[[Finding], bool]:
    unread = _without_quotas(moment)
    return lambda finding: finding.key.startswith("quota ") and finding.namespace in unread


def _running_out(rule: Rule, moment: Moment, links: Links) -> list[Finding]:
    soon, models = (
        moment.snapshot.taken_at + timedelta(days=rule.threshold or 0),
        {row.model for row in _kinds(rule, moment)},
    )
    rows = (row for row in forecast_rows(moment.cluster, moment.snapshot) if not rule.model or row.model in models)
    return findings.running_out(
        moment, links, (row for row in rows if not row.runs_out or row.runs_out.expected <= soon)
    )


def _unforeseeable(moment: Moment) -> Callable[[Finding], bool]:
    rows = forecast_rows(moment.cluster, moment.snapshot)
    keys = {findings.forecast_key(row) for row in rows if row.state == "too-little-history"}
    unread = _without_quotas(moment)
    # What was full, and is not now, is over whether or not there is a trend.
    return lambda finding: finding.namespace in unread or (finding.key in keys and finding.tone != "danger")


def _unhealthy_gpus(rule: Rule, moment: Moment, links: Links) -> list[Finding]:
    return findings.unhealthy_gpus(moment, links, _kinds(rule, moment))


CONDITIONS = {
    "never-fits": Condition("A pod can never fit, or is stuck on its pool's limit", _blocked_pods, in_doubt=_unjudged),
    "low-gpus": Condition(
        "Fewer than {} GPUs of a model are free", _low_gpus, Threshold("GPUs", 1, 10**6), True, _gone_kinds
    ),
    "near-quota": Condition(
        "A namespace uses {}% of a quota or budget",
        _near_limits,
        Threshold("percent", 90, 100),
        in_doubt=_unread_quotas,
    ),
    "running-out": Condition(
        "Capacity or a quota runs out within {} days", _running_out, Threshold("days", 14, 365), True, _unforeseeable
    ),
    "unhealthy-gpus": Condition("GPUs are unhealthy", _unhealthy_gpus, takes_model=True),
    FAILING: Condition("{} snapshots in a row have failed", None, Threshold("failures", 3, 1000)),
}


def description_of(rule: Rule) -> str:
    said = CONDITIONS[rule.kind].label.format(f"{rule.threshold or 0:,}")
    return f"{said} ({rule.model})" if rule.model else said
