"""The user's config folder, and the default key in it."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.files import PathLike, require_new, write_new
from evalreceipts.receipts.keys import SigningKey


def home_folder() -> Path:
    return Path(os.environ.get("RECEIPTS_HOME") or platformdirs.user_config_dir("evalreceipts")).expanduser()


def default_key_path() -> Path:
    return home_folder() / "id_ed25519"


def signing_key(key: SigningKey | PathLike | None = None, passphrase: Callable[[], str] | None = None) -> SigningKey:
    """The key that the caller named, or the user's default key, which is made on first use."""
    if isinstance(key, SigningKey):
        return key
    if key is not None:
        return SigningKey.load(key, passphrase)
    path = default_key_path()
    public = Path(f"{path}.pub")
    if not path.exists():
        _make_default_key(path, public)
    found = SigningKey.load(path, passphrase)
    # Written apart from the key, which another process may already be signing with and so is never taken back.
    if not public.exists():
        with suppress(BadInput):
            write_new(public, f"{found.public.line}\n".encode())
    return found


def _make_default_key(path: Path, public: Path) -> None:
    try:
        require_new(public)
        write_new(path, SigningKey.generate().openssh(), private=True)
    except BadInput:
        # Another process may have won the race, and then its key is the default.
        if not path.exists():
            raise
    else:
        print(f"Made your signing key, {path}. Give {public.name} to those who check your work.", file=sys.stderr)
