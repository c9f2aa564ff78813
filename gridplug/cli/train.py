"""`gridplug train`."""

import runpy
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import typer

from gridplug.cli.options import (
    ForceOption,
    ScenarioArgument,
    SchedulerOption,
    SetOption,
    WorkersOption,
    parse_settings,
    show_progress_bar,
)
from gridplug.errors import InputError


def train_plugin(
    scenario: ScenarioArgument,
    plugin: Annotated[str, typer.Argument(metavar="PLUGIN", help="The instance to train.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: its `model` setting."),
    ] = None,
    architecture: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME", help="Train this torch module, or the one that it builds."
        ),
    ] = None,
    base: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Fine-tune this model.")
    ] = None,
    results: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use the operating points of this results file."),
    ] = None,
    keep_data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the labeled data set.")
    ] = None,
    samples: Annotated[int | None, typer.Option(min=3, help="Number of samples to label.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Maximum number of epochs.")] = None,
    scheduler: SchedulerOption = None,
    workers: WorkersOption = None,
    settings: SetOption = None,
    force: ForceOption = False,
) -> None:
    """Train a plugin's surrogate for a scenario, and write its model file."""
    from gridplug.workflows.train import train

    start_s = perf_counter()
    with show_progress_bar() as update_bar:
        model = train(
            scenario,
            plugin,
            output,
            architecture=load_architecture(architecture) if architecture else None,
            base=base,
            results=results,
            keep_data=keep_data,
            samples=samples,
            epochs=epochs,
            workers=workers,
            scheduler=scheduler,
            overrides=parse_settings(settings),
            force=force,
            progress=update_bar,
        )
    print("Scores on held-out data:")
    for name, score in model.scores.items():
        print(f"  {name}: {score:.6g}" if isinstance(score, float) else f"  {name}: {score}")
    print(f"Wrote {model.path} in {perf_counter() - start_s:.1f} s.")


def load_architecture(option: str) -> Any:
    """Execute the file of `option`, which is FILE.py:NAME, and return its global NAME."""
    from gridplug.host.factory import describe_exception

    path, _, name = option.rpartition(":")
    if not (path.lower().endswith(".py") and name.isidentifier()):
        raise InputError(f"--architecture {option}: expected FILE.py:NAME, as in net.py:build")
    if not Path(path).is_file():
        raise InputError(f"--architecture {option}: no such file")
    try:
        namespace = runpy.run_path(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"--architecture {option}: it {describe_exception(error)}") from error
    if namespace.get(name) is None:
        raise InputError(f"--architecture {option}: {path} does not define '{name}'")
    return namespace[name]
