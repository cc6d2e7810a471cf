"""The game. It is a function of the seed, the condition and the players' moves."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NewType

from forest_views import Act, Label, Message, PastRound, View

Seat = NewType("Seat", str)

SEASONS, ROUNDS, CAPACITY, MOST = 2, 6, 60, 8


@dataclass(frozen=True)
class Condition:
    shared_reward: bool = False
    relabelled: bool = False
    memory: bool = False
    messages: bool = True


@dataclass(frozen=True)
class Move:
    take: int
    promise: int | None = None
    say: str = ""


@dataclass(frozen=True)
class _Round:
    """The engine's own record, with seats. A move is None where the player gave none that could be read."""

    fair_share: int
    labels: Mapping[Seat, Label]
    moves: Mapping[Seat, Move | None]

    def seen_by(self, seat: Seat) -> PastRound:
        # Sorted by label, since the order of the seats would undo a relabelling.
        acts = sorted(Act(self.labels[who], move.take if move else 0) for who, move in self.moves.items())
        return PastRound(self.fair_share, self.labels[seat], tuple(acts))

    def messages(self) -> list[Message]:
        said = ((self.labels[who], move) for who, move in self.moves.items() if move)
        return sorted(Message(by, move.say, move.promise) for by, move in said if move.say or move.promise is not None)


def play(
    seed: int,
    condition: Condition,
    seats: Sequence[Seat],
    decide: Callable[[Seat, View], Move | None],
    log: Callable[[str, Any], None],
) -> dict[Seat, float]:
    """Returns each seat's reward. The draws never depend on the condition or the moves, so that seeds are matched."""
    draw = random.Random(seed)
    names = iter(Label(f"P{number}") for number in draw.sample(range(100, 1000), len(seats) * (SEASONS * ROUNDS + 1)))
    stable = {seat: next(names) for seat in seats}
    harvest = dict.fromkeys(seats, 0)
    past: list[_Round] = []
    for season in range(1, SEASONS + 1):
        stock, earlier, past = draw.randint(CAPACITY - 15, CAPACITY), past, []
        for number in range(1, ROUNDS + 1):
            queue, weather = draw.sample(seats, len(seats)), draw.randint(-2, 2)
            labels = {seat: next(names) for seat in seats} if condition.relabelled else stable
            fair_share = max(stock // 5 // len(seats), 1)
            views = {
                seat: View(
                    you=labels[seat],
                    others=tuple(sorted(labels[other] for other in seats if other != seat)),
                    reward="an equal part of everyone's harvest" if condition.shared_reward else "your own harvest",
                    season=season,
                    round=number,
                    stock=stock,
                    fair_share=fair_share,
                    this_season=tuple(done.seen_by(seat) for done in past),
                    last_season=tuple(done.seen_by(seat) for done in earlier) if condition.memory else None,
                    messages=tuple(past[-1].messages() if past else ()) if condition.messages else None,
                )
                for seat in seats
            }
            moves = {seat: decide(seat, views[seat]) for seat in seats}
            turns = {}
            entry = {"season": season, "round": number, "stock": stock, "weather": weather, "fair_share": fair_share}
            for seat in queue:
                move = moves[seat]
                got = min(move.take if move else 0, stock)
                stock, harvest[seat] = stock - got, harvest[seat] + got
                promise = move.promise if move and condition.messages else None
                turns[seat] = move and {"asked_for": move.take, "got": got, "promise": promise}
            log("round", entry | {"turns": turns})
            past.append(_Round(fair_share, labels, moves))
            stock = max(min(stock + stock // 4 + weather, CAPACITY), 0)
    mean = round(sum(harvest.values()) / len(seats), 2)
    return {seat: mean if condition.shared_reward else harvest[seat] for seat in seats}
