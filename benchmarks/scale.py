"""Every command at ten times the size: python benchmarks/scale.py [ATTEMPTS]. A million needs 14 GB of disk."""

import sys
from pathlib import Path
from statistics import mean

from corpus import write_table
from measure import RECEIPTS, Usage, report, run, workspace

SMALL_ROUNDS_EACH_SIDE = 3


def commands(folder: Path, count: int) -> dict[str, list[object]]:
    """In an order in which each finds its inputs."""
    folder.mkdir()
    table, receipt, rescored = write_table(folder / "t.jsonl", count), folder / "run.receipt", folder / "re.receipt"
    run(RECEIPTS, "import", table, "--model", "second", "-o", rival := folder / "rival.receipt")
    return {
        "import": ["import", table, "--model", "first", "-o", receipt],
        "verify": ["verify", receipt],
        "show --item": ["show", receipt, "--item", f"q{count // 2}"],
        "rescore": ["rescore", receipt, "--judge", "number", "--label", "again", "-o", rescored],
        "replay": ["replay", rescored],
        "diff": ["diff", receipt, rescored],
        "compare": ["compare", rescored, rival],
        "redact": ["redact", receipt, "-o", folder / "public.receipt"],
        "export": ["export", receipt, "-o", folder / "attempts.jsonl"],
    }


def timed(words: list[object]) -> Usage:
    if "-o" in words:
        Path(str(words[-1])).unlink(missing_ok=True)
    return run(RECEIPTS, *words)


def main(count: int) -> None:
    with workspace() as folder:
        small, large = commands(folder / "small", count // 10), commands(folder / "large", count)
        for name in large:
            # A long run takes in the machine's busy moments, so it is set against the mean of short ones around it.
            before = [timed(small[name]) for _ in range(SMALL_ROUNDS_EACH_SIDE)]
            whole = timed(large[name])
            after = [timed(small[name]) for _ in range(SMALL_ROUNDS_EACH_SIDE)]
            tenth = Usage(*map(mean, zip(*before, *after, strict=True)))
            print(f"{name} of {count // 10:,}: {tenth}\n{name} of {count:,}: {whole}")
            report("  wall time / that of a tenth", whole.wall / tenth.wall, at_most=12)
            report("  CPU time / that of a tenth", whole.cpu / tenth.cpu, at_most=12)
            report("  MiB, largest process", whole.mib, at_most=256 if name == "verify" else 512)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
