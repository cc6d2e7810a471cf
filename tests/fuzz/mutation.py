"""Edits of JSON values and of bytes, chosen by the fuzzer's input."""

import copy
import json
import random

ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 100_000, 2**31, 2**40, 2**53 - 1, 2**64, 10**400, 0.5, -0.0, 1e308, 5e-324),
    *(float("nan"), float("inf"), "", " ", "0", "1", "-1", "0.5", "1e999", "NaN", "9" * 399, "0." + "0" * 390 + "1"),
    *("x", "a/b", "../x", "\0", "\ud800", "\x1b[2J", "\u00b2", "x" * 2000, "{", "(", "{{", "9999-12-31", "0001-01-01"),
    *("blake3:" + "0" * 64, [], [[]], [None], [1, "a"], [{}], {}, {"": None}, {"a": 1}, {"a": {"b": []}}),
]
# Stored spellings of what JSON cannot hold, some of them malformed.
_TAGS = [
    *(["utf32", "AADYAA=="], ["bytes", "/w=="], ["int", "f" * 5000], ["float", "nan"], ["float", "-inf"]),
    *(["float", 10**400], ["map", [[1, 2], [None, "a"], ["a", 3]]], ["map", [[{"$value": ["tuple", [1]]}, 2]]]),
    *(["map", [[{"$value": ["utf32", "AADYAA=="]}, 1]]], ["tuple", [1]], ["set", [1, "a"]], ["opaque", [1, None]]),
]
ODD_VALUES += [{"$value": tag} for tag in _TAGS * 2] + [json.loads("[" * n + "]" * n) for n in (150, 250)]


class Choices:
    """Reads decisions from the input, two bytes each, so that a small change of it is a small change of the edit."""

    def __init__(self, data):
        self._data, self._place = data, 0

    def below(self, bound):
        self._place += 2
        return int.from_bytes(self._data[self._place - 2 : self._place]) % bound

    def pick(self, options):
        return options[self.below(len(options))]

    def edits(self):
        return range(self.pick([1, 1, 1, 2, 2, 3, 5]))


def random_seeds(count=300):
    return [random.Random(number).randbytes(64) for number in range(count)]


def mutate(holder, choices):
    """Change one value somewhere inside a list or a mapping, in place."""
    if not (places := list(_places(holder))):
        return
    parent, key = choices.pick(places)
    other, other_key = choices.pick(places)
    match choices.below(10):
        case 0:
            del parent[key]
        case 1 if isinstance(parent, list):
            parent.insert(key, copy.deepcopy(parent[key]))
        case 1:
            parent[other_key if isinstance(other_key, str) else ""] = copy.deepcopy(parent[key])
        case 2:
            parent[key] = copy.deepcopy(other[other_key])
        case 3 | 4 | 5:
            # A value of the same type gets past a typed reader, to the code behind it.
            alike = [*ODD_VALUES, *(found[name] for found, name in places[:200])]
            parent[key] = copy.deepcopy(choices.pick([value for value in alike if type(value) is type(parent[key])]))
        case _:
            parent[key] = copy.deepcopy(choices.pick(ODD_VALUES))


def spliced(data, choices):
    start = choices.below(len(data) + 1)
    new = choices.pick([b"", b"\0", b"\xff", b"\xff\xff\xff\x7f", b"9999999", b'"', b"\n", bytes([choices.below(256)])])
    return data[:start] + new + data[start + choices.pick([0, 1, len(new), len(new)]) :]


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
