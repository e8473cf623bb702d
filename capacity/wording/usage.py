"""Usage in words."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from capacity.timeseries.chargeback.rows import Grouping, UsageRow, hours_by_holder
from capacity.timeseries.time_range import Coverage, TimeRange, midnight
from capacity.wording.units import counted, days, duration, gpu_name, listing, number, percent

_NAMELESS = {"everybody": "All namespaces", "others": "Other namespaces", "unallocated": "Unallocated"}
_LEFT_OVER = {
    "team": "namespace without a team",
    "owner": "in this namespace, with no owner on record",
    "workload": "in this namespace, with no workload on record",
}
_GAPS_NAMED = 3


def holder_name(row: UsageRow) -> str:
    return row.name or _NAMELESS[row.holder]


def holder_note(row: UsageRow, by: Grouping) -> str:
    if by == "cluster":
        return row.cluster or ""
    if row.holder == "namespace":
        return _LEFT_OVER.get(by) or row.team or ""
    return " · ".join(filter(None, (row.namespace, row.owner))) if row.workload else ""


def hours(value: float | None) -> str:
    if value is None:
        return "unknown"
    return number(value, 0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2) if value else "–"


def money(value: float | None) -> str:
    return "no price" if value is None else f"{value:,.2f}"


def wait(seconds: int | None) -> str:
    return "–" if seconds is None else duration(timedelta(seconds=seconds))


def waits(total: int | None, for_a_node: int | None) -> tuple[str, str]:
    if total is None and for_a_node is not None:
        return "unknown", wait(for_a_node)
    return wait(total), wait(for_a_node) if wait(for_a_node) != wait(total) else ""


def period_name(period: TimeRange) -> str:
    start, end = period
    if start == midnight(start.date().replace(day=1)) and end == (start + timedelta(days=31)).replace(day=1):
        return f"{start:%B %Y}"
    return f"{_time_text(start)} until {_time_text(end)} UTC"


def _time_text(time: datetime) -> str:
    return f"{time.day} {time:%b %Y}" + ("" if time == midnight(time.date()) else f" {time:%H:%M}")


def usage_headline(rows: Sequence[UsageRow]) -> str:
    held, noun = hours_by_holder(rows), "GPU-hours"
    capacity = sum(held.values())
    used = capacity - held.get(("unallocated", None), 0)
    if not capacity:
        capacity, noun = sum(row.core_hours for row in rows), "core-hours"
        used = sum(row.core_hours for row in rows if row.holder != "unallocated")
    if not capacity:
        return "No usage is on record for this range."
    return f"Pods held {hours(used) if used else 'none'} of {hours(capacity)} {noun} ({percent(used / capacity)})."


def unused_sentence(totals: Sequence[UsageRow]) -> str:
    """Of whole cards, like the headline. Empty unless use was measured."""
    rows = [row for row in totals if row.unit == "card" and row.unused_gpu_hours is not None]
    unused, used = sum(row.unused_gpu_hours or 0 for row in rows), sum(row.used_gpu_hours or 0 for row in rows)
    if not unused:
        return ""
    cost = sum(row.unused_cost or 0 for row in rows)
    worth = f", worth {money(cost)} {next(row.currency for row in rows if row.currency)}" if cost else ""
    busy = percent(used / (used + unused))
    return f"Where use was measured, held GPUs were {busy} busy: {hours(unused)} GPU-hours went unused{worth}."


def usage_lede(rows: Sequence[UsageRow]) -> str:
    held_by = hours_by_holder(rows)
    is_split = any(holder in ("workload", "owner") for holder, _ in held_by)  # Then a namespace's row is the rest.
    named = [
        (name, held)
        for (holder, name), held in held_by.items()
        if name and held and not (is_split and holder == "namespace")
    ]
    has_parts = any(row.gpu_hours and row.unit != "card" for row in rows)  # The table ranks those too.
    most = "Of whole cards, the most" if has_parts else "The most"
    largest = [f"{name} ({hours(held)})" for name, held in named[:3]]
    sentences = [f"{most} went to {listing(largest)}."] if largest else []
    if priced := [row for row in rows if row.cost and row.holder != "unallocated"]:
        total = money(sum(row.cost or 0 for row in priced))
        sentences.append(f"The GPUs that were held and have a price cost {total} {priced[0].currency}.")
    return " ".join(sentences)


def lost_sentence(rows: Sequence[UsageRow]) -> str:
    """Empty if nothing is known to have been lost."""
    kinds = list({row.kind: None for row in rows if row.kind})
    lost = sorted((row for row in rows if row.lost_gpu_hours), key=lambda row: -(row.lost_gpu_hours or 0))
    amounts = [f"{hours(row.lost_gpu_hours)} GPU-hours of {gpu_name(row.kind, kinds)}" for row in lost if row.kind]
    worth = sum((row.lost_gpu_hours or 0) * (row.price or 0) for row in lost)
    currency = next((row.currency for row in lost if row.currency), "")
    priced = f", worth {money(worth)} {currency}" if worth else ""
    return f"Faults cost {listing(amounts[:3], len(amounts))}{priced}." if amounts else ""


def coverage_note(coverage: Coverage) -> str:
    """Empty if there is nothing to warn of."""
    sentences = []
    if coverage.gaps and coverage.covered_hours:
        ends = [end for gap in coverage.gaps[:_GAPS_NAMED] for end in (gap.first_day, gap.last_day)]
        named = days(ends, coverage.gaps[-1].last_day.year)
        spans = [" to ".join(dict.fromkeys(pair)) for pair in zip(named[::2], named[1::2], strict=True)]
        missing = counted(round(coverage.gap_hours, 0 if coverage.gap_hours >= 10 else 2), "hour")
        sentences.append(
            f"No snapshots cover {missing} ({listing(spans, len(coverage.gaps))}). That time is in no row."
        )
    elif not coverage.covered_hours:
        sentences.append("No snapshots cover this range. Usage is counted from one snapshot to the next.")
    if coverage.estimated:
        sentences.append("Its first or last day is partial, and estimated from hourly or daily means.")
    return " ".join(sentences)
