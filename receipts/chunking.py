"""Cut a draft's records into chunks. Boundaries depend on the content alone, never on the order of arrival."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from evalreceipts.receipts import limits
from evalreceipts.receipts.chunks import DECODERS, PackedChunk, pack_stream
from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.journal import Journal
from evalreceipts.receipts.plan import Plan
from evalreceipts.receipts.rows import STREAMS, AttemptRow, Stream, describe, verdict_order
from evalreceipts.receipts.work import Work

# (size, item) is the items' order: SQLite compares text by its UTF-8 bytes, which is code point order.
SCHEMA = """
CREATE TABLE IF NOT EXISTS items (size INT, item TEXT, row BLOB, body BLOB, UNIQUE (size, item));
CREATE TABLE IF NOT EXISTS attempts
    (size INT, item TEXT, arm TEXT, repeat INT, row BLOB, body BLOB, UNIQUE (size, item, arm, repeat));
CREATE TABLE IF NOT EXISTS verdicts (size INT, item TEXT, key TEXT, row BLOB, body BLOB, UNIQUE (size, item, key));
CREATE TABLE IF NOT EXISTS judges (digest TEXT PRIMARY KEY, name TEXT, identity BLOB, blob BLOB);
CREATE TABLE IF NOT EXISTS marks
    (judge, criterion, seat, outcome, scores, UNIQUE (judge, criterion, seat, outcome, scores));
"""
# What a cell weighs before it has any record, so that a chunk of `not_run` rows is bounded too.
_CELL_BYTES = 64

Lines = list[tuple[bytes, bytes | None]]


class _Staged(NamedTuple):
    items: Lines
    attempts: Lines
    verdicts: Lines


def staged_chunks(journal: Journal, plan: Plan, work: Work) -> Iterator[PackedChunk]:
    [(total,)] = journal.execute("SELECT count(*) FROM items")
    done = 0
    for chunk in work.map(partial(_pack, plan), _cut(journal, len(plan.cells))):
        done += chunk.items.entry.count
        work.report("Writing", done / total)
        yield chunk


def _cut(journal: Journal, cells: int) -> Iterator[_Staged]:
    items, *others = (_by_item(journal, stream) for stream in STREAMS)
    waiting = [next(stream, None) for stream in others]
    chunk, size = _Staged([], [], []), 0
    for item, lines in items:
        found = [lines, [], []]
        for index, group in enumerate(waiting):
            if group is not None and group[0] == item:
                found[index + 1], waiting[index] = group[1], next(others[index], None)
        size += cells * _CELL_BYTES
        for held, new in zip(chunk, found, strict=True):
            held += new
            for row, body in new:
                size += len(row) + len(body or b"")
        if size >= limits.CHUNK_TARGET:
            yield chunk
            chunk, size = _Staged([], [], []), 0
    for stray in filter(None, waiting):
        raise BadInput(f"there are records for {stray[0]!r}, which is not one of the items")
    if chunk.items:
        yield chunk


def _by_item(journal: Journal, stream: Stream) -> Iterator[tuple[str, Lines]]:
    records = journal.stream(f"SELECT item, row, body FROM {stream} ORDER BY size, item")
    return ((item, [record[1:] for record in group]) for item, group in groupby(records, itemgetter(0)))


def _pack(plan: Plan, staged: _Staged) -> PackedChunk:
    items, attempts, verdicts = (_decoded(stream, lines) for stream, lines in zip(STREAMS, staged, strict=True))
    made: dict[tuple[str, str, int], Any] = {(row.item, row.arm, row.repeat): (row, body) for row, body in attempts}
    attempts = [
        made.pop((item.id, arm, repeat), None)
        or (AttemptRow(item=item.id, arm=arm, repeat=repeat, status="not_run"), None)
        for item, _ in items
        for arm, repeat in plan.cells
    ]
    for row, _ in made.values():
        raise BadInput(f"the attempt on {describe(row)} is not in the plan")
    verdicts.sort(key=lambda record: verdict_order(record[0]))
    streams = (
        pack_stream([row for row, _ in part], [body for _, body in part]) for part in (items, attempts, verdicts)
    )
    return PackedChunk(items[0][0].id, *streams)


def _decoded(stream: Stream, lines: Lines) -> list[tuple[Any, bytes | None]]:
    try:
        return [(DECODERS[stream].decode(row), body) for row, body in lines]
    except msgspec.ValidationError as error:
        raise BadInput(f"one of the {stream} cannot be stored: {error}") from None
