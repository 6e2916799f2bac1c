"""Each command has a function with the same options."""

import inspect
from dataclasses import fields

import pytest
from typer.main import get_command

import nerdist
from nerdist import cli
from nerdist.cli.options import declare_read_options
from nerdist.corpus import ReadOptions

COMMANDS = get_command(cli.app).commands
KEYWORDS_BY_OPTION = {"overrides": "set", "files": "corpora"}
COMMAND_ONLY_OPTIONS = {"as_json"}  # a function returns what the command prints
FUNCTION_ONLY_PARAMETERS = {"reporter", "settings"}


def get_parameters(command_name):
    return inspect.signature(getattr(nerdist, command_name.replace("-", "_"))).parameters


def get_options(command_name):
    options = [option for option in COMMANDS[command_name].params if option.name not in COMMAND_ONLY_OPTIONS]
    return {KEYWORDS_BY_OPTION.get(option.name, option.name): option for option in options}


@pytest.mark.parametrize("name", COMMANDS)
def test_same_options(name):
    assert get_parameters(name).keys() - FUNCTION_ONLY_PARAMETERS == get_options(name).keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_same_defaults(name):
    parameters = get_parameters(name)
    for keyword, option in get_options(name).items():
        if not option.required:
            assert (parameters[keyword].default or None) == (option.default or None), keyword


def test_read_options_are_declared():
    assert list(inspect.signature(declare_read_options).parameters) == [field.name for field in fields(ReadOptions)]
