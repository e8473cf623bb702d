"""Tags and filters for every template. They only format: each figure comes from `capacity`."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django import template
from django.urls import NoReverseMatch, reverse
from django.utils import timezone
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from capacity.accelerators import is_gpu
from capacity.accelerators.model_names import models_named
from capacity.accelerators.offers import UNKNOWN_MODEL, GpuKind, parse_kind
from capacity.report.nodes import GpuCounts
from capacity.report.pods import AskingPod
from capacity.resources import Resources
from capacity.resources.names import Number, to_number
from capacity.scheduling.diagnosis import Verdict
from capacity.times import iso, parse_time
from capacity.wording import autoscaling, faults, forecasts, gangs, headlines, reasons, starts, units, usage, workloads
from capacity.wording.queued import QUEUED_VERDICTS
from capacity.wording.replays import wait_text
from capacity.wording.verdicts import VERDICTS
from dashboard.queries.view import ClusterView
from dashboard.queries.workloads import needing_action
from dashboard.web.glossary import TERMS

register = template.Library()

register.filter("number", units.number)
register.filter("percent", units.percent)
register.filter("counted", units.counted)
register.filter("requests", units.requests)
register.filter("resource_name", units.resource_name)
register.filter("funnel", reasons.funnel)
register.filter("outlook", lambda row, view: forecasts.verdict_of(row, view.snapshot.taken_at))
register.filter("code_name", faults.code_name)
register.filter("pod_name", units.pod_name)
register.filter("node_headline", headlines.node_headline)
register.filter("limit_name", headlines.limit_name)
register.filter("limit_text", autoscaling.limit_text)
register.filter("growth_text", autoscaling.growth_text)
register.filter("needing_action", needing_action)
register.filter("money", usage.money)
register.filter("wait_text", wait_text)
register.filter("hours", usage.hours)
register.filter("state_name", lambda state: workloads.STATES[state][0])
register.filter("state_meaning", lambda state: workloads.STATES[state][1])
register.filter("placement_text", workloads.placement_text)
register.filter("room_sentences", workloads.room_sentences)
register.filter("held_text", workloads.held_text)
register.filter("wanted_text", workloads.wanted_text)
register.filter("outcome_name", workloads.outcome_name)
register.filter("fit_name", lambda verdict: gangs.FIT_VERDICTS[verdict][0])
register.filter("fit_outlook", gangs.outlook)
register.filter("domain_name", gangs.domain_name)
register.filter("whereabouts", gangs.whereabouts)
register.filter("track_record_sentences", starts.track_record_sentences)
register.simple_tag(lambda is_new: starts.NOT_YET_ESTIMATED if is_new else starts.NO_ESTIMATE, name="no_estimate")
register.filter("queued_name", lambda verdict: QUEUED_VERDICTS[verdict][0])
register.filter("queued_meaning", lambda verdict: QUEUED_VERDICTS[verdict][1])


@register.filter
def gpu_name(kind: GpuKind, among: Sequence[GpuKind] = ()) -> str:
    return units.gpu_name(kind, among)


@register.filter
def of(resources: Resources | None, name: str) -> str:
    return "unknown" if resources is None else units.figure(name, to_number(name, resources.amount(name)))


@register.filter
def as_figure(value: Number, resource: str) -> str:
    return units.figure(resource, value)


@register.filter
def lookup(mapping: Any, key: str) -> Any:
    return mapping.get(key) if mapping else None


@register.filter
def is_a_limit(limiter: str | None) -> bool:
    """Whether something of the namespace's own binds before the cluster does."""
    return limiter not in (None, "cluster")


@register.filter
def jumps(view: ClusterView | None) -> list[tuple[str, str]]:
    """Some times to go back to, of those that the history reaches."""
    ages = {"1 h": "1h", "1 day": "1d", "1 week": "7d"}.items() if view else ()
    return [(label, age) for label, age in ages if view and parse_time("at", age, timezone.now()) > view.oldest]


@register.filter
def count_or_dash(count: Number | None) -> str:
    """Zeros would drown the few figures that matter in a table."""
    return "unknown" if count is None else units.number(count) if count else "–"


@register.filter
def verdict_name(verdict: Verdict) -> str:
    return VERDICTS[verdict][0]


@register.filter
def verdict_meaning(verdict: Verdict) -> str:
    return VERDICTS[verdict][1]


@register.filter
def with_commands(text: object) -> str:
    """Messages are shared with the API, where a command stands in backquotes."""
    return mark_safe(re.sub(r"`(headroom [a-z]+)`", r"<code>\1</code>", escape(text)))


@register.simple_tag(takes_context=True)
def age(context: Any, time: datetime | None, suffix: str = "") -> SafeString | str:
    """Counted up to now, or to the moment that the page looks back on."""
    if time is None:
        return "unknown"
    view = context.get("view")
    until = view.snapshot.taken_at if view and not view.is_latest else timezone.now()
    return format_html(
        '<time datetime="{0}" title="{0}">{1}{2}</time>', iso(time), units.duration(until - time), suffix
    )


@register.simple_tag(takes_context=True)
def span(context: Any, start: datetime, end: datetime | None) -> str:
    """One that has not ended is counted up to the snapshot."""
    return units.duration((end or context["view"].snapshot.taken_at) - start)


@register.simple_tag(takes_context=True)
def workload_link(context: Any, row: Any, ref: str = "") -> str:
    """The page of a row's top-level owner, or of the `Kind/name` in its namespace."""
    return link(context, "workload", row.namespace, *(ref or row.top_level).split("/", 1))


