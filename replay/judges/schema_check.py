"""The checker `json-schema`. The schema may be a stranger's, so it gets bounded work and no network."""

import json
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from evalreceipts.receipts.errors import BadInput
from evalreceipts.receipts.tables import parse_json
from evalreceipts.receipts.values import encode_value
from evalreceipts.receipts.verdicts import Verdict
from evalreceipts.replay.judges.checker import NO_TARGET, Check, accepted_answers
from evalreceipts.replay.judges.patterns import compile_pattern, searchable
from evalreceipts.replay.judges.protocol import FAIL, PASS, withheld
from evalreceipts.replay.judges.strict_reply import unfenced

# Counted in steps and not in seconds, so that a replay reaches the same verdict on any machine.
_STEPS, _STEPS_PER_CHARACTER = 20_000, 20
_steps_left: ContextVar[int] = ContextVar("steps_left")


class _OutOfSteps(Exception):
    pass


class JsonSchema(Check, frozen=True):
    """With no `schema`, each item's target is its schema."""

    name = "json-schema"
    schema: dict[str, Any] | None = None
    allow_fence: bool = False

    def __post_init__(self) -> None:
        if self.schema is not None:
            _validator(_text(self.schema))

    def __call__(self, output: str, target: Any) -> Verdict:
        if self.schema is None and not accepted_answers(target):
            return NO_TARGET
        try:
            validator = _validator(_text(target if self.schema is None else self.schema))
        except ValueError as error:
            return withheld("no_target", str(error))
        try:
            value = parse_json(unfenced(output) if self.allow_fence else output, "the output")
        except BadInput:
            return FAIL
        if any(isinstance(part, float) and not math.isfinite(part) for part in _walk(value)):
            return FAIL
        _steps_left.set(_STEPS + _STEPS_PER_CHARACTER * len(output))
        try:
            return PASS if validator.is_valid(value) else FAIL
        except (_OutOfSteps, RecursionError):
            return withheld("failed", "the schema takes too many steps on this output")
        except Exception as error:
            # A `$ref` can point at nothing, or at a part that is not a schema, and then the library can raise anything.
            return withheld("failed", f"the schema cannot be applied: {type(error).__name__}")


def _text(schema: Any) -> str:
    """Sorted as it is stored, since the order of the keywords decides how many steps are taken."""
    return schema if isinstance(schema, str) else encode_value(schema, sort_keys=True).decode()


@lru_cache(maxsize=64)
def _validator(text: str) -> Any:
    import jsonschema
    import referencing

    try:
        schema = parse_json(text, "the schema")
    except BadInput as error:
        raise ValueError(str(error)) from None
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        raise ValueError("a schema is a JSON object, and its `$schema` is text")
    dialect: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    # The library goes back to its own unbounded keywords wherever it meets a `$schema`.
    schema.pop("$schema", None)
    _require_bounded(schema)
    bounded = _bounded(dialect)
    try:
        dialect.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        raise ValueError(f"the schema is not valid at {error.json_path}: {error.message:.200}") from None
    except RecursionError:
        raise ValueError("the schema is nested too deeply") from None
    return bounded(schema, registry=referencing.Registry())


def _require_bounded(schema: dict[str, Any]) -> None:
    objects = [part for part in _walk(schema) if isinstance(part, dict)]
    for part in objects:
        if isinstance(part.get("$schema"), str):
            raise ValueError("`$schema` may stand only at the top of the schema")
        for reference in map(part.get, ("$ref", "$dynamicRef", "$recursiveRef")):
            if isinstance(reference, str) and not reference.startswith("#"):
                raise ValueError(f"the reference {reference!r:.80} leaves the schema; put its target in `$defs`")
        if isinstance(part.get("pattern"), str):
            compile_pattern(part["pattern"])
        for pattern in part["patternProperties"] if isinstance(part.get("patternProperties"), dict) else ():
            compile_pattern(pattern)
    if all(any(keyword in part for part in objects) for keyword in ("patternProperties", "unevaluatedProperties")):
        raise ValueError("`patternProperties` and `unevaluatedProperties` cannot be used in one schema")


def _walk(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        yield (part := waiting.pop())
        waiting.extend(part.values() if isinstance(part, dict) else part if isinstance(part, list) else ())


@lru_cache
def _bounded(dialect: Any) -> Any:
    """The dialect with every keyword counted, and with its backtracking and quadratic ones replaced."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not _matches(pattern, value):
            yield ValidationError("pattern")

    def pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            for pattern, subschema in patterns.items():
                if _matches(pattern, key):
                    yield from validator.descend(value[key], subschema)

    def additional_properties(validator: Any, subschema: Any, value: Any, schema: Any) -> Iterator[Any]:
        named, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
        for key in value if isinstance(value, dict) else ():
            if key not in named and not any(_matches(pattern, key) for pattern in patterns):
                yield from validator.descend(value[key], subschema)

    def unique_items(validator: Any, required: bool, value: Any, schema: Any) -> Iterator[Any]:
        if required and isinstance(value, list) and len(set(map(_spelling, value))) < len(value):
            yield ValidationError("uniqueItems")

    keywords = dialect.VALIDATORS | {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "uniqueItems": unique_items,
    }
    return validators.extend(dialect, {name: _counted(keyword) for name, keyword in keywords.items()})  # type: ignore[no-untyped-call]


def _counted(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def counted(*arguments: Any) -> Any:
        _step()
        return keyword(*arguments)

    return counted


def _step() -> None:
    if (left := _steps_left.get()) <= 0:
        raise _OutOfSteps
    _steps_left.set(left - 1)


def _matches(pattern: str, text: str) -> bool:
    _step()
    return compile_pattern(pattern).search(searchable(text)) is not None


def _spelling(value: Any) -> str:
    """Equal for values that JSON Schema holds equal, such as 1 and 1.0."""
    whole = json.loads(json.dumps(value), parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
    return json.dumps(whole, sort_keys=True)
