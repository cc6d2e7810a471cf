"""Seeded attempts of about 4 KB, in text that compresses as English does."""

import json
import random
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

_SENTENCES = 60_000


def _sentences(rng: random.Random) -> list[str]:
    """Words follow one another as they do in Python's own reference manual."""
    words = re.findall(r"[A-Za-z][A-Za-z'-]*[,;]?", " ".join(text for _, text in sorted(topics.items())))
    follows: dict[str, list[str]] = {}
    for word, following in zip(words, [*words[1:], words[0]], strict=True):
        follows.setdefault(word, []).append(following)

    def sentence() -> str:
        walk = accumulate(
            range(rng.randint(7, 22)), lambda word, _: rng.choice(follows[word]), initial=rng.choice(words)
        )
        return f"{' '.join(walk).capitalize()} {rng.randint(1, 9999)}."

    return [sentence() for _ in range(_SENTENCES)]


def attempts(count: int, seed: int = 1) -> Iterator[dict[str, Any]]:
    """Rows of a results table. The output's last number is the target where the score is 1."""
    rng = random.Random(seed)
    sentences = _sentences(rng)
    for number in range(count):
        target, right = rng.randint(1, 9999), rng.random() < 0.6
        yield {
            "id": f"q{number}",
            "input": " ".join(rng.choices(sentences, k=rng.randint(6, 16))),
            "target": str(target),
            "output": "\n".join(rng.choices(sentences, k=rng.randint(16, 46))) + f"\nAnswer: {target + (not right)}",
            "score": int(right),
        }


def write_table(path: Path, count: int, seed: int = 1) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in attempts(count, seed))
    return path
