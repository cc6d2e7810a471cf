"""What the two harnesses share: the seating, the prompt, the reading of a move, and the log."""

import json
import re
from collections.abc import Callable

from dice_engine import DICE_EACH, FACES, Bid, Game, Move

from evalreceipts.replay import CallFailed, Context

RULES = f"""You are playing Liar's Dice. You and your rival each have {DICE_EACH} hidden dice, and no face is wild. \
A bid [Q, F] claims that at least Q of all the dice show the face F. It must have a greater Q than the last bid, or \
the same Q and a greater F. Instead you may call the last bid: you win if it is false, and lose if it is true. \
Reply with only "BID Q F" or "CALL"."""


def play(context: Context, tallied: Callable[[Game], list[int]]) -> dict[str, str]:
    """`tallied` gives the dice that the prompt counts by face, for whoever is to move."""
    game = Game.deal(int(context.item.input))
    seats = ("player", "rival") if context.repeat == 1 else ("rival", "player")
    context.note("deal", dict(zip(seats, game.hands, strict=True)))
    while game.winner is None:
        seat, dice = seats[game.turn], tallied(game)
        view = {"your_dice": game.hands[game.turn], "tally": {f: dice.count(f) for f in FACES}, "bids": game.bids}
        move = _ask(context, seat, json.dumps(view))
        if move is None or move not in game.legal_moves():
            context.fallback("the least raise, or else a call", f"the {seat} gave no legal move")
            move = game.legal_moves()[0]
        context.note("move", {"seat": seat, "bid": list(move) if isinstance(move, Bid) else None})
        game.make(move)
    context.note("winner", seats[game.winner])
    return {"winner": seats[game.winner]}


def _ask(context: Context, seat: str, view: str) -> Move | None:
    try:
        text = context.ask([{"role": "system", "content": RULES}, {"role": "user", "content": view}], seat=seat).text
    except CallFailed:
        return None
    found = re.fullmatch(r"\W*(?:CALL|BID\W+(\d\d?)\W+(\d))\W*", text, re.IGNORECASE)
    if found is None:
        return None
    return Bid(int(found[1]), int(found[2])) if found[1] else "call"
