"""Part of a day, added up from the series' points, since the ledger has only whole days."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from capacity.analysis.series import Values, accrued
from capacity.analysis.usage.periods import Period


class Tick(NamedTuple):
    """A point of the time axis. One with a `span` stands for all in so many seconds, of which some were `covered`."""

    time: datetime
    known: bool
    span: int
    covered: float


class Step(NamedTuple):
    """`values` hold from `time` on; but for the first `span` seconds, their `mean` does."""

    time: datetime
    values: Values
    span: int = 0
    mean: Values | None = None


class Clock:
    """Counts the seconds of a period for which the cluster was known."""

    def __init__(self, period: Period, axis: Sequence[Tick]) -> None:
        """The `axis` runs from the last tick before the period to the first after it."""
        self.period, self.estimated = period, False
        stretches: list[tuple[datetime, float]] = []
        for tick, after in zip(axis, [*axis[1:], None], strict=True) if axis else ():
            if not tick.known:
                continue
            folded_until = tick.time + timedelta(seconds=tick.span)
            if inside := Period(tick.time, folded_until).within(period).seconds:
                stretches.append((tick.time, inside * tick.covered / tick.span))
                self.estimated = True
            if after and after.known:  # As in the ledger, the time before a failure is not vouched for.
                stretches.append((folded_until, Period(folded_until, after.time).within(period).seconds))
        self._starts = [start for start, _ in stretches]
        self._before = [0, *accumulate(seconds for _, seconds in stretches)]
        self.covered = self._before[-1]

    def sums(self, steps: Sequence[Step]) -> Values:
        sums: Values = {}
        for step, until in zip(steps, [*(each.time for each in steps[1:]), self.period.end], strict=True):
            folded_until = min(step.time + timedelta(seconds=step.span), until)
            for values, start, end in ((step.mean, step.time, folded_until), (step.values, folded_until, until)):
                if values and (seconds := self._until(end) - self._until(start)):
                    sums = accrued(sums, values, seconds)
        return sums

    def _until(self, time: datetime) -> float:
        return self._before[bisect_left(self._starts, time)]
