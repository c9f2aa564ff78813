"""The terminal summary of a run: key figures, alerts and notes."""

import textwrap
from collections.abc import Iterator

import pandas as pd

from gridplug.common.text import format_count
from gridplug.results import keys
from gridplug.results.analysis.alerts import find_alerts
from gridplug.results.analysis.formatting import RATING_NUMERALS, format_number, format_value_counts
from gridplug.results.analysis.key_figures import (
    CONSTRAINT_TOLERANCE,
    POWER_TOLERANCE_MW,
    KeyFigures,
)
from gridplug.results.analysis.query import ResultsQuery
from gridplug.results.storage.reader import ResultsReader

_MAX_WINDOW_LINES = 10
_MAX_STATUS_VALUES = 5


def format_summary(results: ResultsReader) -> str:
    """Return the multi-line summary that `gridplug run` prints."""
    figures = KeyFigures(ResultsQuery(results))
    entries = list(_iter_entries(figures))
    label_width = max([12, *(len(label) for label, _ in entries)])
    lines = [results.title, *(f"  {label:{label_width}} {text}" for label, text in entries)]
    messages = [f"Attention: {alert.text}" for alert in find_alerts(figures)]
    messages += [f"Note: {note}" for note in figures.query.notes]
    for message in messages:
        lines += textwrap.wrap(message, 100, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(lines)


def _iter_entries(figures: KeyFigures) -> Iterator[tuple[str, str]]:
    """Yield the label and text of each line."""
    query = figures.query
    if len(query.step_times):
        yield from _describe_grid(figures)
    if len(query.windows) > _MAX_WINDOW_LINES:
        outcomes = pd.Series(
            [window.get("outcome", "recorded") for window in query.windows.values()]
        )
        text = format_value_counts(outcomes)
        if pd.notna(min_hz := figures.frequency_range_hz[0]):
            text += f"; down to {min_hz:.3f} Hz"
        yield "windows", text
    else:
        yield from _describe_windows(query)
    if len(cases := query.get_table(keys.WHATIF_SCREEN)):
        text = format_value_counts(cases.outcome)
        if cases.nadir_hz.notna().any():
            text += f"; down to {cases.nadir_hz.min():.3f} Hz"
        yield "what if", text
    for name in query.plugins:
        yield name, "; ".join(_describe_plugin(figures, name))


def _describe_grid(figures: KeyFigures) -> Iterator[tuple[str, str]]:
    status = figures.query.get_text_series(keys.GRID_STATUS)
    first, last = (f"{time:%Y-%m-%d %H:%M}" for time in status.index[[0, -1]])
    yield "steps", f"{len(status):,} from {first} to {last} UTC: {format_value_counts(status)}"
    if figures.voltage_range_pu is None:
        return
    min_pu, max_pu = figures.voltage_range_pu
    clauses = [f"voltage {min_pu:.3f} to {max_pu:.3f} pu"]
    if (peak := figures.peak_loading_percent) and peak.value > 0:
        clauses.append(f"highest loading {peak.value:.0f}% on {peak.location}")
    query = figures.query
    peak_percent = query.get_table(keys.GRID_AVERAGED_PEAK).loading_percent.max()
    if peak and peak_percent > peak.value + 0.5:
        clauses.append(f"{peak_percent:.0f}% before averaging")
    clauses.append(f"{figures.unserved_mwh:,.1f} MWh unserved")
    if len(excess_mw := figures.excess_output.excess_mw):
        clauses.append(f"output up to {format_number(excess_mw.max())} MW above a unit's maximum")
    yield "grid", "; ".join(clauses)
    if energy := query.get_array_statistics(keys.GRID_ENERGY_MWH):
        total_mwh = energy.by_time.total
        text = f"{total_mwh.min():,.1f} to {total_mwh.max():,.1f} MWh"
        yield "storage", f"{text}; {total_mwh.iloc[-1]:,.1f} MWh at the end"
    if len(actions := query.get_table(keys.GRID, keys.ACTIONS)):
        yield "actions", format_value_counts(actions.action)
    for text in _describe_constraints(query, keys.GRID):
        yield "constraints", text


def _describe_constraints(query: ResultsQuery, name: str) -> Iterator[str]:
    if len(records := query.get_table(name, keys.CONSTRAINTS)):
        violated_count = records["name"][records.violation > CONSTRAINT_TOLERANCE].nunique()
        constraints = format_count(records["name"].nunique(), "contributed constraint")
        yield f"{violated_count:,} of {constraints} violated"


def _describe_windows(query: ResultsQuery) -> Iterator[tuple[str, str]]:
    for index, window in query.windows.items():
        frequency_range = f"{window['lowest_hz']:.3f} to {window['highest_hz']:.3f} Hz"
        if "events" in window:
            text = f"{window['events']} at {window['time']:%Y-%m-%d %H:%M:%S}: {window['outcome']}"
            if window["lowest_hz"] > 0:
                text += f", {frequency_range}"
            yield f"window {index}", text
        else:
            frame_count = len(query.get_numbers(keys.PMU, index, keys.F_COI_HZ))
            yield "frames", f"{frame_count:,}, from {frequency_range}"


def _describe_plugin(figures: KeyFigures, name: str) -> Iterator[str]:
    query = figures.query
    if query.plugins[name]["shadow"]:
        yield "shadow"
    if 0 < (status := query.get_text_series(name, keys.STATUS)).nunique() <= _MAX_STATUS_VALUES:
        yield format_value_counts(status)
    yield from _describe_dispatch(figures, name)
    yield from _describe_constraints(query, name)
    if "on_reserve" in query.plugins[name]["hooks"] and (
        reserve := query.get_array_statistics(name, keys.UP_MW)
    ):
        total_mw = reserve.by_time.total
        yield f"reserve {total_mw.min():,.0f} to {total_mw.max():,.0f} MW"
    if query.has_result(name, keys.K_NEXT) and pd.notna(
        rating := figures.compute_worst_rating(name)
    ):
        yield f"worst rating {RATING_NUMERALS.get(rating, rating)}"
        if len(worst_mw := query.get_numbers(name, keys.WORST_MW)) and worst_mw.notna().all():
            yield f"one outage could shed {format_number(worst_mw.max())} MW"
    if action_count := len(query.get_actions(name)):
        yield format_count(action_count, "action")
    if failure_count := len(query.get_table(name, keys.FAILURES)):
        yield format_count(failure_count, "failure")
    if len(duration_s := query.get_numbers(keys.TIMING, name)):
        yield f"{duration_s.sum():.2f} s"


def _describe_dispatch(figures: KeyFigures, name: str) -> Iterator[str]:
    query = figures.query
    cost, step_count = query.get_numbers(name, keys.ENERGY_COST), len(query.step_times)
    if cost.any():
        coverage = f" in {len(cost):,} of {step_count:,} steps" if len(cost) < step_count else ""
        yield f"energy cost ${figures.compute_energy_cost(name):,.0f}{coverage}"
    if query.get_numbers(name, keys.STARTUP_COST).any():
        yield f"total cost ${query.get_numbers(name, keys.TOTAL_COST).sum():,.0f}"
    if prices := query.get_array_statistics(name, keys.LMP_ENERGY):
        yield f"mean price {prices.by_time['mean'].mean():,.2f} $/MWh"
    if (curtailed_mwh := query.get_numbers(name, keys.CURTAILED_MWH).sum()) >= 0.05:
        yield f"{curtailed_mwh:,.1f} MWh curtailed"
    # Costs are comparable only together with these violations, and shadows have no alert for them.
    labels = {
        keys.WORST_OVERLOAD_MW: "N-1 overload",
        keys.SHED_MW: "shed",
        keys.LOAD_AT_RISK_MW: "load at risk",
    }
    if query.has_ac_verdict(name):
        del labels[keys.WORST_OVERLOAD_MW]
    for spec, label in labels.items():
        if len(cost) and (max_mw := query.get_numbers(name, spec).max()) > POWER_TOLERANCE_MW:
            yield f"{label} up to {format_number(max_mw)} MW"
