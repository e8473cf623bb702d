"""Two opinions on a wait, the simulation's and that of past waits, and how they are weighed into one range.

Waits are compared as logarithms, since to be off by an hour matters in a wait of ten minutes and not in one of a week.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from capacity.simulation.starts.chances import EVEN_CHANCES
from capacity.simulation.starts.durations import Floats
from capacity.simulation.starts.history import HistoryAsOf
from capacity.simulation.starts.trials import WaitingJob

SLACK = 300  # Seconds that are added to every wait, so that seconds do not count.

_SHARES = 0.1, 0.5, 0.9
_LEAST_REACH, _OPEN_REACH = 0.1, 2.0  # To either side; and upwards, where some trials gave no start.
_STRETCH, _STRETCHED_REACH, _WIDENED_REACH = 4, 1.4, 1.9
_NEVER = 1e12


class WaitRanges(NamedTuple):
    """A row for each waiter, with the low end, the middle and the high end. NaN is no opinion."""

    simulated: Floats
    waited: Floats

    def weights(self, simulation_weight: float) -> Floats:
        """The simulation's, for each waiter. An only opinion has all the weight."""
        return np.where(np.isnan(self.simulated[:, 1]), 0, np.where(np.isnan(self.waited[:, 1]), 1, simulation_weight))

    def weighed(self, simulation_weight: float, widening: float = 1) -> Floats:
        simulated = np.where(np.isnan(self.simulated), self.waited, self.simulated)
        waited = np.where(np.isnan(self.waited), simulated, self.waited)
        low, middle, high = (simulation_weight * simulated + (1 - simulation_weight) * waited).T
        below, above = _widened(middle - low, widening), _widened(high - middle, widening)
        return np.stack([np.maximum(middle - below, np.log(SLACK)), middle, middle + above], axis=1)


def _widened(reach: Floats, widening: float) -> Floats:
    """A side that is narrow, but not certain, is most often wrong. So it is stretched, and a wide one is not."""
    stretched = np.minimum(_STRETCH * reach + math.log(widening), _STRETCHED_REACH)
    moved = np.minimum(reach + math.log(widening), np.maximum(reach, _WIDENED_REACH))
    return np.maximum(np.maximum(moved, stretched), _LEAST_REACH)


def to_scale(seconds: Floats) -> Floats:
    return np.log(seconds + SLACK)


def from_scale(values: Floats) -> Floats:
    seconds: Floats = np.maximum(np.exp(values) - SLACK, 0)
    return seconds


def opinions_on(
    waiters: Sequence[WaitingJob], waits: Floats, is_held_up: Sequence[bool], known: HistoryAsOf
) -> WaitRanges:
    """`waits` has each one's trials. Work that `is_held_up` is known not to fit now."""
    simulated = to_scale(np.quantile(np.minimum(waits, _NEVER), _SHARES, axis=1, method="inverted_cdf").T)
    is_never = simulated >= np.log(_NEVER)
    simulated[:, 2] = np.where(is_never[:, 2], simulated[:, 1] + _OPEN_REACH, simulated[:, 2])
    waited = by_past_waits(waiters, known)
    # If it could start now and yet it waits, it waits for something that the simulation does not know.
    is_overdue = np.array([known.time - each.submitted > SLACK for each in waiters]) & ~np.isnan(waited[:, 1])
    simulated[(waits == 0).all(axis=1) & (is_overdue | np.array(is_held_up))] = np.nan
    # Past waits promise nothing to work that waits for what has no end in sight.
    simulated[is_never[:, 1]] = waited[is_never[:, 1]] = np.nan
    return WaitRanges(simulated, waited)


def by_past_waits(waiters: Sequence[WaitingJob], known: HistoryAsOf) -> Floats:
    told = [at for at, each in enumerate(waiters) if known.has_waits_like(each.traits)]
    waited = np.array([known.time - waiters[at].submitted for at in told])
    draws = known.wait_left([waiters[at].traits for at in told], waited).draw(np.tile(EVEN_CHANCES, (len(told), 1)))
    ranges = np.full((len(waiters), len(_SHARES)), np.nan)
    ranges[told] = to_scale(np.sort(draws)[:, [int(share * len(EVEN_CHANCES)) for share in _SHARES]])
    return ranges
