import pickle
import socket

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.salts import decode_blob
from evalreceipts.replay.judges.builtin import CHECKS, checker, rebuild_judge
from evalreceipts.replay.judges.protocol import Case


def said(kind, output, target=None, **options):
    [verdict] = checker(kind, **options).verdicts(Case(output=output, target=target))
    return verdict.cause or verdict.outcome


@pytest.mark.parametrize(
    ("output", "target"),
    [
        ("A: 18", "18"), ("18.0", "18"), ("18", 18.0), ("It costs $1,200.", "1200"), ("€1,234,567.50", "1234567.5"),
        ("1200", "$1,200"), ("-5", -5), ("\u22125", "-5"), ("lost -$5", "-5"), ("$-5", "-5"), ("10-5", "5"),
        ("COVID-19", "19"), ("about .5", "0.5"), ("so...5", "5"), ("3/4", "0.75"), ("1e3", "1000"), ("1,2,3", "3"),
        ("50%", "50"), ("18", "9 + 9\n#### 18"), (r"\boxed{1{,}000}", "1000"), (r"\frac{1}{2}", "0.5"), (18, "18"),
        ("1,00,000", "100000"), ("1\u202f000", "1000"), ("7", ["6", "7"]), ("0", 0), ("0.0000001", 1e-7),
        ("5/0", "0"), ("the5", "5"), ("\ud800 4", "4"), ("12" + " words" * 5000, "12"),
    ],
)  # fmt: skip
def test_number_reads_numbers_as_people_write_them(output, target):
    assert said("number", output, target) == "pass"


@pytest.mark.parametrize(
    ("output", "target"),
    [("18, or 19", "18"), ("", "18"), (None, "0"), ("-5", "5"), ("1,200", "200"), ("1/2", "2"), ("18.5", "18"),
     ("9007199254740993", "9007199254740992"), ("1" + "0" * 9000, "0")],
)  # fmt: skip
def test_number_fails_other_numbers(output, target):
    assert said("number", output, target) == "fail"


def test_number_options():
    assert [said("number", text, "3.14", tolerance=0.01) for text in ("3.15", "3.151", "")] == ["pass", "fail", "fail"]
    assert [said("number", text, "-200", relative_tolerance=0.01) for text in ("-202", "-203")] == ["pass", "fail"]
    assert said("number", "1.234,5", 1234.5, decimal=",") == said("number", "0,5", "0,50", decimal=",") == "pass"


@given(st.text("0123456789,./eE+-{}\\$ frac\u2212\u00a0", max_size=14), st.sampled_from([".", ","]))
def test_number_agrees_with_itself_on_any_text(text, decimal):
    has_digit = any(map(str.isdigit, text))
    assert said("number", text, text, decimal=decimal) == ("pass" if has_digit else "no_target")


@pytest.mark.parametrize("kind", CHECKS)
@pytest.mark.parametrize("target", [None, "", " ", []])
def test_a_missing_target_is_withheld(kind, target):
    assert said(kind, "anything 1", target) == "no_target"


def test_exact_and_includes():
    assert said("exact", " Paris\n", "Paris") == said("exact", "caf\u00e9", "cafe\u0301") == "pass"
    assert said("exact", "paris", "Paris") == said("exact", "Paris ", "Paris", strip=False) == "fail"
    assert said("exact", "paris", ["Lyon", "Paris"], ignore_case=True) == said("exact", "4", 4) == "pass"
    assert said("includes", "It is PARIS.", "Paris") == "pass"
    assert said("includes", "It is PARIS.", "Paris", ignore_case=False) == said("includes", "", "Paris") == "fail"


@pytest.mark.parametrize(
    "output",
    ["B", "b", " (B) ", "**B**", "B.", "B) Paris", "Answer: B", "ANSWER: (b)", "The answer is **B**.", r"\boxed{B}",
     "A is wrong. The answer is B", "Answer: A\nNo, wait.\nAnswer: B", "I think B", "A good guess is B",
     "I pick (B), vitamin C", "The correct answer is option B, a city"],
)  # fmt: skip
def test_choice_finds_the_letter(output):
    assert [said("choice", output, target) for target in ("B", "(b)", "A", "C")] == ["pass", "pass", "fail", "fail"]


