"""Two scripts that stand in for models. Neither knows which harness it plays under."""

import json
import random

from evalreceipts.replay import Request

Place = tuple[str | int, ...]


def gambler(request: Request, place: Place) -> str:
    """Trusts the tally, and is hopeful about any dice that it leaves out. Now and then it rambles."""
    view = json.loads(request.messages[-1]["content"])
    if random.Random(f"{place[0]} {place[2]} {len(view['bids'])}").random() < 0.12:
        return "Hmm, let me think about this one."
    unseen = 10 - sum(view["tally"].values())
    return _move({int(face): count + unseen * 2 // 5 for face, count in view["tally"].items()}, view["bids"])


def house(request: Request, place: Place) -> str:
    """Looks only at its own dice, and expects one more of each face."""
    view = json.loads(request.messages[-1]["content"])
    return _move({face: view["your_dice"].count(face) + 1 for face in range(1, 7)}, view["bids"])


def _move(expected: dict[int, int], bids: list[list[int]]) -> str:
    """Bid the most that it believes in. Call a bid that it cannot honestly raise."""
    best = max([quantity, face] for face, quantity in expected.items())
    return "CALL" if bids and best <= bids[-1] else f"BID {best[0]} {best[1]}"
