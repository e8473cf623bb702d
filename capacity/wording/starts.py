"""Start times and their track record, in sentences."""

from datetime import datetime

from msgspec.structs import replace

from capacity.simulation.starts.estimate import StartEstimate, StartMethod, TrackRecord
from capacity.wording.units import capitalized, counted, percent

NO_ESTIMATE = "There is nothing to tell its start by: no time limit or finished run shows when its wait will end."
NOT_YET_ESTIMATED = "Its start is not estimated yet, since it has only just begun to wait."

_METHODS: dict[StartMethod, str] = {
    "time-limits": "This comes from a simulation of the queue, by the time limits of the work ahead",
    "run-times": "This comes from a simulation of the queue, by time limits and by how long similar runs took",
    "past-waits": "This comes from how much longer similar work waited here",
    "both": "This comes from a simulation of the queue, and from how much longer similar work waited here",
    "nothing-ahead": "Its queue and the nodes have room for it now",
}
_PLACES = "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth"
_FEW_STARTS = 30
_UNITS = ("d", 86_400, 2), ("h", 3600, 0.9), ("min", 60, 0)


def worded_estimate(estimate: StartEstimate | None, *, with_position: bool = False) -> StartEstimate | None:
    """A row's own summary has its position already."""
    if estimate is None:
        return None
    place = f"{_place(estimate.position)} in line; " if with_position and estimate.position else ""
    checked = (
        f"checked against {counted(estimate.checked, 'past start')}"
        if estimate.checked
        else "not yet checked against past starts"
    )
    return replace(
        estimate,
        summary=capitalized(f"{place}{_when(estimate)}{_after(estimate)}."),
        basis=f"{_METHODS[estimate.method]}. The range is {checked}.",
    )


def _place(position: int) -> str:
    return _PLACES[position - 1] if position <= len(_PLACES) else f"number {position:,}"


def _when(estimate: StartEstimate) -> str:
    low, middle, high = (
        _span(estimate.as_of, each) for each in (estimate.earliest, estimate.expected, estimate.latest)
    )
    if not middle[0]:
        return "likely to start any moment" + (f" (within {high[0]} {high[1]})" if high[0] else "")
    first = "now" if not low[0] else str(low[0]) if low[1] == high[1] else f"{low[0]} {low[1]}"
    return f"likely to start in about {middle[0]} {middle[1]}" + (
        f" ({first} to {high[0]} {high[1]})" if low != high else ""
    )


def _span(now: datetime, time: datetime) -> tuple[int, str]:
    seconds = (time - now).total_seconds()
    unit, length = next((unit, length) for unit, length, least in _UNITS if seconds >= length * least)
    return round(seconds / length), unit


def _after(estimate: StartEstimate) -> str:
    if estimate.after is None:
        return ""
    return f", when {estimate.after.name or 'a job in another namespace'} ends"


def track_record_sentences(record: TrackRecord | None) -> list[str]:
    if record is None:
        return [
            "No start can be estimated yet. That takes time limits on running work, or some runs that have finished."
        ]
    if record.off_by is None or record.since is None:
        return [
            "Too little work has had to wait here to check the estimates against. Their ranges have a default width."
        ]
    days, weight = max(round((record.as_of - record.since).total_seconds() / 86_400), 1), record.simulation_weight
    return [
        f"Estimates were made for {record.moments} moments of the last {f'{days} days' if days > 1 else 'day'}, each "
        f"from what was known then, and compared with the {record.starts:,} starts that followed.",
        f"They were typically off by a factor of {record.off_by:g}. At the average moment, {percent(record.in_range)} "
        "of the ranges held; the aim is 80%. A job counts at each moment at which it waited, and a range that cannot "
        "be checked yet counts as 80%." + " So few starts make these figures rough." * (record.starts < _FEW_STARTS),
        f"So estimates here go {percent(weight)} by a simulation of the queue, and {percent(1 - weight)} by how long "
        "similar work has waited.",
    ]
