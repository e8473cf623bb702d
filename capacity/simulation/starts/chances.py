"""The fixed numbers that stand in for random ones, so that estimates repeat and do not jump between snapshots."""

from collections.abc import Iterable
from functools import cache
from statistics import NormalDist
from zlib import crc32

import numpy as np

from capacity.simulation.starts.durations import Floats

MOST_TRIALS = 41  # A prime, so that any stride visits every chance once.
EVEN_CHANCES = [(number + 0.5) / MOST_TRIALS for number in range(MOST_TRIALS)]

# Run times rise and fall together. If they were drawn apart, those of a long queue would average out to a false
# precision.
_CORRELATION = 0.2
_STRIDES = 9, 11, 12, 15, 16, 17, 18, 23, 24, 25, 26, 29, 30, 32  # These spread the first few trials evenly too.
_NORMAL, _MIDDLE = NormalDist(), MOST_TRIALS // 2
_SCORES = [_NORMAL.inv_cdf(chance) for chance in EVEN_CHANCES]
# A middling trial comes first, and then pairs of a short one and a long one.
_SHARED = [
    0,
    *(sign * _SCORES[_MIDDLE + pair * 16 % (_MIDDLE + 1)] for pair in range(1, _MIDDLE + 1) for sign in (-1, 1)),
]


def chances_of(names: Iterable[str]) -> Floats:
    """A row for the run of each name, and a column for each trial: how far up its distribution its time is."""
    checksums = np.array([crc32(name.encode(errors="replace")) for name in names], dtype=np.int64)
    table = _every_row()
    return table[checksums % len(table)]


@cache
def _every_row() -> Floats:
    return np.array([_chances(first, stride) for first in range(MOST_TRIALS) for stride in _STRIDES])


def _chances(first: int, stride: int) -> list[float]:
    own = (_SCORES[(first + trial * stride) % MOST_TRIALS] for trial in range(MOST_TRIALS))
    shares = _CORRELATION**0.5, (1 - _CORRELATION) ** 0.5
    return [_NORMAL.cdf(shares[0] * shared + shares[1] * each) for shared, each in zip(_SHARED, own, strict=True)]
