"""What a killed writer leaves behind, and how the next one clears it out of its way.

A live writer holds a lock on its unfinished work, and the system frees that lock however the writer ends.
"""

import glob
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

_NOTE_BYTES = 1 << 24


class _Note(msgspec.Struct):
    """Until `last` exists, these files of the note's folder are only a part of an output."""

    last: bytes
    files: list[tuple[int, int, int]]


def partial_path(beside: Path) -> Path:
    """A hidden name to write under. What dead writers of the same path left is removed first."""
    stem = f".{beside.name[:50]}."
    for found in beside.parent.glob(f"{glob.escape(stem)}{'[0-9a-f]' * 16}.partial"):
        with if_abandoned(found) as abandoned:
            if abandoned:
                remove(found)
    return beside.with_name(f"{stem}{os.urandom(8).hex()}.partial")


def remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


@contextmanager
def in_use(path: Path) -> Iterator[None]:
    """Where the file system has no locks, nothing is ever taken for abandoned."""
    with _locked(path, exclusive=False):
        yield


@contextmanager
def if_abandoned(path: Path) -> Iterator[bool]:
    with _locked(path, exclusive=True) as locked:
        yield locked and os.path.lexists(path)


@contextmanager
def noted_as_parts(parts: Sequence[tuple[Path, os.stat_result]], last: Path) -> Iterator[None]:
    """No system call names two files at once. So while they are being named, a note in each folder lists them."""
    folders: dict[Path, _Note] = {}
    for path, status in parts:
        folders.setdefault(path.parent, _Note(os.fsencode(last.absolute()), [])).files.append(_identity(status))
    with ExitStack() as stack:
        for folder, note in folders.items():
            path = folder / f".{os.urandom(8).hex()}.unfinished"
            with path.open("xb") as file:
                stack.callback(remove, path)
                stack.enter_context(in_use(path))
                file.write(msgspec.json.encode(note))
        yield


def clear_if_part(path: Path) -> None:
    """If a killed writer left `path` without the rest of its output, free the name, and those of its fellows."""
    for found in path.parent.glob(".*.unfinished"):
        with if_abandoned(found) as abandoned, suppress(OSError, ValueError, RecursionError):
            if abandoned and found.is_file() and found.stat().st_size < _NOTE_BYTES:
                note = msgspec.json.decode(found.read_bytes(), type=_Note)
                files = set(note.files)
                if _identity(path.lstat()) not in files:
                    continue
                if not os.path.lexists(note.last):
                    for part in [part for part in path.parent.iterdir() if _identity(part.lstat()) in files]:
                        set_aside(part)
                found.unlink()


def set_aside(path: Path) -> None:
    """Never deleted: it may be the only vault of a commitment that was finished after all, and then moved."""
    aside = path.rename(path.with_name(f"unfinished-{os.urandom(3).hex()}-{path.name[-200:]}"))
    print(f"A command that was killed had left {str(path)!r}. It is now {str(aside)!r}.", file=sys.stderr)


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _locked(path: Path, *, exclusive: bool) -> Iterator[bool]:
    with ExitStack() as stack:
        locked = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
                locked = True
        yield locked
