"""Digests in their one spelling: the hash's name, a colon and 64 lower-case hex digits."""

from hashlib import sha256
from typing import Annotated

import msgspec
from blake3 import blake3

PREFIX = "blake3:"
BODY_PREFIX = "sha256:"

Digest = Annotated[str, msgspec.Meta(pattern=r"^blake3:[0-9a-f]{64}$", max_length=71)]


def digest_of(data: bytes | memoryview) -> str:
    return PREFIX + blake3(data).hexdigest()


def body_digest(body: bytes) -> str:
    """BLAKE3 is fast only on long inputs. On a body of a few kilobytes, SHA-256 in hardware takes half the time."""
    return BODY_PREFIX + sha256(body).hexdigest()


def hex_of(digest: str) -> str:
    return digest.removeprefix(PREFIX)


def short(digest: str) -> str:
    """Enough of a digest for a person to tell it from its neighbours; never enough to check it."""
    return digest[: len(PREFIX) + 12]
