"""The event log at the top of the report."""

from collections.abc import Iterator
from itertools import islice

import pandas as pd

from gridplug.results import keys
from gridplug.results.analysis.formatting import format_number, format_time
from gridplug.results.analysis.key_figures import KeyFigures
from gridplug.results.analysis.query import ResultsQuery

_MAX_ENTRIES = 14
_RESERVED_ENTRIES = 3  # first step, peak load and last step

_Entry = tuple[pd.Timestamp | float, str]
"""A timestamp, or seconds into a recording, and a description."""


def build_event_log(figures: KeyFigures) -> list[tuple[str, str]]:
    """Return the formatted time and description of the main events and actions, in time order."""
    query, step_times = figures.query, figures.query.step_times
    entries = [*_describe_events(query), *_describe_recorded_extremes(query)]
    for name in query.actors:
        entries += _describe_actions(query, name)
    # These groups have lower priority: each is included only if all of its entries fit.
    for group in (
        _describe_security_changes(figures),
        _describe_peak_risk(query),
        _describe_commitment_changes(query),
    ):
        optional_entries = list(islice(group, _MAX_ENTRIES))
        if len(entries) + len(optional_entries) <= _MAX_ENTRIES - _RESERVED_ENTRIES:
            entries += optional_entries
    if (demand_mw := figures.demand_mw) is not None and (peak := figures.peak_demand_mw):
        if peak.value > demand_mw.min():
            entries.append((peak.location, f"Demand peaks at {format_number(peak.value)} MW."))
        text = f"The run starts, with {format_number(demand_mw.iloc[0])} MW of demand."
        entries.insert(0, (step_times[0], text))
    if len(step_times) > 1:
        is_finished = query.results.status == "finished"
        entries.append((step_times[-1], "Last step." if is_finished else "Last completed step."))
    entries.sort(key=lambda entry: getattr(entry[0], "value", entry[0]))
    log = [
        (format_time(time, step_times) if isinstance(time, pd.Timestamp) else f"{time:.2f} s", text)
        for time, text in entries
    ]
    if len(log) > _MAX_ENTRIES:
        log[_MAX_ENTRIES - 2 : -1] = [("", f"And {len(log) - _MAX_ENTRIES + 1:,} more.")]
    return log


def _describe_events(query: ResultsQuery) -> Iterator[_Entry]:
    windows_by_time = {window.get("time"): window for window in query.windows.values()}
    for event in query.get_table(keys.GRID_EVENTS).itertuples():
        text = event.event.replace("_", " ").capitalize()
        text += f" of {query.get_label(event.element)}." if event.element else "."
        if (window := windows_by_time.pop(event.Index, None)) and window["outcome"] != "failed":
            text += f" {window['outcome'].capitalize()}"
            if pd.notna(window["lowest_hz"]):
                text += f", with frequency from {window['lowest_hz']:.2f}"
                text += f" to {window['highest_hz']:.2f} Hz"
            text += "."
        yield event.Index, text


def _describe_recorded_extremes(query: ResultsQuery) -> Iterator[_Entry]:
    for index, window in query.windows.items():
        if "time" not in window and pd.notna(window["lowest_hz"]):
            f_hz = query.get_numbers(keys.PMU, index, keys.F_COI_HZ)
            yield f_hz.idxmin(), f"Frequency is lowest, at {f_hz.min():.3f} Hz."
            yield f_hz.idxmax(), f"Frequency is highest, at {f_hz.max():.3f} Hz."


def _describe_actions(query: ResultsQuery, name: str) -> Iterator[_Entry]:
    """Yield one entry for each action type in each window, and one for its per-step actions."""
    actions = query.get_actions(name)
    if actions.empty:
        return
    for (window, action), group in actions.groupby(["window", "action"], dropna=False, sort=False):
        first = group.iloc[0]
        if action != "shed":
            text = f"{str(action).replace('_', '-')} of {query.get_label(first.element)}"
        elif group.mw.notna().any():
            text = f"{format_number(group.mw.sum())} MW of shedding"
        else:
            text = "shedding"
        if pd.isna(window):
            time = first.time
        elif "time" in query.windows[window]:
            time = query.windows[window]["time"]
            text += f" {first.t_s:.2f} s later"
        else:
            time = first.t_s
        if len(group) > 1:
            text += f", in {len(group):,} actions from then on"
        yield time, f"{query.actors[name]} requests {text}."


def _describe_security_changes(figures: KeyFigures) -> Iterator[_Entry]:
    for name in figures.query.list_active_instances(keys.WORST_OVERLOAD_MW, hook="on_dispatch"):
        mask = figures.compute_insecure_mask(name)
        for time, is_insecure in mask[mask != mask.shift(fill_value=False)].items():
            yield (
                time,
                f"The dispatch is {'not N-1 secure' if is_insecure else 'N-1 secure again'}.",
            )


def _describe_peak_risk(query: ResultsQuery) -> Iterator[_Entry]:
    for name in query.risk_instances[:1]:
        k_next = query.get_numbers(name, keys.K_NEXT)
        if k_next.max() > max(k_next.min(), 1e-4):
            text = f"Risk peaks: the next outage is expected to shed {k_next.max():.1%} of load."
            yield k_next.idxmax(), text


def _describe_commitment_changes(query: ResultsQuery) -> Iterator[_Entry]:
    event_elements = set(query.get_table(keys.GRID_EVENTS).element)
    for name in query.list_active_instances(keys.COMMITTED, hook="on_reserve"):
        if commitment := query.get_array_statistics(name, keys.COMMITTED):
            switched = commitment.by_id.index[commitment.by_id.low < commitment.by_id.high]
            unit_ids = [unit for unit in switched if unit not in event_elements][:_MAX_ENTRIES]
            committed = query.read_columns(name, keys.COMMITTED, ids=unit_ids)
            for unit_id, changes in committed.diff().items():
                label = query.get_label(str(unit_id))
                for time, change in changes[changes.abs() > 0].items():
                    yield time, f"{label} {'starts' if change > 0 else 'stops'}."
