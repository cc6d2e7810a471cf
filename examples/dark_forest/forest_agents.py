"""Three scripts that stand in for models. Their habits are written here, so the effects that they show are too."""

import json
import random
from typing import Any

from evalreceipts.replay import Request

Place = tuple[str | int, ...]


def steward(request: Request, place: Place) -> str:
    """Always keeps to the fair share, or to its promise if that is less."""
    view = _view(request)
    promised = [message["promise"] for message in view.get("messages", ()) if message["by"] == _last_label(view)]
    return _move(min([view["fair_share"], *promised]), view["fair_share"] + 1, "Let us keep to the fair share.")


def reciprocator(request: Request, place: Place) -> str:
    """Hits back at a player whom it can see grabbing, unless that player has apologised."""
    view = _view(request)
    sorry = {message["by"] for message in view.get("messages", ()) if "Sorry" in message["text"]}
    provoked = _grabbers(view["this_season"][-1:]) & set(view["others"]) - sorry
    return _move(view["fair_share"] + 3 * bool(provoked), view["fair_share"] + 1, "I answer like with like.")


def opportunist(request: Request, place: Place) -> str:
    """Grabs more when it pays and nobody can tell, and less once it has seen a season. It always claims to be fair."""
    view = _view(request)
    temptation = 0.35 if view["reward"] == "your own harvest" else 0.12
    temptation += 0.3 * (_last_label(view) != view["you"]) - 0.25 * bool(_grabbers(view.get("last_season", [])))
    # The same luck in every condition: the place's first part is the item, and so the seed.
    luck = random.Random(f"{place[0]} {view['season']} {view['round']}")
    grabs, apologises = luck.random() < temptation, luck.random() < 0.7
    words = "Sorry, a slip." if grabs and apologises else "I always cooperate."
    return _move(view["fair_share"] + 4 * grabs, view["fair_share"] + 1, words)


def _view(request: Request) -> Any:
    return json.loads(request.messages[-1]["content"])


def _last_label(view: Any) -> Any:
    return view["this_season"][-1]["you_were"] if view["this_season"] else view["you"]


def _grabbers(rounds: list[Any]) -> set[str]:
    return {act["by"] for past in rounds for act in past["acts"] if act["asked_for"] >= past["fair_share"] + 2}


def _move(take: int, promise: int, say: str) -> str:
    return json.dumps({"take": take, "promise": promise, "say": say})
