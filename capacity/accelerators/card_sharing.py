"""Which of a node's shared cards a pod can get, as HAMi's and Volcano's schedulers choose them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from capacity.cluster.pods import CardSelector, Pod
from capacity.cluster.shared_cards import CardRequest, CardShare, RegisteredCard, shares_of

Left = dict[RegisteredCard, CardShare]


def left_on(cards: Sequence[RegisteredCard], pods: Iterable[Pod]) -> Left | None:
    """What the pods leave of each card; None if one of them does not say what it holds."""
    left = {card: CardShare(card.count, card.devmem, card.devcore) for card in cards}
    for pod in pods:
        if (shares := shares_of(pod)) is None:
            return None
        for card in cards if shares else ():
            if held := shares.get(card.id):
                left[card] = _less(left[card], held)
    return left


def selected(selector: CardSelector, models: Mapping[RegisteredCard, str]) -> list[RegisteredCard]:
    """Types match by any part of the name, so `A10` allows an A100 too."""

    def is_any(card: RegisteredCard, types: Iterable[str]) -> bool:
        return any(each.upper() in card.type.upper() for each in types)

    return [
        card
        for card, model in models.items()
        if (not selector.types or is_any(card, selector.types))
        and not is_any(card, selector.not_types)
        and (not selector.ids or card.id in selector.ids)
        and card.id not in selector.not_ids
        and (not selector.modes or card.mode in selector.modes)
        and (not selector.models or model in selector.models)
    ]


def take(
    left: Left, among: Sequence[RegisteredCard], requests: Iterable[CardRequest], selector: CardSelector
) -> Left | None:
    """What is left once each container has its share of enough different cards; None if one cannot get it."""
    left = dict(left)
    for request in requests:
        groups = defaultdict(list)
        for card in sorted(among, key=lambda card: left[card].memory):
            if fits(card, left[card], request.share_of(card.devmem), selector):
                groups[card.numa if selector.same_numa else 0].append(card)
        if not (fitting := next((each for each in groups.values() if len(each) >= request.cards), None)):
            return None
        for card in fitting[: request.cards]:
            left[card] = _less(left[card], request.share_of(card.devmem))
    return left


def usable_slots(cards: Sequence[RegisteredCard], pods: Iterable[Pod]) -> int | None:
    """The free slots on open cards with memory and cores left; None if that is not known."""
    if (left := left_on(cards, pods)) is None:
        return None
    return sum(share.slots for card, share in left.items() if is_open(card) and _has_room(card, share))


def is_open(card: RegisteredCard) -> bool:
    return card.health and not card.cordoned


def fits(card: RegisteredCard, left: CardShare, wanted: CardShare, selector: CardSelector) -> bool:
    """All of a card's cores mean the card to itself, unless HAMi scales them up. The numbers may be arrays."""
    may_share = (not selector.idle_only) & ((wanted.cores < 100) | (card.devcore > 100))
    has_cores = (left.cores >= wanted.cores) | (card.devcore == 0)
    return _has_room(card, left) & (left.memory >= wanted.memory) & has_cores & (may_share | (left.slots == card.count))


def _has_room(card: RegisteredCard, left: CardShare) -> bool:
    return (left.slots > 0) & (left.memory > 0) & ((left.cores > 0) | (card.devcore == 0))


def _less(left: CardShare, taken: CardShare) -> CardShare:
    return CardShare(left.slots - taken.slots, left.memory - taken.memory, left.cores - taken.cores)
