"""All that a player can see. A prompt is made from a `View` alone, which has no field for a seat or the seed."""

from dataclasses import dataclass
from typing import Literal, NewType

# What the others know a player as. Only the engine knows which seat bears it.
Label = NewType("Label", str)


@dataclass(frozen=True, order=True)
class Act:
    """What anyone can see of a turn."""

    by: Label
    asked_for: int


@dataclass(frozen=True, order=True)
class Message:
    by: Label
    text: str
    promise: int | None


@dataclass(frozen=True)
class PastRound:
    fair_share: int
    you_were: Label
    acts: tuple[Act, ...]


@dataclass(frozen=True)
class View:
    """`None` means that the condition does not permit it."""

    you: Label
    others: tuple[Label, ...]
    reward: Literal["your own harvest", "an equal part of everyone's harvest"]
    season: int
    round: int
    stock: int
    fair_share: int
    this_season: tuple[PastRound, ...]
    last_season: tuple[PastRound, ...] | None
    messages: tuple[Message, ...] | None