@pytest.mark.parametrize("output", ["", "A or B", "Answer: A or B", "A) x\nB) y", "The answer is a city", "Banana"])
def test_choice_gives_nothing_for_a_hedge(output):
    assert said("choice", output, "A") == said("choice", output, "B") == "fail"


def test_regex():
    assert [said("regex", text, pattern=r"\d+ m") for text in ("is 5 m", "five")] == ["pass", "fail"]
    assert [said("regex", text, "é", pattern=r"A: (\S+)") for text in ("A: é", "A: e", "é")] == ["pass", "fail", "fail"]
    assert [said("regex", text, "ab+", whole=True) for text in ("abb\n", "abc")] == ["pass", "fail"]
    assert said("regex", "SORRY \ud800", pattern="sorry", forbid=True, ignore_case=True) == "fail"
    assert said("regex", "x", "(") == "no_target"
    assert said("regex", "a" * 100_000 + "!", pattern="^(?:a+)+$") == "fail"


SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "required": ["password", "user"],
    "properties": {"user": {"pattern": "^[a-z]+$"}, "password": {"uniqueItems": True}, "child": {"$ref": "#"}},
    "patternProperties": {"^x-": {"type": "integer"}},
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    "members",
    ['', ', "x-a": 1', ', "x-a": "1"', ', "other": 1', ', "child": {}', ', "child": {"user": "B", "password": []}',
     *(f', "child": {{"user": "b", "password": {p}}}' for p in ("[1, 1.0]", "[1, true]", '[{"a":1}, {"a":1}]'))],
)  # fmt: skip
def test_json_schema_agrees_with_the_stock_validator(members):
    import json

    text = f'{{"user": "a", "password": []{members}}}'
    valid = jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text))
    assert said("json-schema", text, schema=SCHEMA) == said("json-schema", text, SCHEMA) == ("fail", "pass")[valid]


def test_json_schema_wants_json_and_nothing_else():
    for text in ("", "NaN", '{"a": 1, "a": 2}', "Here: {}", "```json\n{}\n```", "[" * 5000):
        assert said("json-schema", text, schema={}) == "fail"
    assert said("json-schema", "```json\n{}\n```", schema={}, allow_fence=True) == "pass"


def test_a_schema_gets_bounded_work_and_no_network(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}
    for schema in ({"$ref": "#/$defs/d0", "$defs": doubling}, {"$ref": "#"}, {"$ref": "#/nowhere"}):
        assert said("json-schema", "1", schema=schema) == "failed"
    slow = {"$schema": SCHEMA["$schema"], "pattern": "^(a+)+$", "items": {"$ref": "#"}}
    assert said("json-schema", f'["{"a" * 500}!"]', schema=slow) == "fail"
    with pytest.raises(BadInput, match="leaves the schema"):
        checker("json-schema", schema={"$ref": "other.json"})


@pytest.mark.parametrize(
    ("kind", "options"),
    [*((kind, {}) for kind in CHECKS), ("json-schema", {"schema": SCHEMA}), ("number", {"tolerance": 1})],
)
def test_a_checker_is_rebuilt_from_its_stored_definition(kind, options):
    judge = pickle.loads(pickle.dumps(checker(kind, **options)))
    entry, definition = judge.identity.entry(1, None), decode_blob(judge.identity.blob, "it")["definition"]
    assert rebuild_judge(entry, definition).check == judge.check
    for other in (definition | {"version": 2}, definition | {"options": {"x": 1}}, None, {"source": "exit()"}):
        assert rebuild_judge(entry, other) is None


def test_a_checker_is_its_options_and_not_its_name():
    digest = checker("number").identity.digest
    assert checker("number", "mine", tolerance=0).identity.digest == digest
    assert checker("number", tolerance=0.5).identity.digest != digest
