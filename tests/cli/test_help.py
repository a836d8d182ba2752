import re
import shlex

import pytest
import typer
from typer.testing import CliRunner

from dlinear.cli.main import app

COMMANDS = typer.main.get_command(app).commands


def help_of(*command):
    return CliRunner().invoke(app, [*command, "--help"], prog_name="dlinear").output


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_that_parses_and_shows_no_python_types(name):
    text = help_of(name)
    assert not re.search(r"<\w+|\{\w+\}|None", text + help_of())
    examples = re.findall(rf"(?m)^  dlinear {name} (.*)", text)
    assert examples
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example.partition(" > ")[0]))


def test_flags_are_grouped_and_show_the_estimators_defaults():
    text = help_of("fit")
    assert {"Arguments:", "Model:", "CSV input:"} <= set(text.splitlines())
    for default in ("error", "1e-08", "on"):
        assert f"Default: {default}." in " ".join(text.split())
    assert "Default: error" not in " ".join(help_of("predict").split())
