"""BLAKE3 digests in their one spelling: `blake3:` and 64 lower-case hex digits."""

from typing import Annotated

import msgspec
from blake3 import blake3

PREFIX = "blake3:"

Digest = Annotated[str, msgspec.Meta(pattern=r"^blake3:[0-9a-f]{64}$", max_length=71)]


def digest_of(data: bytes | memoryview) -> str:
    return PREFIX + blake3(data).hexdigest()


def hex_of(digest: str) -> str:
    return digest.removeprefix(PREFIX)


def short(digest: str) -> str:
    """Enough of a digest for a person to tell it from its neighbours; never enough to check it."""
    return digest[: len(PREFIX) + 12]
