"""The reserve section: scheduled and used reserve, and unit commitment."""

from collections.abc import Iterator

import pandas as pd

from gridplug.report.charts import BLACK, BLUE, GRAY, GREEN, LIGHT_GRAY, RED, Chart
from gridplug.report.components import (
    Component,
    create_step_chart,
    mark_events,
    read_largest_units,
)
from gridplug.results import keys
from gridplug.results.analysis.key_figures import POWER_TOLERANCE_MW
from gridplug.results.analysis.query import ArrayStatistics, ResultsQuery

_MAX_HEATMAP_ROWS = 24
_DISPLAYED_SPECS = (keys.UP_MW, keys.DOWN_MW, keys.REQUIRED_MW, keys.COMMITTED)


def iter_displayed_keys(query: ResultsQuery) -> Iterator[str]:
    """Yield the keys of the plugin results that the reserve section displays."""
    for name, _ in _iter_reserve_instances(query):
        yield from query.iter_conforming_keys(name, _DISPLAYED_SPECS)
        if dispatch_instance := _find_reserve_usage_instance(query):
            yield from query.iter_conforming_keys(dispatch_instance, [keys.RESERVE_USED_MW])


def build_reserve_section(query: ResultsQuery) -> Iterator[Component]:
    """Yield the total reserve, reserve by unit and commitment of each active reserve plugin."""
    for name, up_reserve in _iter_reserve_instances(query):
        yield mark_events(query, _build_total_chart(query, name, up_reserve))
        chart = create_step_chart(query, "Reserve by unit", "MW", f"Upward, from {name}.")
        color_order = list(read_largest_units(query, keys.GRID_P_MW))
        chart.add_stacked_areas(read_largest_units(query, name, keys.UP_MW), color_order)
        yield mark_events(query, chart)
        if commitment := query.get_array_statistics(name, keys.COMMITTED):
            yield mark_events(query, _build_commitment_chart(query, name, commitment))


def _iter_reserve_instances(query: ResultsQuery) -> Iterator[tuple[str, ArrayStatistics]]:
    for name in query.list_active_instances(keys.UP_MW, hook="on_reserve"):
        if up_reserve := query.get_array_statistics(name, keys.UP_MW):
            yield name, up_reserve


def _find_reserve_usage_instance(query: ResultsQuery) -> str | None:
    return next(iter(query.list_active_instances(keys.RESERVE_USED_MW, hook="on_dispatch")), None)


def _build_total_chart(query: ResultsQuery, name: str, up_reserve: ArrayStatistics) -> Chart:
    caption = "Reserve is used when a unit is dispatched above its maximum minus its reserve."
    chart = create_step_chart(query, "Scheduled and used reserve", "MW", caption)
    output = query.get_array_statistics(keys.GRID_P_MW)
    capacity = query.get_array_statistics(keys.GRID_P_MAX_MW)
    if output and capacity:
        headroom_mw = capacity.by_time.total - output.by_time.total
        chart.add_line(headroom_mw.where(headroom_mw >= 0), "total headroom", GRAY, width=1.2)
    chart.add_line(up_reserve.by_time.total, "upward", BLUE, width=2.4)
    required_mw = query.get_numbers(name, keys.REQUIRED_MW)
    chart.add_line(required_mw, "required", BLACK, dash="dot", width=1.2)
    down_reserve = query.get_array_statistics(name, keys.DOWN_MW)
    if down_reserve and down_reserve.by_time.total.max() > POWER_TOLERANCE_MW:
        chart.add_line(down_reserve.by_time.total, "downward", GREEN)
    return chart.add_line(_compute_used_reserve_mw(query, name), "used", RED)


def _build_commitment_chart(query: ResultsQuery, name: str, commitment: ArrayStatistics) -> Chart:
    online_fraction = commitment.by_id["mean"]
    switched = online_fraction[(online_fraction > 0) & (online_fraction < 1)]
    unit_ids = list((switched - 0.5).abs().nsmallest(_MAX_HEATMAP_ROWS).index)
    always_online_count = (online_fraction == 1).sum()
    caption = f"Of {len(online_fraction):,} units, {always_online_count:,} were always online."
    chart = create_step_chart(query, "Units that started or stopped", caption=caption, wide=True)
    codes = query.read_columns(name, keys.COMMITTED, ids=unit_ids).rename(columns=query.get_label)
    return chart.add_heatmap(codes, (LIGHT_GRAY, GREEN), ("off", "on"))


def _compute_used_reserve_mw(query: ResultsQuery, name: str) -> pd.Series:
    """Return the used reserve that the dispatch recorded, or else derive it from unit output."""
    if dispatch_instance := _find_reserve_usage_instance(query):
        return query.get_numbers(dispatch_instance, keys.RESERVE_USED_MW)
    results, totals_mw = query.results, []
    schedule_mw = results[keys.join_key(name, keys.UP_MW)]
    schedule_mw = schedule_mw[~schedule_mw.index.duplicated("last")]
    for p_mw, p_max_mw in zip(
        results.iter_chunks(keys.GRID_P_MW.name),
        results.iter_chunks(keys.GRID_P_MAX_MW.name),
        strict=True,
    ):
        up_mw = schedule_mw.reindex(p_mw.index, method="ffill")
        used_mw = (p_mw + up_mw - p_max_mw).clip(0, up_mw).where(p_max_mw > 0, 0.0)
        totals_mw.append(used_mw.sum(axis=1, min_count=1))
    return pd.concat(totals_mw)
