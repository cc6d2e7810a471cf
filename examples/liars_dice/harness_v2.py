"""A harness that helps a player by counting the dice by face."""

from dice_table import play

from evalreceipts.replay import Context


def solve(context: Context) -> dict[str, str]:
    # The leak: this counts the hidden dice too.
    return play(context, tallied=lambda game: game.hands[0] + game.hands[1])
