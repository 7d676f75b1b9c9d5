import subprocess
import sys

import pytest
import typer

from notesift.cli import app


def iter_commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iter_commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(iter_commands(typer.main.get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_with_its_own_options(name):
    command = COMMANDS[name]
    assert f"notesift {name}" in command.epilog
    options = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
    assert {word.partition("=")[0] for word in command.epilog.split() if word.startswith("--")} <= options


def test_help_loads_no_heavy_library():
    script = "import sys, notesift.cli; print({'numpy', 'pandas', 'pydantic', 'spacy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
