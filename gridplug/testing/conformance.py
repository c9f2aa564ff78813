"""Checks a plugin against the contract, for `gridplug check`."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from gridplug.errors import GridplugError, InputError, NoGridError, PluginError, UnknownElementError
from gridplug.grid import Grid
from gridplug.host.factory import import_plugin, instantiate_plugin
from gridplug.host.signature_validation import (
    find_misspelled_hooks,
    find_signature_errors,
    list_hook_names,
)
from gridplug.host.specs import PluginSpec, build_plugin_specs
from gridplug.testing.conformance_cases import CONFORMANCE_CASES, ConformanceCase
from gridplug.testing.grids import five_bus
from gridplug.testing.harness import Harness

Records = dict[str, pd.DataFrame]

_TIME_UNITS = ("s", "ms", "us", "µs", "ns")
_DETERMINISM_HINT = (
    "Draw random numbers from run.rng, never from random, np.random or a generator without a seed. "
    "Read time from state.time or sample.time, sort a set before iterating over it, and keep "
    "mutable state on the instance, not on its class or module."
)
_NOT_RESUMABLE = (
    "A run with this plugin cannot be resumed, because {}. Keep its state in arrays and JSON "
    "values, list derived attributes in `caches`, or define save_state and load_state."
)


class CheckResult(NamedTuple):
    title: str
    outcome: Literal["ok", "failed", "skipped", "note"]
    message: str = ""


def check(plugin: Any, *, grid: Grid | None = None, **settings: Any) -> None:
    """Raise `PluginError` unless `plugin`, a name, a file or a class, conforms to the contract."""
    results = run_conformance_cases(plugin, settings, grid)
    if failures := [result for result in results if result.outcome == "failed"]:
        raise PluginError("\n".join(f"{result.title}: {result.message}" for result in failures))


def run_conformance_cases(
    plugin: Any, settings: Mapping[str, Any] | None = None, grid: Grid | None = None
) -> Iterator[CheckResult]:
    """Run `plugin` in each case that applies to its hooks, then again to test determinism."""
    if not isinstance(plugin, str | Path | type):
        raise InputError("check creates many instances, so pass the class and its settings")
    [source_spec] = build_plugin_specs([plugin], Path.cwd())
    source_spec, grid = replace(source_spec, settings=dict(settings or {})), grid or five_bus()
    spec = replace(source_spec, use=import_plugin(source_spec))
    instance = instantiate_plugin(spec)
    if errors := find_signature_errors(instance) + find_misspelled_hooks(instance):
        yield CheckResult("hooks", "failed", "\n".join(errors))
        return
    hooks = list_hook_names(instance)
    yield CheckResult(f"hooks: {', '.join(hooks)}", "ok")

    cases = [case for case in CONFORMANCE_CASES if not case.hooks or case.hooks.intersection(hooks)]
    basic_case, *other_cases = cases
    result, records = _run_case(spec, grid, basic_case)
    yield result
    if result.outcome == "failed":
        return  # the other cases would repeat this failure
    first_run = {basic_case.title: records}
    with _start_second_run(source_spec, grid, cases) as get_second_run:
        for case in other_cases:
            result, first_run[case.title] = _run_case(spec, grid, case)
            yield result
        differences = _find_differences(first_run, get_second_run())
    message = next((f"{text} {_DETERMINISM_HINT}" for text in differences), "")
    yield CheckResult("the same results on the same seed", "failed" if message else "ok", message)

    for hook, name in (("on_dispatch", "p_mw"), ("on_reserve", "up_mw")):
        if hook in hooks and not any(f"{spec.name}/{name}" in keys for keys in first_run.values()):
            yield CheckResult(hook, "note", "It always returned None, so no result was checked.")


def _run_case(spec: PluginSpec, grid: Grid, case: ConformanceCase) -> tuple[CheckResult, Records]:
    try:
        harness = case.run_case(partial(Harness, spec, grid=grid), grid)
        if harness is None:
            return CheckResult(case.title, "skipped", f"It does not apply to {grid.name}."), {}
        results = harness.finish()
    except GridplugError as error:
        if _is_caused_by(error, NoGridError):
            return CheckResult(case.title, "skipped", "The plugin needs a grid."), {}
        hint = case.hint
        if _is_caused_by(error, UnknownElementError):
            hint = "If the plugin is written for one grid, select it with --grid."
        return CheckResult(case.title, "failed", f"{error}\n{hint}".strip()), {}
    # Durations differ between runs.
    records = {
        key: pd.DataFrame(results[key])
        for key in results
        if key.startswith(f"{spec.name}/") and results.units[key] not in _TIME_UNITS
    }
    if not case.hooks and (reason := harness.unsavable.get(spec.name)):
        return CheckResult(case.title, "note", _NOT_RESUMABLE.format(reason)), records
    return CheckResult(case.title, "ok"), records


def _is_caused_by(error: BaseException | None, cls: type[Exception]) -> bool:
    return error is not None and (isinstance(error, cls) or _is_caused_by(error.__cause__, cls))


def _run_cases_silently(
    source_spec: PluginSpec, grid: Grid, cases: list[ConformanceCase]
) -> dict[str, Records]:
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        spec = replace(source_spec, use=import_plugin(source_spec))
        return {case.title: _run_case(spec, grid, case)[1] for case in cases}


@contextmanager
def _start_second_run(
    source_spec: PluginSpec, grid: Grid, cases: list[ConformanceCase]
) -> Iterator[Callable[[], dict[str, Records]]]:
    """Repeat `cases`, if possible in a process with another hash seed, which reorders sets."""
    if isinstance(source_spec.use, type):
        yield partial(_run_cases_silently, source_spec, grid, cases)
        return
    import loky

    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    executor = loky.ProcessPoolExecutor(1, env={"PYTHONHASHSEED": hash_seed})
    future = executor.submit(_run_cases_silently, source_spec, grid, cases)
    try:
        yield future.result
    finally:
        executor.shutdown(kill_workers=not future.done())


def _find_differences(
    first_run: dict[str, Records], second_run: dict[str, Records]
) -> Iterator[str]:
    for title, records in first_run.items():
        for key in dict.fromkeys([*records, *second_run[title]]):
            first, second = records.get(key), second_run[title].get(key)
            if first is None or second is None:
                yield f"In '{title}', only one of two runs on the same seed recorded {key}."
            elif difference := _describe_difference(first, second):
                yield f"In '{title}', two runs on the same seed differ in {key}: {difference}."


def _describe_difference(first: pd.DataFrame, second: pd.DataFrame) -> str:
    if not first.index.equals(second.index):
        return "the timestamps differ"
    if not first.columns.equals(second.columns):
        return "the columns or their order differ"
    for column in first:
        for time, value, other in zip(first.index, first[column], second[column], strict=True):
            are_floats = isinstance(value, float) and isinstance(other, float)
            if are_floats and abs(value - other) <= 1e-9 * max(abs(value), 1.0):
                continue
            if value != other and not (pd.isna(value) and pd.isna(other)):
                prefix = f"{column} at" if len(first.columns) > 1 else "at"
                label = f"{time:%H:%M}" if isinstance(time, pd.Timestamp) else f"{time:.3f} s"
                return f"{prefix} {label} it was {value!r}, then {other!r}"
    return ""
