"""The Merkle tree of RFC 6962, over SHA-256."""

from collections.abc import Sequence
from hashlib import sha256


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def tree_root(hashes: Sequence[bytes]) -> bytes:
    """`hashes` are leaves, or the roots of subtrees that all hold the same power of two of them, bar the last."""
    while len(hashes) > 1:
        hashes = _level_above(hashes)
    return hashes[0] if hashes else sha256().digest()


def inclusion_path(leaves: Sequence[bytes], index: int) -> list[bytes]:
    path = []
    while len(leaves) > 1:
        if index ^ 1 < len(leaves):
            path.append(leaves[index ^ 1])
        leaves, index = _level_above(leaves), index // 2
    return path


def is_included(leaf: bytes, index: int, path: Sequence[bytes], size: int, root: bytes) -> bool:
    """A path does not pin the tree's size, so `size` and `root` must come from one signed checkpoint."""
    if not 0 <= index < size:
        return False
    node, unused = leaf, list(reversed(path))
    while size > 1:
        if index ^ 1 < size:
            if not unused:
                return False
            node = _node(unused.pop(), node) if index % 2 else _node(node, unused.pop())
        index, size = index // 2, (size + 1) // 2
    return not unused and node == root


def _level_above(hashes: Sequence[bytes]) -> list[bytes]:
    """A last hash with no partner moves up as it is, which gives the RFC's split at a power of two."""
    return [*map(_node, hashes[::2], hashes[1::2]), *(hashes[-1:] if len(hashes) % 2 else ())]


def _node(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()
