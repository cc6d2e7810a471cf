"""Judge stored outputs with a checker and a function of your own: python rescore_outputs.py RECEIPT KEY.pub OUT"""

import sys

from evalreceipts.receipts import scores
from evalreceipts.replay import rescore
from evalreceipts.verify import Trust, open_receipt


def only_digits(text: str) -> bool:
    return text.strip().isdecimal()


def main(path: str, publisher_key: str, output: str) -> None:
    receipt = open_receipt(path, Trust.from_files(publisher_key))
    if not receipt.trusted:
        sys.exit(f"{path} is intact, but the key in {publisher_key} did not sign it")

    done = rescore(receipt, ["number", only_digits], output, label="Judge the value and the form apart")
    manifest = done.written.manifest
    print(f"{manifest.task.name} ({manifest.provenance})")
    for score in scores(manifest):
        print(f"round {score.round}, {score.name}: {score.mean} over {score.scored} of {score.planned} attempts")
    for flips in done.flips:
        print(f"{flips.new}: {flips.up} up, {flips.down} down")


if __name__ == "__main__":
    main(*sys.argv[1:])
