"""The released names keep resolving. A line of `public_names.txt` is a name and its parameters."""

import inspect
import pkgutil
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("public_names.txt").read_text().splitlines()


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.split()[0])
def test_released_name_resolves_with_its_parameters(line):
    name, *parameter_names = line.split()
    value = pkgutil.resolve_name(name)
    if parameter_names:
        parameters = inspect.signature(value).parameters
        has_var_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        assert has_var_keyword or set(parameter_names) <= set(parameters)
