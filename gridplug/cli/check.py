"""`gridplug check`."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gridplug.cli.options import parse_settings
from gridplug.errors import PluginError

if TYPE_CHECKING:
    from gridplug.grid import Grid


def check_plugin(
    plugin: Annotated[
        str, typer.Argument(metavar="PLUGIN", help="An installed plugin's name, or a .py file.")
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A plugin setting. Repeatable."),
    ] = None,
    grid: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A case or scenario that supplies the grid."),
    ] = None,
) -> None:
    """Check a plugin against the contract, on a small grid and synthetic PMU frames."""
    from gridplug.testing import run_conformance_cases

    failures = []
    for title, outcome, message in run_conformance_cases(
        plugin, parse_settings(settings), _load_grid(grid)
    ):
        detail = f". {message}" if outcome in ("skipped", "note") else ""
        print(f"{'FAILED' if outcome == 'failed' else outcome:8} {title}{detail}", flush=True)
        if outcome == "failed":
            failures.append(f"{title}:\n{textwrap.indent(message, '    ')}")
    if failures:
        raise PluginError("\n".join([f"{plugin} violates the contract.", *failures]))
    print(f"{plugin} satisfies the contract.")


def _load_grid(source: str | None) -> "Grid | None":
    from gridplug.io.cases.registry import read_grid
    from gridplug.scenario.builder import build_timeline
    from gridplug.scenario.loader import list_shipped_scenarios, load_scenario

    if source is None:
        return None
    if Path(source).suffix == ".toml" or source in list_shipped_scenarios():
        return build_timeline(load_scenario(source), lambda note: None).grid
    return read_grid(source)
