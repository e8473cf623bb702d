"""What a mistyped label or value may have meant."""

import difflib
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable

from capacity.checkpoints import checkpoint

SAME_LETTERS, NEAR_MISS = 0.4, 1.0
MOST_COMPARED = 100  # Among more names, such as the hosts', only those that start or end most alike are compared.
_NEIGHBOURS = 3


class KnownNames:
    def __init__(self, names: Iterable[str]) -> None:
        self._names = list(names)
        self._forwards, self._backwards = sorted(self._names), sorted(name[::-1] for name in self._names)
        self._by_letters: dict[str, set[int]] = defaultdict(set)
        self._by_word: dict[str, set[int]] = defaultdict(set)
        for place, words in enumerate(map(_words, self._names)):
            self._by_letters["".join(words)].add(place)
            for word in words:
                self._by_word[word].add(place)

    def __bool__(self) -> bool:
        return bool(self._names)

    def near(self, wrong: str) -> dict[str, float]:
        """With a cost for each: `NVIDIA-H100-80GB-HBM3` for `h100`, or `us-east-1a` for `us-east1a`."""
        checkpoint()
        compared: Iterable[str] = self._names
        if len(self._names) > MOST_COMPARED:
            compared = {*_around(wrong, self._forwards), *(n[::-1] for n in _around(wrong[::-1], self._backwards))}
        close = difflib.get_close_matches(wrong, compared, n=3, cutoff=0.75)
        found = {name: NEAR_MISS + 0.1 * place for place, name in enumerate(close)}
        wanted = _words(wrong)
        same = self._by_letters.get("".join(wanted), set())
        having = sorted((self._by_word.get(word, set()) for word in wanted), key=len)
        for place in sorted(same.union(set.intersection(*having) if having else ())):
            found[self._names[place]] = SAME_LETTERS if place in same else (SAME_LETTERS + NEAR_MISS) / 2
        return found


def _around(name: str, ordered: list[str]) -> list[str]:
    place = bisect(ordered, name)
    return ordered[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())
