"""The study functions have the signatures that docs/reference.md documents."""

import inspect
import re
from pathlib import Path

import pytest
from typer.main import get_command

import gbmcore
from gbmcore.cli import app

REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text(encoding="utf-8")
FUNCTION_NAMES = {
    "init": "create_study",
    "import": "import_paths",
    "map-sheet": "map_sheet",
    "export-annotations": "export_annotations",
    "export": "export_study",
    "check": "check",
    "backup": "back_up",
    "restore": "restore",
}


def get_parameter_names(function_name):
    return list(inspect.signature(getattr(gbmcore, function_name)).parameters)


@pytest.mark.parametrize(("command", "function_name"), FUNCTION_NAMES.items())
def test_every_option_of_a_command_is_a_keyword_argument(command, function_name):
    parameters = get_command(app).commands[command].params
    option_names = {parameter.name for parameter in parameters if parameter.param_type_name == "option"}
    if command == "import":  # with --drawn-by, it calls import_annotations
        option_names -= set(get_parameter_names("import_annotations"))
    assert option_names <= set(get_parameter_names(function_name))


@pytest.mark.parametrize("function_name", [*FUNCTION_NAMES.values(), "open_study", "catch_up"])
def test_parameters_have_their_documented_names(function_name):
    signature = re.search(rf"^\| `{function_name}\((.*?)\)`", REFERENCE, re.MULTILINE)[1]
    expected = [name for name in signature.split(", ") if name.isidentifier()]
    assert get_parameter_names(function_name)[: len(expected)] == expected
