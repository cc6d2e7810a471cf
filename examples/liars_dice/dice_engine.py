"""One hand of Liar's Dice for two, with no wild faces. It is a function of the seed and the moves."""

import random
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

DICE_EACH = 5
FACES = range(1, 7)


class Bid(NamedTuple):
    """A claim that at least `quantity` of all the dice show `face`. A bid must be greater than the last, as a pair."""

    quantity: int
    face: int


Move = Bid | Literal["call"]


@dataclass
class Game:
    """Position 0 opens. The dice belong to the positions, so swapping the seats swaps the luck."""

    hands: tuple[list[int], list[int]]
    bids: list[Bid] = field(default_factory=list)
    winner: int | None = None

    @classmethod
    def deal(cls, seed: int) -> "Game":
        draw = random.Random(seed)
        return cls((sorted(draw.choices(FACES, k=DICE_EACH)), sorted(draw.choices(FACES, k=DICE_EACH))))

    @property
    def turn(self) -> int:
        return len(self.bids) % 2

    def legal_moves(self) -> list[Move]:
        """The least raise comes first."""
        bids = [Bid(quantity, face) for quantity in range(1, 2 * DICE_EACH + 1) for face in FACES]
        return [*(bid for bid in bids if bid > self.bids[-1]), "call"] if self.bids else [*bids]

    def make(self, move: Move) -> None:
        if self.winner is not None or move not in self.legal_moves():
            raise ValueError(f"{move} is not a legal move")
        if isinstance(move, Bid):
            self.bids.append(move)
        else:
            quantity, face = self.bids[-1]
            holds = sum(hand.count(face) for hand in self.hands) >= quantity
            self.winner = 1 - self.turn if holds else self.turn
