"""Outputs appear whole or not at all, and never replace a file."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from evalreceipts.receipts.errors import BadInput

PathLike = str | os.PathLike[str]

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise _exists(path)


@contextmanager
def new_file(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path` under a hidden name, and give the file its real name once it is whole and on disk."""
    require_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = scratch_path(path)
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _publish(partial, path)
    except OSError as error:
        if error.filename not in (None, str(partial)):
            raise
        raise BadInput(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if partial.exists():
            partial.unlink()


def write_new(path: Path, data: bytes, *, private: bool = False) -> None:
    with new_file(path, private=private) as file:
        file.write(data)


def scratch_path(beside: Path) -> Path:
    return beside.with_name(f".{beside.name[:50]}.{os.urandom(6).hex()}.partial")


def private_copy_of(path: Path) -> Path:
    return path.with_name(f"{path.name.removesuffix('.receipt')}.private.receipt")


def _publish(partial: Path, path: Path) -> None:
    try:
        # Unlike a rename, a link fails if another writer got there first.
        os.link(partial, path)
    except FileExistsError:
        raise _exists(path) from None
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        require_new(path)
        partial.rename(path)


def _exists(path: Path) -> BadInput:
    return BadInput(f"{path} already exists, and nothing is ever overwritten; choose another name or remove it")
