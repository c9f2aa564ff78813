"""`gridplug new plugin` and `gridplug new scenario`."""

import json
import re
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated, Literal

import typer

from gridplug.cli.options import ForceOption
from gridplug.common.outputs import raise_if_exists, write_atomically
from gridplug.errors import InputError

app = typer.Typer(
    help="Create a plugin package or a scenario.", no_args_is_help=True, rich_markup_mode=None
)

HookName = Literal["on_interval", "on_dispatch", "on_pmu_sample", "on_reserve"]


@app.command("plugin")
def create_plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The plugin and directory name.")],
    hook: Annotated[HookName, typer.Option(help="The hook to implement.")] = "on_interval",
    force: ForceOption = False,
) -> None:
    """Create a directory with an installable plugin package and its tests."""
    from gridplug.host.specs import RESERVED_NAMES, list_installed_plugins

    directory = Path(name)
    name = directory.name
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?", name):
        raise InputError(
            f"'{name}' is not a valid plugin name: it must start with a letter, end with a "
            "letter or digit, and contain only letters, digits, _ and -"
        )
    plugin_name = re.sub(r"^gridplug[_-]+(?=[A-Za-z])", "", name)
    tokens = re.split(r"[_-]+", plugin_name)
    module_name = "_".join(tokens).lower()
    package = f"gridplug_{module_name}"
    is_in_use = (
        plugin_name in RESERVED_NAMES
        or plugin_name in list_installed_plugins()
        or find_spec(package)
    )
    if is_in_use and not (force and directory.exists()):
        raise InputError(f"the name '{plugin_name}' is used by gridplug or an installed package")
    class_name = (
        "".join(token[0].upper() + token[1:] for token in tokens).removesuffix("Plugin") + "Plugin"
    )
    values = {
        "name": plugin_name,
        "package": package,
        "Class": class_name,
        "project": package.replace("_", "-"),
    }
    templates_by_path = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{package}/__init__.py": f"{hook}.py",
        f"tests/test_{module_name}.py": f"test_{hook}.py",
    }
    contents_by_path = {
        directory / path: _render_template(template, values)
        for path, template in templates_by_path.items()
    }
    _write_files(contents_by_path | {directory / package / "py.typed": ""}, force)
    print(f"Wrote {directory}. The plugin is in {directory / package / '__init__.py'}. Next:")
    print(f'  cd {directory}\n  pip install -e ".[test]"\n  pytest\n  gridplug check {plugin_name}')
    print(f"Or, without installing: gridplug check {directory / package / '__init__.py'}")


@app.command("scenario")
def create_scenario(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The file, with or without .toml.")],
    force: ForceOption = False,
) -> None:
    """Write a runnable, commented scenario and its load profile."""
    path = Path(name if name.lower().endswith(".toml") else f"{name}.toml")
    profile = path.with_name(f"{path.stem}-load.csv")
    values = {
        key: json.dumps(text, ensure_ascii=False)  # a JSON string is a TOML string
        for key, text in (("title", path.stem), ("profile", profile.name))
    }
    _write_files(
        {
            path: _render_template("scenario.toml", values),
            profile: _render_template("load.csv", {}),
        },
        force,
    )
    print(f"Wrote {path} and {profile}. Next:")
    print(f"  gridplug run {path}\n  gridplug report {path.stem}.h5")


def _render_template(template: str, values: dict[str, str]) -> str:
    text = (files("gridplug.cli") / "templates" / f"{template}.in").read_text(encoding="utf-8")
    return Template(text).substitute(values)


def _write_files(contents_by_path: dict[Path, str], force: bool) -> None:
    for path in contents_by_path:
        raise_if_exists(path, force)
    for path, text in contents_by_path.items():
        with write_atomically(path) as file:
            file.write(text.encode())
