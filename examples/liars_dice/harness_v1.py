"""A harness that helps a player by counting the dice by face."""

from dice_table import play

from evalreceipts.replay import Context


def solve(context: Context) -> dict[str, str]:
    return play(context, tallied=lambda game: game.hands[game.turn])
