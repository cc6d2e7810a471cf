"""Import, verify and start-up against their targets: python benchmarks/core.py [ATTEMPTS]"""

import sys

from corpus import write_table
from measure import RECEIPTS, best, floor, report, workspace

ONE_WORKER = "env", "RECEIPTS_WORKERS=1"


def main(count: int) -> None:
    with workspace() as folder:
        table, receipt = write_table(folder / "results.jsonl", count), folder / "run.receipt"
        command = [RECEIPTS, "import", table, "--model", "m", "-o", receipt]
        [imported] = best([command], between=lambda: receipt.unlink(missing_ok=True))
        verify = [RECEIPTS, "verify", receipt]
        least, verified, alone = best([floor(receipt), verify, [*ONE_WORKER, *verify]], rounds=7)
        click, helped = best([[sys.executable, "-c", "import click"], [RECEIPTS, "--help"]], rounds=20)
        size, packed = table.stat().st_size, receipt.stat().st_size
    print(f"{count:,} attempts of {size / count:,.0f} bytes; the receipt is {packed / size:.2f} of the table's size")
    print(f"floor: {least}\nverify: {verified}\nimport: {imported}")
    report("verify CPU / floor CPU", verified.cpu / least.cpu, at_most=3)
    report("verify with one worker, CPU / floor CPU", alone.cpu / least.cpu)
    report("verify wall / verify CPU", verified.wall / verified.cpu, at_most=0.65)
    report("verify MiB, largest process", verified.mib, at_most=128)
    report("import attempts per CPU second", count / imported.cpu, at_least=5000)
    report("import MiB, largest process", imported.mib, at_most=256)
    report("receipts --help / import click", helped.wall / click.wall, at_most=2)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
