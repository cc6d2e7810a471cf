"""The user's config folder, and the default key in it."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import platformdirs

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.files import PathLike
from evalreceipts.receipts.keys import SigningKey


def home_folder() -> Path:
    return Path(os.environ.get("RECEIPTS_HOME") or platformdirs.user_config_dir("evalreceipts")).expanduser()


def default_key_path() -> Path:
    return home_folder() / "id_ed25519"


def signing_key(key: SigningKey | PathLike | None = None, passphrase: Callable[[], str] | None = None) -> SigningKey:
    """The key that the caller named, or the user's default key, which is made on first use."""
    if isinstance(key, SigningKey):
        return key
    if key is None:
        key = default_key_path()
        if not key.exists():
            _make_default_key(key)
    return SigningKey.load(key, passphrase)


def _make_default_key(path: Path) -> None:
    try:
        SigningKey.generate().save(path)
    except BadInput:
        # Another process may have won the race, and then its key is the default.
        if not path.exists():
            raise
    else:
        print(f"Made your signing key, {path}. Give {path.name}.pub to those who check your work.", file=sys.stderr)
