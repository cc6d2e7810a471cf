"""The public surface as plain facts, one to a line. A release may add lines, and must keep every old one true."""

import inspect
import re
from importlib import import_module

import click

from evalreceipts.cli.main import main

PACKAGES = ("receipts", "verify", "sealing", "replay")


def public_objects():
    for package in PACKAGES:
        module = import_module(f"evalreceipts.{package}")
        for name in module.__all__:
            yield package, name, getattr(module, name)


def members_of(kind):
    """A class's public fields, properties and methods, as far as they are ours. A field's value is None."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("evalreceipts.")]
    fields = [name for base in reversed(ours) for name in inspect.get_annotations(base)]
    members = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    members |= dict.fromkeys(fields)
    return {name: value for name, value in members.items() if not name.startswith("_")}


def is_result(kind):
    """Results are only read, so they can gain fields anywhere, and their constructors are no promise."""
    return issubclass(kind, Exception) or kind.__name__ in RESULTS


RESULTS = set()


def _parameters(prefix, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name == "self" or parameter.name.startswith("_"):
            continue
        name = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, parameter.name)
        yield f"{prefix} takes {name}"
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{prefix} takes {name} at {place}"
        if parameter.default is not parameter.empty:
            plain = isinstance(parameter.default, str | int | float | None)
            yield f"{prefix} defaults {name}" + (f" to {parameter.default!r}" if plain else "")
        elif name == parameter.name:
            yield f"{prefix} needs {name}"


def python_facts():
    for package, name, value in public_objects():
        yield (prefix := f"{package}.{name}")
        if not inspect.isclass(value) or not is_result(value):
            yield from _parameters(prefix, value)
        if inspect.isclass(value):
            yield from (f"{prefix} is {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception))
            for member, content in members_of(value).items():
                yield f"{prefix}.{member}"
                if callable(method := getattr(value, member, None)) and content is not None:
                    yield from _parameters(f"{prefix}.{member}", method)


def commands(command=main, path=("receipts",)):
    yield " ".join(path), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), (*path, name))


def command_facts():
    for path, command in commands():
        yield path
        arguments = [parameter for parameter in command.params if isinstance(parameter, click.Argument)]
        for parameter in command.params:
            names = [f"argument {arguments.index(parameter) + 1}"] if parameter in arguments else parameter.opts
            for name in names:
                yield f"{path} takes {name}" + (" as a flag" if getattr(parameter, "is_flag", False) else "")
            if parameter.multiple or parameter.nargs == -1:
                yield f"{path} repeats {names[-1]}"
            if parameter.required:
                yield f"{path} needs {names[-1]}"
            yield from (f"{path} takes {names[-1]} {choice}" for choice in getattr(parameter.type, "choices", ()))


def json_facts(prefix, value):
    """Every path of keys, but for those that are IDs."""
    if isinstance(value, list):
        for element in value:
            yield from json_facts(f"{prefix}[]", element)
    elif isinstance(value, dict):
        for key, element in value.items():
            if not re.search(r"[0-9a-f]{12}|SHA256:", key):
                yield f"{prefix}.{key}"
                yield from json_facts(f"{prefix}.{key}", element)


def broken_promises(frozen, current):
    """Old facts that no longer hold, and new demands on old functions and commands. A demand may be dropped."""
    lost = {fact for fact in frozen - current if " needs " not in fact}
    return sorted(lost | {fact for fact in current - frozen if " needs " in fact and fact.split(" needs ")[0] in frozen})
