"""Selects the actual and forecast profiles from a scenario's files and its case's own series."""

from collections.abc import Callable
from typing import NamedTuple

from gridplug.common.text import format_id_list
from gridplug.errors import InputError, prefix_errors
from gridplug.grid import Grid
from gridplug.io.cases.case import Case
from gridplug.io.profile_columns import SHAPE_PREFIX
from gridplug.io.profiles import read_profiles
from gridplug.io.settings import ProfileLayout
from gridplug.scenario.loader import ScenarioFile
from gridplug.scenario.profile_mapping import (
    assign_shapes,
    expand_shapes,
    list_scalable_loads,
    merge_columns,
)
from gridplug.scenario.timeline import Profiles


class ProfileSelection(NamedTuple):
    actual: Profiles | None
    forecast: Profiles | None
    sources: list[Profiles]
    """The parts that must cover the run. The first sets the default time grid."""


def select_profiles(
    scenario: ScenarioFile, case: Case, grid: Grid, add_note: Callable[[str], None]
) -> ProfileSelection:
    """Read the profile files of `scenario`, and merge them by column with the series of `case`."""
    settings = scenario.settings
    files = _read_profile_tables(scenario, grid, add_note)
    parts: dict[str, list[Profiles]] = {}
    for name, case_columns in (("actual", case.actual), ("forecast", case.forecast)):
        file = files.get(name)
        parts[name] = [file] if file else []
        file_columns = file.columns if file else {}
        columns = merge_columns(grid, case_columns or {}, file_columns)
        if from_case := {key: columns[key] for key in columns if key not in file_columns}:
            case_name = settings.grid and settings.grid.case
            parts[name].append(Profiles(f"{case_name} ({name} series)", from_case))
            if file:
                add_note(_describe_merge(name, file))

    actual, forecast = parts["actual"], parts["forecast"]
    if settings.profiles.use_forecast_as_actual:
        if not forecast:
            raise InputError(
                f"{scenario.label}: profiles.use_forecast_as_actual: there is no forecast. "
                "Set profiles.forecast."
            )
        actual = forecast + _select_uncovered(grid, actual, forecast)
    elif "forecast" in files and "actual" not in files:
        if actual:
            actual = actual + _select_uncovered(grid, [files["forecast"]], actual)
        else:
            actual = forecast
            add_note("profiles.actual is not set, so the forecast is used as the actual profile.")
    actual = actual or forecast
    return ProfileSelection(_join_parts(actual), _join_parts(forecast), actual + forecast)


def _describe_merge(name: str, file: Profiles) -> str:
    effects = []
    if replaced_keys := [key for key in file.columns if key != "load_scale"]:
        effects.append(f"sets {format_id_list(replaced_keys)}")
    if "load_scale" in file.columns:
        effects.append("multiplies the case's load series by load_scale")
    return f"profiles.{name} {' and '.join(effects)}. The case supplies all other series."


def _join_parts(parts: list[Profiles]) -> Profiles | None:
    columns = {key: series for part in parts for key, series in part.columns.items()}
    return Profiles(parts[0].label, columns) if parts else None


def _select_uncovered(
    grid: Grid, parts: list[Profiles], preferred: list[Profiles]
) -> list[Profiles]:
    """Return the columns of `parts` for the elements that `preferred` has no series for."""
    covered = {key for part in preferred for key in part.columns}
    load_ids = list_scalable_loads(grid)
    if "load_scale" in covered or covered.issuperset(load_ids):
        covered.update(load_ids, ["load_scale"])
    remaining = (
        Profiles(label, {key: series for key, series in columns.items() if key not in covered})
        for label, columns in parts
    )
    return [part for part in remaining if part.columns]


def _read_profile_tables(
    scenario: ScenarioFile, grid: Grid, add_note: Callable[[str], None]
) -> dict[str, Profiles]:
    """Read `profiles.actual` and `profiles.forecast`, where set, and expand their shapes."""
    settings, label = scenario.settings.profiles, scenario.label
    with prefix_errors(f"{label}: profiles.shapes"):
        assignments = assign_shapes(grid, settings.shapes)
    profiles, column_keys = {}, set[str]()
    for name in ("actual", "forecast"):
        source, file_settings = settings.resolve_source(name)
        if source is None:
            continue
        source_label = f"the DataFrame of profiles.{name}"
        if not hasattr(source, "columns"):
            source = scenario.base_directory / source
            source_label = str(source)
        with prefix_errors(f"{label}: profiles.{name}"):
            columns = read_profiles(source, grid, file_settings, add_note)
        column_keys.update(columns)
        profiles[name] = Profiles(source_label, expand_shapes(columns, assignments))
    for shape in settings.shapes:
        if SHAPE_PREFIX + shape not in column_keys:
            raise InputError(f"{label}: profiles.shapes: no profile has a column '{shape}'")
    # `zone` also applies to the scenario's own times.
    layout_keys = ProfileLayout.model_fields.keys() - {"zone", "dates", "decimal"}
    if not profiles and (unused := settings.model_fields_set & layout_keys):
        key = min(unused).removesuffix("_ns")
        raise InputError(f"{label}: profiles.{key} needs profiles.actual or profiles.forecast")
    return profiles
