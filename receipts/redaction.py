"""Copies of a receipt with the same ID: bodies left out, signatures or stamps added."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from evalreceipts.receipts import limits
from evalreceipts.receipts.archive import Member, blob_name, new_archive, read_members
from evalreceipts.receipts.chunks import NO_BODY, member_name, pack_bodies
from evalreceipts.receipts.files import readable
from evalreceipts.receipts.manifest import Manifest
from evalreceipts.receipts.rows import STREAMS


def write_members(path: Path, members: Iterable[tuple[str, bytes | Member]], *, private: bool = False) -> None:
    with new_archive(path, private=private) as archive:
        for name, content in members:
            archive.add(name, content.read(limits.BODIES_BYTES) if isinstance(content, Member) else content)


def without_blobs(manifest: Manifest) -> dict[str, bytes]:
    return {blob_name(digest): NO_BODY for digest in manifest.blob_digests()}


def write_public_copy(private: Path, public: Path, manifest: Manifest) -> None:
    """Any body or blob of a sealed receipt may quote an item, so the public copy has none."""
    emptied = without_blobs(manifest) | dict(_without_bodies(manifest))
    members = read_members(readable(private))
    write_members(public, ((name, emptied.get(name, member)) for name, member in members.items()))


def _without_bodies(manifest: Manifest) -> Iterator[tuple[str, bytes]]:
    for index, chunk in enumerate(manifest.chunks):
        for stream in STREAMS:
            yield member_name(stream, index, "bodies"), pack_bodies([None] * getattr(chunk, stream).count)
