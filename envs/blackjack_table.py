"""The rules of Blackjack-v1 as a table, which gives the exact value of any policy."""

import functools
import itertools
from collections import defaultdict

from rlsandbox.envs import FiniteMDP, Outcome

CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
STATES = list(itertools.product(range(32), range(11), range(2)))
"""The player's sum, the dealer's card and whether an ace counts as 11, in the order of a tabular agent's rows."""
ROWS = {state: row for row, state in enumerate(STATES)}
NATURAL = len(STATES)
"""The first of 11 more states, one for each card of the dealer's. The env shows them as 21 with an ace."""


def with_card(total: int, has_ace: int, card: int) -> tuple[int, int]:
    low = total - 10 * has_ace + card
    return (low + 10, 1) if (has_ace or card == 1) and low <= 11 else (low, 0)


@functools.cache
def dealers_ends(total: int, has_ace: int) -> dict[int, float]:
    """The chance of each final sum, with 0 for a bust."""
    if total >= 17:
        return {total if total <= 21 else 0: 1.0}
    ends: dict[int, float] = defaultdict(float)
    for card, chance in CARDS.items():
        for end, then in dealers_ends(*with_card(total, has_ace, card)).items():
            ends[end] += chance * then
    return ends


def stick_and_hit(total: int, dealer: int, has_ace: int) -> list[list[Outcome]]:
    ends = dealers_ends(*with_card(0, 0, dealer)) if dealer else {0: 1.0}
    hands = [(chance, *with_card(total, has_ace and total > 10, card)) for card, chance in CARDS.items()]
    return [
        [Outcome(chance, 0, (total > end) - (total < end), terminated=True) for end, chance in ends.items()],
        [Outcome(p, ROWS[new, dealer, ace]) if new <= 21 else Outcome(p, 0, -1, True) for p, new, ace in hands],
    ]


class BlackjackTable(FiniteMDP):
    def __init__(self) -> None:
        transitions = [stick_and_hit(*state) for state in STATES]
        for dealer in range(11):  # to stick wins, unless the dealer has a natural too
            wins = 1 - {1: CARDS[10], 10: CARDS[1]}.get(dealer, 0)
            transitions.append([[Outcome(1.0, 0, wins, terminated=True)], stick_and_hit(21, dealer, 1)[1]])
        start = [0.0] * len(transitions)
        for first, second, dealer in itertools.product(CARDS, repeat=3):
            total, has_ace = with_card(*with_card(0, 0, first), second)
            row = NATURAL + dealer if total == 21 else ROWS[total, dealer, has_ace]
            start[row] += CARDS[first] * CARDS[second] * CARDS[dealer]
        super().__init__(transitions, start)
