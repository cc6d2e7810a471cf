"""Commit to a set, publish a result on it, then reveal and audit it: python seal_final_set.py FOLDER"""

import sys
from pathlib import Path

from evalreceipts.receipts import SigningKey
from evalreceipts.replay import Task, run
from evalreceipts.sealing import audit, commit, open_sealed_set, reveal
from evalreceipts.verify import Trust, open_receipt

ITEMS = [
    {"id": "fr", "input": "What is the capital of France?", "target": "Paris"},
    {"id": "it", "input": "What is the capital of Italy?", "target": "Rome"},
]


def main(folder: Path) -> int:
    commitment, vault = folder / "set.receipt", folder / "set.vault"
    # The key that signs is also the one that opens the vault, so keep it.
    key = SigningKey.generate()
    key.save(folder / "key")
    trust = Trust.of(key.public)

    # Publish the commitment before anything is run. The vault stays with you.
    commit(ITEMS, commitment, vault, procedure="Two questions, written for this example", key=key)

    # The public copy has scores and no text, so it can be published while the set is secret.
    sealed_set = open_sealed_set(open_receipt(commitment, trust), vault, key=key)
    task = Task(name="capitals", judges=["includes"], repeats=1)
    public, private = run(task, "fixture/say:Paris", folder / "run.receipt", sealed_set=sealed_set, key=key).paths
    print(f"Publish {public} now, and {private} after the reveal.")

    # From the reveal on, anyone can audit. It needs no vault.
    reveal(sealed_set, folder / "reveal.receipt", key=key)
    found = audit(commitment, [folder / "reveal.receipt", private], trust)
    print(f"{found.revealed} of {found.total} items are revealed.")
    for receipt in found.receipts:
        for check in receipt.checks:
            print(f"{check.status:12}{check.name:12}{check.detail}")
    return 1 if found.failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
