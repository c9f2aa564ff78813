"""Options, `--set` parsing, default output paths and the progress bar of the commands."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from gridplug.common.outputs import convert_write_errors, get_partial_path
from gridplug.errors import InputError

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A scenario file, or a shipped scenario's name.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key, as in time.steps=4. Repeatable."
    ),
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, help="Number of local processes. Default: one per core.")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite the output if it exists.")]


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Parse all `--set` options into a mapping from dotted keys to values."""
    return dict(map(parse_setting, settings or ()))


def parse_setting(setting: str) -> tuple[str, Any]:
    """Parse KEY=VALUE. A path that exists relative to the working directory is made absolute."""
    from gridplug.scenario.loader import parse_value

    key, separator, text = setting.partition("=")
    if not (key and separator):
        raise InputError(f"--set {setting}: expected KEY=VALUE, as in time.steps=4")
    value = parse_value(text.strip())
    if isinstance(value, str) and {".", "/", os.sep} & set(value) and os.path.exists(value):
        value = os.path.abspath(value)
    return key.strip(), value


def find_latest_path(path: Path) -> Path:
    """Return the last of `path`, `NAME-2`, `NAME-3` and so on that exists, or else `path`."""
    return [path, *takewhile(Path.exists, _iter_numbered_paths(path))][-1]


@contextmanager
def select_output_path(
    output: Path | None, default_name: str, force: bool, *, is_directory: bool = False
) -> Iterator[tuple[Path, bool]]:
    """Yield the output path of a command, and whether it may be overwritten.

    Without `output` or `force`, the first unused of `default_name`, `NAME-2` and so on is created
    empty, so that a concurrent command selects another. It is removed if it remains empty.
    """
    if output or force:
        yield output or Path(default_name), force
        return
    for path in _iter_numbered_paths(Path(default_name)):
        with convert_write_errors(path), suppress(FileExistsError):
            if not get_partial_path(path).exists():
                path.mkdir() if is_directory else path.touch(exist_ok=False)
                break
    try:
        yield path, True
    finally:
        with suppress(OSError):
            if is_directory:
                path.rmdir()
            elif not path.stat().st_size:
                path.unlink()


def _iter_numbered_paths(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.stem}-{n}{path.suffix}") for n in count(2))


@contextmanager
def show_progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Yield `update(label, completed, total)`. The bar is shown only if stderr is a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("Reading", total=None)
        yield lambda label, completed, total: bar.update(
            task, description=label, completed=completed, total=total
        )
