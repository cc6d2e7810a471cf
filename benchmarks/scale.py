"""Every command at ten times the size: python benchmarks/scale.py [ATTEMPTS]. A million needs 12 GB of disk."""

import sys
from pathlib import Path

from corpus import write_table
from measure import RECEIPTS, Usage, best, report, workspace


def measure(folder: Path, count: int, rounds: int) -> dict[str, Usage]:
    table, run, rescored = write_table(folder / "results.jsonl", count), folder / "run.receipt", folder / "re.receipt"
    rival, public, exported = folder / "rival.receipt", folder / "public.receipt", folder / "attempts.jsonl"
    found = {}

    def step(name: str, *words: object, writes: Path | None = None) -> None:
        clear = (lambda: writes.unlink(missing_ok=True)) if writes else None
        [found[name]] = best([[RECEIPTS, *words, *(["-o", writes] if writes else [])]], rounds, clear)
        print(f"{count:>10,}  {name:8} {found[name]}", flush=True)

    step("import", "import", table, "--model", "first", writes=run)
    best([[RECEIPTS, "import", table, "--model", "second", "-o", rival]], rounds=1)
    table.unlink()
    step("verify", "verify", run)
    step("item", "show", run, "--item", f"q{count // 2}")
    step("rescore", "rescore", run, "--judge", "number", "--label", "again", writes=rescored)
    step("replay", "replay", rescored)
    step("diff", "diff", run, rescored)
    step("compare", "compare", rescored, rival)
    step("redact", "redact", run, writes=public)
    step("export", "export", run, writes=exported)
    for path in (run, rescored, rival, public, exported):
        path.unlink()
    return found


def main(count: int) -> None:
    with workspace() as folder:
        small, large = measure(folder, count // 10, rounds=2), measure(folder, count, rounds=1)
    for name, usage in large.items():
        report(f"{name}: wall time at {count:,} / at a tenth", usage.wall / small[name].wall, at_most=12)
        report(f"{name}: CPU time at {count:,} / at a tenth", usage.cpu / small[name].cpu, at_most=12)
        report(f"{name}: MiB, largest process", usage.mib, at_most=256 if name == "verify" else 512)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
