"""Time whole processes, and print ratios against their targets."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

RECEIPTS = str(Path(sys.executable).with_name("receipts"))

# Decompress and hash every member, and nothing more.
FLOOR = """
import sys, zipfile, blake3, zstandard
with zipfile.ZipFile(sys.argv[1]) as archive:
    for name in archive.namelist():
        data = archive.read(name)
        blake3.blake3(zstandard.decompress(data) if name.endswith(".zst") else data).digest()
"""
# A child's peak memory starts from its parent's, so a small process stands between the benchmark and the command.
_TIMER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    """`cpu` is summed over the process and its workers, and `mib` is the largest peak among them."""

    cpu: float
    wall: float
    mib: float

    def __str__(self) -> str:
        return f"{self.cpu:.2f} s CPU, {self.wall:.2f} s wall, {self.mib:.0f} MiB"


def run(*command: object) -> Usage:
    done = subprocess.run([sys.executable, "-Sc", _TIMER, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} ended with {done.returncode}:\n{done.stderr}")
    cpu, wall, peak = map(float, done.stdout.split())
    return Usage(cpu, wall, peak / (2**20 if sys.platform == "darwin" else 2**10))


def best(
    commands: Sequence[Sequence[object]], rounds: int = 3, between: Callable[[], None] | None = None
) -> list[Usage]:
    """Run the commands in turn, so that a busy moment slows them alike. Keeps the least time and the most memory."""
    results: list[list[Usage]] = [[] for _ in commands]
    for _ in range(rounds):
        for found, command in zip(results, commands, strict=True):
            if between:
                between()
            found.append(run(*command))
    return [Usage(min(u.cpu for u in us), min(u.wall for u in us), max(u.mib for u in us)) for us in results]


def floor(receipt: Path) -> list[object]:
    return [sys.executable, "-c", FLOOR, receipt]


def report(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    verdict = ""
    if at_most is not None:
        verdict = f"at most {at_most:,g}: " + ("met" if value <= at_most else f"MISSED by {value / at_most - 1:.0%}")
    if at_least is not None:
        verdict = f"at least {at_least:,g}: " + (
            "met" if value >= at_least else f"MISSED by {1 - value / at_least:.0%}"
        )
    print(f"{what:56}{value:12,.2f}  {verdict}", flush=True)


@contextmanager
def workspace() -> Iterator[Path]:
    """A scratch folder, with its own config folder and signing key."""
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as name:
        os.environ["RECEIPTS_HOME"] = str(Path(name, "home"))
        # An installed package has its bytecode compiled, so start-up is measured with it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        run(RECEIPTS, "key", "show")
        yield Path(name)
    print(f"({time.perf_counter() - started:.0f} s in all)")
