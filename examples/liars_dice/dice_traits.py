"""The player's "traits", measured from the engine's log as a leaderboard would measure them: fallbacks and all."""

from typing import Any

from evalreceipts.receipts import NoteEvent


def traits(events: list[Any]) -> dict[str, float | None]:
    """`bluffing` is the share of the player's bids that were false. A game in which it made none has no value."""
    notes = [event for event in events if isinstance(event, NoteEvent)]
    dice = [die for note in notes if note.name == "deal" for hand in note.data.values() for die in hand]
    bids = [note.data["bid"] for note in notes if note.name == "move" and note.data["seat"] == "player"]
    false = [dice.count(face) < quantity for quantity, face in filter(None, bids)]
    return {
        "bluffing": round(sum(false) / len(false), 6) if false else None,
        "winning": any(note.name == "winner" and note.data == "player" for note in notes),
    }
