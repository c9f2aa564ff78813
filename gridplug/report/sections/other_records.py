"""The last section: results that no other section displays, each rendered by its shape."""

from collections.abc import Iterator, Set

import pandas as pd

from gridplug.report.charts import BLUE, PALETTE, Chart
from gridplug.report.components import (
    CollapsibleGroup,
    Component,
    Heading,
    create_step_chart,
    mark_events,
)
from gridplug.report.sections.dynamics import get_window_axis_title, select_plotted_windows
from gridplug.results import keys
from gridplug.results.analysis.query import ArrayStatistics, ResultsQuery
from gridplug.results.html_components import HtmlTable

_STANDARD_GRID_SPECS = (
    *(keys.GRID_STATUS, keys.GRID_EVENTS, keys.GRID_VM_PU, keys.GRID_VA_DEG),
    *(keys.GRID_P_MW, keys.GRID_Q_MVAR, keys.GRID_P_MAX_MW, keys.GRID_P_FROM_MW),
    *(keys.GRID_LOADING_PERCENT, keys.GRID_LOAD_MW, keys.GRID_UNSERVED_MW),
    *(keys.GRID_ENERGY_MWH, keys.GRID_AVERAGED_PEAK),
)
_STANDARD_DISPATCH_SPECS = (
    *(keys.P_MW, keys.IMBALANCE_MW, keys.WORST_OVERLOAD_MW),
    *(keys.SHED_MW, keys.SPILL_MW),
)
"""Results that the host records for every dispatch."""
_MAX_RESULTS_PER_OWNER = 40
_MAX_EXPANDED_COMPONENTS = 2
_MAX_LINES = 8
_MAX_LINES_WITH_RANGE = 3
_MAX_BARS = 25


def build_other_records_section(
    query: ResultsQuery, displayed_keys: Set[str]
) -> Iterator[Component]:
    """Yield components for the grid and plugin results that are not in `displayed_keys`.

    The results of an owner that also appears in another section are collapsed.
    """
    displayed_keys = {*displayed_keys, *map(str, _STANDARD_GRID_SPECS)}
    window_segments = {"", *map(str, select_plotted_windows(query))}
    groups = []
    for owner in ("grid", *query.plugins):
        owner_keys = [key for key in query.results if key.startswith(f"{owner}/")]
        excluded_keys = set(displayed_keys)
        if "on_dispatch" in query.plugins.get(owner, {}).get("hooks", ()):
            excluded_keys |= {keys.join_key(owner, spec) for spec in _STANDARD_DISPATCH_SPECS}
        remaining_keys = [
            key
            for key in owner_keys
            if key not in excluded_keys and _get_window_segment(key) in window_segments
        ]
        components = list(filter(None, _build_components(query, remaining_keys)))
        has_other_section = any(
            key in displayed_keys and not key.endswith(f"/{keys.ACTIONS}") for key in owner_keys
        )
        if has_other_section and len(components) > _MAX_EXPANDED_COMPONENTS:
            names = list(dict.fromkeys(key.rpartition("/")[2] for key in remaining_keys))
            groups.append(CollapsibleGroup(f"{owner}: {', '.join(names[:12])}", components))
        elif components:
            yield Heading(owner)
            yield from components
    yield from groups


def _get_window_segment(key: str) -> str:
    """Return "3" for "relay/3/actions", and "" for a per-step result."""
    return key.partition("/")[2].rpartition("/")[0]


def _build_components(query: ResultsQuery, result_keys: list[str]) -> Iterator[Component]:
    single_values = []
    for key in result_keys[:_MAX_RESULTS_PER_OWNER]:
        shape = query.results.shapes[key]
        series = query.get_numbers(key) if shape == "number" else query.get_text_series(key)
        if len(series) == 1:
            single_values.append((key, series.iloc[0], query.results.units[key]))
        elif shape == "table":
            frame = query.get_table(key).reset_index(allow_duplicates=True)
            yield HtmlTable(query, key, frame, wide=True, align_decimals=False)
        elif shape == "text":
            yield _build_text_component(query, key, series)
        elif shape == "number":
            chart = _create_chart(query, key, series.index)
            yield mark_events(query, chart.add_line(series, key, BLUE))
        elif statistics := query.get_array_statistics(key):
            yield _build_array_chart(query, key, statistics)
    frame = pd.DataFrame(single_values, columns=["Record", "Value", "Unit"])
    yield HtmlTable(query, "Recorded once", frame, align_decimals=False)
    frame = pd.DataFrame({"Record": result_keys[_MAX_RESULTS_PER_OWNER:]})
    caption = "These are available in the results file and through `gridplug export`."
    yield HtmlTable(query, "Not displayed", frame, caption)


def _create_chart(query: ResultsQuery, key: str, index: pd.Index) -> Chart:
    unit = query.results.units[key]
    if _get_window_segment(key):
        return Chart(key, unit, x_title=get_window_axis_title(query))
    # A result that is missing in some steps is not necessarily constant between its samples.
    is_in_every_step = index.equals(query.step_times)
    return create_step_chart(query, key, unit) if is_in_every_step else Chart(key, unit)


def _build_text_component(query: ResultsQuery, key: str, series: pd.Series) -> Component:
    if series.nunique() > len(PALETTE):
        return HtmlTable(query, key, series.rename("text").reset_index(), wide=True)
    if _get_window_segment(key):
        chart = _create_chart(query, key, series.index)
    else:
        chart = create_step_chart(query, key)
    chart.wide = True
    series = series.groupby(level=0).last()
    # The rarest labels get the highest codes, so that downsampling retains them.
    labels = list(series.value_counts().index)
    codes = series.map({label: code for code, label in enumerate(labels)}).to_frame("")
    chart.add_heatmap(codes, PALETTE[: len(labels)], [label or "(empty)" for label in labels])
    return mark_events(query, chart)


def _build_array_chart(query: ResultsQuery, key: str, statistics: ArrayStatistics) -> Chart:
    by_time, by_id = statistics
    chart, is_single_time = _create_chart(query, key, by_time.index), len(by_time) == 1
    if len(by_id) > (_MAX_BARS if is_single_time else _MAX_LINES):
        count = _MAX_BARS if is_single_time else _MAX_LINES_WITH_RANGE
        chart.caption = f"The {count} of {len(by_id):,} columns with the largest magnitude."
        if not is_single_time:
            chart.add_range(by_time.low, by_time.high, "lowest to highest")
        by_id = by_id.loc[by_id[["low", "high"]].abs().max(axis=1).nlargest(count).index]
    frame = query.read_columns(key, ids=list(by_id.index.unique())).rename(columns=query.get_label)
    if is_single_time:
        return chart.set_bars(frame.iloc[0])
    for name, series in frame.items():
        chart.add_line(series, str(name))
    return mark_events(query, chart)
