import os
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from commandline import receipts
from pages import command_of, flags_of
from surface import commands

from evalreceipts.cli.main import main

COMMANDS = dict(commands())


@pytest.mark.parametrize("path", COMMANDS)
def test_help_has_an_example_whose_flags_exist(path):
    text = receipts(*path.split()[1:], "--help").out.replace("\\\n", " ")
    assert "Example" in text
    lines = [line.strip() for line in text.partition("Example")[2].splitlines()]
    examples = [shlex.split(line, comments=True) for line in lines if line.startswith("receipts ")]
    assert any(words[: len(path.split())] == path.split() for words in examples)
    for _, *words in examples:
        command = command_of(words)
        assert not isinstance(command, click.Group), words
        assert {word.partition("=")[0] for word in words if word.startswith("-")} <= flags_of(command)


def complete(instruction, **settings):
    result = CliRunner().invoke(main, env={"_RECEIPTS_COMPLETE": instruction, **settings}, prog_name="receipts")
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("receipts res", ["plain,rescore"]),
        ("receipts seal re", ["plain,reveal"]),
        ("receipts judge unb", ["plain,unblind"]),
        ("receipts verify --tru", ["plain,--trust"]),
        ("receipts verify --trust pub", ["file,pub"]),
        ("receipts verify ru", ["file,ru"]),
    ],
)
def test_commands_flags_and_files_are_completed(typed, offered):
    assert complete("bash_complete", COMP_WORDS=typed, COMP_CWORD=str(typed.count(" "))).split() == offered


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script(shell):
    assert f"_RECEIPTS_COMPLETE={shell}_complete" in complete(f"{shell}_source")


def test_completion_works_in_bash():
    script = """
        eval "$(_RECEIPTS_COMPLETE=bash_source receipts)"
        COMP_WORDS=(receipts ledger pr) COMP_CWORD=2
        _receipts_completion receipts
        echo "${COMPREPLY[@]}"
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = subprocess.run(["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert shell.stdout.split() == ["prove"], shell.stderr
