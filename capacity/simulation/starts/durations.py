"""How much longer something will last, by how long similar things did. What has not ended yet counts too."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from capacity.cluster.tables import Column, Numbers

K = TypeVar("K")
Floats = NDArray[np.float64]

_BEYOND = (1.15, 1.6, 2.7, 8)  # Quartiles' middles, if what has outlasted all others is as likely as not to double.
_NEGLIGIBLE = 0.02  # Once less weight is left, no further examples are read.


class Durations:
    """A Kaplan-Meier estimate of their distribution.

    One that began before the record did is known only because it lasted. It counts from the length in `entered` on.
    """

    def __init__(self, lengths: Floats, has_ended: NDArray[np.bool_], entered: Floats | None = None) -> None:
        order = np.lexsort((~has_ended, lengths))
        lengths, has_ended = lengths[order], has_ended[order]
        at_risk = np.arange(len(lengths), 0, -1, dtype=np.float64)
        if entered is not None:  # The half leaves some share for those that enter later.
            later = len(entered) - np.searchsorted(np.sort(entered), lengths, side="right")
            at_risk -= np.maximum(later - 0.5, 0)
        surviving = np.cumprod(1 - has_ended / at_risk)
        self.seen, self.values = lengths, lengths[has_ended]
        self.below = (1 - surviving[has_ended]).astype(np.float64)  # For each value, the share that is no longer.
        if len(lengths) and (rest := float(surviving[-1])):
            self.values = np.append(self.values, [lengths[-1] * factor for factor in _BEYOND])
            shares = [1 - rest * left / len(_BEYOND) for left in reversed(range(len(_BEYOND)))]
            self.below = np.append(self.below, shares)


class _SortedLists:
    """Searched all at once. Complex numbers sort by their real part first, which here is the number of the list."""

    def __init__(self, lists: Sequence[Floats]) -> None:
        sizes = np.array([len(each) for each in lists])
        self.values: Floats = np.concatenate(lists)
        self.starts, self.ends = sizes.cumsum() - sizes, sizes.cumsum()
        self._keys = np.arange(len(lists)).repeat(sizes) + 1j * self.values

    def first_from(self, lists: Numbers, values: Floats) -> Numbers:
        return self._keys.searchsorted(lists + 1j * values)

    def first_above(self, lists: Numbers, values: Floats) -> Numbers:
        return self._keys.searchsorted(lists + 1j * values, side="right")


class _Distributions:
    """Several `Durations`. Each value that is asked about comes with the number of its own."""

    def __init__(self, groups: Sequence[Durations]) -> None:
        self._seen = _SortedLists([each.seen for each in groups])
        self._values = _SortedLists([each.values for each in groups])
        self._below = _SortedLists([each.below for each in groups])

    def longer_than(self, groups: Numbers, lengths: Floats) -> Numbers:
        return self._seen.ends[groups] - self._seen.first_above(groups, lengths)

    def share_up_to(self, groups: Numbers, lengths: Floats) -> Floats:
        above = self._values.first_above(groups, lengths)
        return np.where(above > self._values.starts[groups], self._below.values[above - 1], 0)

    def quantile(self, groups: Numbers, shares: Floats) -> Floats:
        places: Numbers = np.minimum(self._below.first_from(groups, shares), self._below.ends[groups] - 1)
        return self._values.values[places]


class _Component(NamedTuple):
    """One group of examples for each of some `rows`."""

    distributions: _Distributions
    rows: Numbers
    groups: Numbers
    weights: Floats
    passed: Floats  # The share of the group that ended sooner.


class Remaining:
    """What is left of things of some `kinds` that have lasted `elapsed`, with a row for each.

    Each group of a kind's `examples` is less similar than the last, and one of `trusted_at` examples weighs as much as
    all that is less similar. What they leave open goes by the `limits`. Where that is infinite it is unknown, unless
    things of the kind are known to `end`.
    """

    def __init__(
        self,
        kinds: Column[K],
        examples: Callable[[K], Iterator[Durations]],
        elapsed: Floats,
        limits: Floats,
        *,
        ends: NDArray[np.bool_],
        trusted_at: float = 2,
    ) -> None:
        self._elapsed, self._most, self._ends = elapsed, np.maximum(limits - elapsed, 0), ends
        self._open, self._components = np.ones(len(elapsed)), list[_Component]()
        rows, unread = np.arange(len(elapsed)), [*map(examples, kinds.values)]
        while True:
            distinct, numbers = dict[Durations, int](), np.full(len(unread), -1)
            for kind in np.flatnonzero(np.bincount(kinds.codes[rows])).tolist():
                if durations := next(unread[kind], None):
                    numbers[kind] = distinct.setdefault(durations, len(distinct))
            if not distinct:
                break
            rows = rows[numbers[kinds.codes[rows]] >= 0]
            self._weigh(_Distributions([*distinct]), rows, numbers[kinds.codes[rows]], trusted_at)
            rows = rows[self._open[rows] >= _NEGLIGIBLE]

    def _weigh(self, distributions: _Distributions, rows: Numbers, groups: Numbers, trusted_at: float) -> None:
        counts = distributions.longer_than(groups, self._elapsed[rows])
        rows, groups, counts = (each[counts > 0] for each in (rows, groups, counts))
        weights = self._open[rows] * counts / (counts + trusted_at)
        passed = distributions.share_up_to(groups, self._elapsed[rows])
        self._components.append(_Component(distributions, rows, groups, weights, passed))
        self._open[rows] -= weights

    def draw(self, chances: Floats) -> Floats:
        """One for each of a row's chances. Chances that are spread evenly between 0 and 1 give its distribution."""
        chances, drawn = chances.copy(), np.zeros(chances.shape)
        for distributions, rows, groups, weights, passed in self._components:
            own = chances[rows]
            at, columns = np.nonzero((own >= 0) & (own < weights[:, None]))
            shares = passed[at] + (1 - passed[at]) * own[at, columns] / weights[at]
            drawn[rows[at], columns] = distributions.quantile(groups[at], shares)
            chances[rows] = own - weights[:, None]  # Below 0 once it has been used.
        left: Floats = np.minimum(np.maximum(drawn - self._elapsed[:, None], 0), self._most[:, None])
        rows, columns = np.nonzero(chances >= 0)
        left[rows, columns] = self._without_examples(rows, np.minimum(chances[rows, columns] / self._open[rows], 0.99))
        return left

    def _without_examples(self, rows: Numbers, chances: Floats) -> Floats:
        left = np.where(self._ends[rows], np.maximum(self._elapsed[rows], 60) * chances / (1 - chances), math.inf)
        is_limited = np.isfinite(most := self._most[rows])  # Most likely it runs to its limit.
        left[is_limited] = most[is_limited] * np.minimum(chances[is_limited] * 3, 1)
        return left
