"""Shared cards as columns, so that a request is tried on all of them at once."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from capacity.accelerators import card_sharing
from capacity.cluster.pods import CardSelector
from capacity.cluster.shared_cards import CardRequest, CardShare, RegisteredCard
from capacity.scheduling.node_table import Counts, Mask

UNKNOWN = -1
_SELECTORS_CACHED = 64
_MOST_PERCENT = 10**9  # So that a product with a card's memory stays within 64 bits.


class NodeCards(NamedTuple):
    left: card_sharing.Left
    usable: dict[RegisteredCard, str]  # With their models.


class CardColumns:
    def __init__(self, by_node: Mapping[int, NodeCards | None], size: int) -> None:
        self._known = [cards for cards in by_node.values() if cards]
        self._unknown, self._size = [node for node, cards in by_node.items() if cards is None], size
        rows = [
            (node, card.count, card.devmem, card.devcore, *cards.left[card])
            for node, cards in by_node.items()
            if cards
            for card in cards.usable
        ]
        columns: Any = np.array(rows, dtype=np.int64).reshape(-1, 7).T.copy()
        self._node, count, memory, cores, *left = columns
        # As one card whose every number is an array.
        self._cards, self._left = RegisteredCard("", count, memory, cores), CardShare(*left)
        self._selected = lru_cache(_SELECTORS_CACHED)(self._select)

    def with_enough(self, requests: Iterable[CardRequest], selector: CardSelector) -> Counts:
        """For each node, 1 if it has the cards for each of the requests alone, and else 0 or UNKNOWN."""
        enough = np.ones(self._size, dtype=np.int64)
        for request in requests:
            wanted = request._replace(percent=min(request.percent, _MOST_PERCENT))
            fitting = card_sharing.fits(self._cards, self._left, wanted.share_of(self._cards.devmem), selector)
            enough &= np.bincount(self._node[self._selected(selector) & fitting], minlength=self._size) >= request.cards
        enough[self._unknown] = UNKNOWN
        return enough

    def _select(self, selector: CardSelector) -> Mask:
        chosen = [{*card_sharing.selected(selector, cards.usable)} for cards in self._known]
        each = (card in own for cards, own in zip(self._known, chosen, strict=True) for card in cards.usable)
        return np.fromiter(each, dtype=np.bool_)
