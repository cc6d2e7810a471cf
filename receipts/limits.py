"""Sizes past which a receipt is neither written nor read. docs/limits.md lists them for users."""

MIB = 1 << 20

CHUNK_TARGET = 2 * MIB
MANIFEST_BYTES = 64 * MIB
ENVELOPE_BYTES = 1 * MIB
STAMP_BYTES = 1 * MIB
BLOB_BYTES = 256 * MIB
ROWS_BYTES = 128 * MIB
BODY_BYTES = 256 * MIB
# All of one item's attempts share a chunk, so this also bounds one item.
BODIES_BYTES = 2048 * MIB
ZSTD_WINDOW_BYTES = 128 * MIB
ATTEMPTS_PER_ITEM = 100_000
SCORES = 100_000
SIGNATURES = 1_000
NESTING = 200
NAME_CHARS = 1_000
# Wide enough for any float written without an exponent.
DECIMAL_CHARS = 400
