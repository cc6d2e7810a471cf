"""The harness component: the code that made a run, and what that code ran on."""

import ast
import inspect
import linecache
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_OWN_PACKAGES = ("evalreceipts", "openai", "anthropic")


def describe_harness(
    solver: Callable[..., Any] | None, tools: Iterable[Callable[..., Any]], git: Any
) -> dict[str, Any]:
    """Holds each function's whole file, and the files beside it that it imports. No path of the machine is in it."""
    sources = _Sources()
    return {
        "solver": solver and sources.add(solver),
        "tools": {tool.__name__: sources.add(tool) for tool in tools},
        "sources": sources.texts,
        "git": git,
        "python": platform.python_version(),
        "packages": _versions(sources.imported),
    }


def git_state(folder: Path) -> dict[str, Any] | None:
    """None outside a repository. Untracked files, such as receipts, do not make it dirty."""
    if shutil.which("git") is None:
        return None
    command = [
        "git",
        "--no-optional-locks",
        "-c",
        "core.fsmonitor=false",
        "status",
        "--porcelain=v2",
        "--branch",
        "-uno",
    ]
    status = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    lines = status.stdout.splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid ")), "(initial)")
    if status.returncode or commit == "(initial)":
        return None
    return {"commit": commit, "dirty": any(not line.startswith("#") for line in lines)}


class _Sources:
    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        # The top-level names of what those files import from elsewhere.
        self.imported: set[str] = set()
        self._names: dict[Path, str] = {}

    def add(self, given: Any) -> str:
        """Returns FILE.py:function. The file is missing from `texts` if Python has no source for it."""
        while hasattr(given, "func"):
            given = given.func
        function = inspect.unwrap(given if inspect.isroutine(given) else type(given).__call__)
        name = getattr(function, "__qualname__", repr(type(function)))
        if not hasattr(function, "__code__"):
            return name
        path = Path(function.__code__.co_filename)
        return f"{self._add_file(path, path.parent)}:{name}"

    def _add_file(self, path: Path, root: Path) -> str:
        if path in self._names:
            return self._names[path]
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
        while name in self._names.values():
            name = f"_/{name}"
        self._names[path] = name
        if text := "".join(linecache.getlines(str(path))):
            self.texts[name] = text
            for level, module in _imports(text):
                base = path.parents[min(level, len(path.parents)) - 1] if level else root
                parts = module.split(".")
                places = (base.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1))
                files = [
                    file for at in places for file in (at.with_suffix(".py"), at / "__init__.py") if file.is_file()
                ]
                for file in files:
                    self._add_file(file, root)
                if not files and not level:
                    self.imported.add(parts[0])
        return name


def _imports(source: str) -> Iterator[tuple[int, str]]:
    """Each imported name, with its number of leading dots. A notebook's cell need not parse."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from ((0, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((node.level, ".".join(filter(None, [node.module, alias.name]))) for alias in node.names)


def _versions(imported: set[str]) -> dict[str, str]:
    foreign = imported - set(sys.stdlib_module_names) - set(_OWN_PACKAGES)
    owners = metadata.packages_distributions() if foreign else {}
    packages = {*_OWN_PACKAGES, *(package for name in foreign for package in owners.get(name, ()))}
    return {package: metadata.version(package) for package in sorted(packages)}