@register.simple_tag(takes_context=True)
def link(context: Any, route: str, *names: str, **parameters: object) -> str:
    """A page or an API route of the cluster on show, at the same moment."""
    given = {"at": context["request"].GET.get("at")} | parameters
    query = urlencode({name: value for name, value in given.items() if value not in (None, "")})
    try:
        path = reverse(route, args=[context["cluster"].name, *names])
    except NoReverseMatch:  # A dump may hold a name that Kubernetes itself would refuse.
        return "#"
    return f"{path}?{query}" if query else path


@register.simple_tag
def term(key: str, label: str = "") -> SafeString:
    html = '<button type="button" class="term" popovertarget="term-{}" title="{}">{}</button>'
    return format_html(html, key, TERMS[key], label or key.capitalize())


@register.inclusion_tag("parts/heading.html", takes_context=True)
def heading(context: Any, label: str, key: str, numeric: bool = False, about: str = "") -> dict[str, Any]:
    """A column that sorts. Numbers go largest first."""
    request, current = context["request"], context["table"].ordering.partition(",")[0]
    first = f"-{key}" if numeric else key
    flipped = key if numeric else f"-{key}"
    return {
        "request": request,
        "anchor": context.get("anchor", ""),
        "label": label,
        "numeric": numeric,
        "about": TERMS.get(about),
        "direction": {key: "ascending", f"-{key}": "descending"}.get(current),
        "ordering": flipped if current == first else first,
    }


def _segments(whole: Number, parts: dict[str, Number]) -> dict[str, Any]:
    segments, start = [], 0.0
    for name, value in parts.items():
        if whole and (width := min(100 * value / whole, 100 - start)) > 0:
            segments.append({"name": name, "x": f"{start:.2f}", "width": f"{width:.2f}"})
            start += width
    return {"segments": segments}


@register.inclusion_tag("parts/bar.html")
def gpu_bar(gpus: GpuCounts) -> dict[str, Any]:
    parts: dict[str, Number] = {"requested": gpus.requested, "free": gpus.usable, "unavailable": gpus.unavailable}
    parts |= {"faulty": gpus.faulty, "unhealthy": gpus.unhealthy}
    return _segments(gpus.capacity + gpus.overcommitted, parts)


@register.inclusion_tag("parts/bar.html")
def resource_bar(row: Any, name: str) -> dict[str, Any]:
    """For anything with the maps allocatable, requested and free."""
    return _segments(
        row.allocatable.amount(name), {"requested": row.requested.amount(name), "free": row.free.amount(name)}
    )


@register.inclusion_tag("parts/bar.html")
def share_bar(part: Number, whole: Number) -> dict[str, Any]:
    return _segments(whole, {"requested": part})


@register.filter
def model_names(kinds: list[GpuKind]) -> list[tuple[str, str]]:
    """A model stands for all of its kinds, so its name is of none of them."""
    names = {kind.model: units.model_name(kind, kinds) for kind in kinds}
    return [(model, "unlabelled" if model == UNKNOWN_MODEL else name) for model, name in names.items()]


@register.filter
def model_options(kinds: list[GpuKind], chosen: str | None) -> list[tuple[str, str, bool]]:
    """A link may name a model in any words. Those that mean no single model get an option of their own."""
    names = dict(model_names(kinds))
    if chosen and len(meant := models_named(chosen, names)) == 1:
        (chosen,) = meant
    elif chosen:
        names.setdefault(chosen, chosen)
    return [(model, name, model == chosen) for model, name in names.items()]


@register.filter
def asked_gpus(pod: AskingPod) -> str:
    """By resource, since a pod that holds no GPU has no model. Claims make up the rest."""
    requested = {name: count for name, count in pod.requests.items() if count and is_gpu(name)}
    claimed = pod.asked_gpus - sum(requested.values())
    amounts = [units.amount(name, count) for name, count in requested.items()]
    return ", ".join(amounts + [units.counted(claimed, "GPU")] * (claimed > 0))


@register.simple_tag(takes_context=True)
def in_sort_order(context: Any, gpus: Sequence[GpuKind], figure: str) -> list[GpuKind]:
    """A row's kinds, led by the one that its column sorts by: the largest of those that the filters name."""
    given = context["table"].filters
    models = models_named(given.get("model", ""), {kind.model for kind in context["view"].gpus})
    return sorted(
        gpus, key=lambda each: (each.key != given.get("gpu_kind"), each.model not in models, -getattr(each, figure))
    )


@register.inclusion_tag("parts/chips.html", takes_context=True)
def chips(context: Any) -> dict[str, Any]:
    """What the filter form has no control for: hidden fields to keep it, and for each filter a link to remove it."""
    request, kinds = context["request"], context["view"].gpus
    offered = {
        "model": context.get("with_model") and kinds,
        "min_free_gpus": context.get("with_free_gpus") and kinds,
        "pool": context.get("pools"),
        "state": context.get("states"),
        "severity": context.get("severities"),
    }
    given = {name: value for name, value in request.GET.items() if value and name != "page"}
    kept = {name: value for name, value in given.items() if name != "search" and not offered.get(name)}

    def chip(name: str, value: str) -> tuple[str, str]:
        label = units.gpu_name(parse_kind(value), kinds) if name == "gpu_kind" else value
        others = {other: given[other] for other in given if other != name}
        return f"{name.replace('_', ' ').replace('gpu', 'GPU')}: {label}", f"{request.path}?{urlencode(others)}"

    return {"kept": kept, "chips": [chip(*each) for each in kept.items() if each[0] in context["table"].filters]}
