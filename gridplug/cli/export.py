"""`gridplug export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gridplug.cli.options import ForceOption, select_output_path


class FormatChoice(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


def export_results(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A results file.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIRECTORY", help="Default: an unused name in this directory."
        ),
    ] = None,
    format: Annotated[FormatChoice, typer.Option(case_sensitive=False)] = FormatChoice.CSV,
    force: ForceOption = False,
) -> None:
    """Write each result as a CSV or Parquet table, and one table of their units."""
    from gridplug.results.export import export
    from gridplug.results.mapping import open_results

    results = open_results(file)
    default_name = f"{file.stem}-{format}"
    with select_output_path(output, default_name, force, is_directory=True) as (output, overwrite):
        paths = export(results, output, format.value, overwrite)
    if results.status != "finished":
        print(
            f"note: this run's status is '{results.status}', so steps may be missing.",
            file=sys.stderr,
        )
    print(f"Wrote {len(paths)} files to {output}.")
