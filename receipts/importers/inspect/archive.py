"""The members of a .eval file, one at a time.

`zipfile` and its zstd backport read the whole directory into memory, one entry for each sample, and each worker would
read it again. This walks it instead, so memory does not grow with the log, and a worker is sent only its entries.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import zstandard

from evalreceipts.receipts import limits
from evalreceipts.receipts.errors import BadInput

# The records of PKWARE's APPNOTE, section 4.3, with the fields that are not needed left as padding.
_END = struct.Struct("<4s8xLL2x")
_END64_LOCATOR = struct.Struct("<4s4xQ4x")
_END64 = struct.Struct("<4s36xQQ")
_ENTRY = struct.Struct("<4s6xH4xLLLHHH8xL")
_LOCAL = struct.Struct("<4s22xHH")
_LONGEST_COMMENT, _SEE_ZIP64 = 0xFFFF, 0xFFFFFFFF
_STORED, _DEFLATED, _ZSTD = 0, 8, 93


class Entry(NamedTuple):
    name: str
    method: int
    checksum: int
    packed_size: int
    size: int
    offset: int


class Archive:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self._size = os.fstat(file.fileno()).st_size
        self._zstd = zstandard.ZstdDecompressor()

    def entries(self) -> Iterator[Entry]:
        """In the order written. A name can come twice, and then the later member counts."""
        try:
            size, position = self._directory()
            end = position + size
            while position < end:
                mark, method, checksum, packed, size, *lengths, offset = _ENTRY.unpack(self._at(position, _ENTRY.size))
                if mark != b"PK\1\2":
                    raise self._damaged("its directory is broken")
                name, extra = self._file.read(lengths[0]), self._file.read(lengths[1])
                position += _ENTRY.size + sum(lengths)
                if _SEE_ZIP64 in (size, packed, offset):
                    size, packed, offset = _widened(extra, size, packed, offset)
                if max(size, packed, offset) >= 2**63:
                    raise self._damaged("its directory is broken")
                yield Entry(name.decode(errors="replace"), method, checksum, packed, size, offset)
        except struct.error:
            raise self._damaged("its directory is broken") from None

    def read(self, entry: Entry) -> bytes:
        if entry.size > limits.BODY_BYTES:
            raise BadInput(f"{self._path}: {entry.name} passes the limit of {limits.BODY_BYTES // limits.MIB} MiB")
        try:
            _, *lengths = _LOCAL.unpack(self._at(entry.offset, _LOCAL.size))
            data = self._unpacked(entry, self._at(entry.offset + _LOCAL.size + sum(lengths), entry.packed_size))
        except (struct.error, zlib.error, zstandard.ZstdError):
            raise self._damaged(f"{entry.name} cannot be unpacked") from None
        if len(data) != entry.size or zlib.crc32(data) != entry.checksum:
            raise self._damaged(f"{entry.name} does not match its checksum")
        return data

    def _unpacked(self, entry: Entry, packed: bytes) -> bytes:
        if entry.method == _ZSTD:
            return self._zstd.stream_reader(packed, read_across_frames=True).read(entry.size + 1)
        if entry.method == _DEFLATED:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, entry.size + 1)
        if entry.method == _STORED:
            return packed
        raise BadInput(
            f"{self._path}: {entry.name} is compressed by ZIP method {entry.method}, which Inspect never uses"
        )

    def _directory(self) -> tuple[int, int]:
        """Its size and offset."""
        start = max(0, self._size - _END.size - _LONGEST_COMMENT)
        place = self._at(start, self._size).rfind(b"PK\5\6")
        if place < 0:
            raise self._damaged("it is not a ZIP archive, or it was cut short")
        place += start
        mark, offset = _END64_LOCATOR.unpack(self._at(max(0, place - _END64_LOCATOR.size), _END64_LOCATOR.size))
        layout, place = (_END64, offset) if mark == b"PK\6\7" else (_END, place)
        _, size, offset = layout.unpack(self._at(place, layout.size))
        return size, offset

    def _at(self, position: int, size: int) -> bytes:
        self._file.seek(min(position, self._size))
        return self._file.read(min(size, self._size))

    def _damaged(self, why: str) -> BadInput:
        return BadInput(f"{self._path} is not a whole Inspect log: {why}")


def _widened(extra: bytes, *fields: int) -> list[int]:
    """ZIP64 keeps the fields that overflowed, in order, in the extra block with the tag 1."""
    tag, length = struct.unpack_from("<HH", extra)
    while tag != 1:
        extra = extra[4 + length :]
        tag, length = struct.unpack_from("<HH", extra)
    wide = struct.unpack_from(f"<{fields.count(_SEE_ZIP64)}Q", extra, 4)
    return [wide[fields[:place].count(_SEE_ZIP64)] if old == _SEE_ZIP64 else old for place, old in enumerate(fields)]
