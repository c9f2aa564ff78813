"""The heat rates, fuels, start types and reserve products of an RTS-GMLC directory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from gridplug.common.arrays import Floats, Ints
from gridplug.common.timebase import HOUR_NS
from gridplug.grid import CostCurve
from gridplug.grid.production import ProductionData, ReserveProduct, WarmStart
from gridplug.io.cases.rts_gmlc_tables import (
    build_error,
    has_column,
    list_texts,
    parse_column,
    parse_midnights_ns,
    read_series_file,
    read_table,
)
from gridplug.io.tabular.text_table import TextTable

_METRIC_TONS_PER_POUND = 0.45359237e-3


def build_heat_curves(
    gen: TextTable, p_max_mw: Floats, per_mmbtu: Floats, per_mwh: Floats
) -> Iterator[CostCurve]:
    """Yield `per_mmbtu` times each unit's heat input, plus `per_mwh` times its output.

    Heat rates are in Btu/kWh: an average up to the first point, then incremental rates.
    """
    point_count = next(k for k in range(1, 100) if not has_column(gen, f"HR_incr_{k}"))
    fractions = np.column_stack(
        [parse_column(gen, f"Output_pct_{k}", 0.0) for k in range(point_count)]
    )
    rate_names = ["HR_avg_0", *(f"HR_incr_{k}" for k in range(1, point_count))]
    heat_rates = np.column_stack([parse_column(gen, name, 0.0) for name in rate_names])
    for index in range(len(gen)):
        defined = (fractions[index] > 0) | (np.arange(point_count) == 0)
        p_mw = fractions[index, defined] * p_max_mw[index]
        slopes = heat_rates[index, defined] * per_mmbtu[index] / 1000 + per_mwh[index]
        if np.ptp(p_mw) == 0 or not per_mmbtu[index]:
            yield CostCurve((slopes[0],))
            continue
        try:
            yield CostCurve.from_points(p_mw, np.cumsum(np.diff(p_mw, prepend=0.0) * slopes))
        except ValueError as error:
            raise build_error(gen, index, "GEN UID", f"gen:{index + 1}: {error}") from None


def parse_startup_cost(gen: TextTable, start_type: str) -> Floats:
    """Return each unit's cost in $ of a "Hot", "Warm" or "Cold" start."""
    cold_mmbtu = parse_column(gen, "Start Heat Cold MBTU", 0.0)
    heat_mmbtu = parse_column(gen, f"Start Heat {start_type} MBTU", np.nan)
    heat_mmbtu = np.where(np.isnan(heat_mmbtu), cold_mmbtu, heat_mmbtu)
    fuel_cost = heat_mmbtu * parse_column(gen, "Fuel Price $/MMBTU")
    return fuel_cost + parse_column(gen, "Non Fuel Start Cost $", 0.0)


def read_production_data(gen: TextTable, unit_ids: Sequence[str]) -> dict[str, ProductionData]:
    """Return the data of each unit by id, or none if the table has no fuels."""
    if not has_column(gen, "Fuel"):
        return {}
    co2_t_per_mmbtu = parse_column(gen, "Emissions CO2 Lbs/MMBTU", 0.0) * _METRIC_TONS_PER_POUND
    curves = build_heat_curves(
        gen, parse_column(gen, "PMax MW"), co2_t_per_mmbtu, np.zeros(len(gen))
    )
    cold_cost = parse_startup_cost(gen, "Cold")
    # A start type applies until the start time of the next colder type.
    start_types = [
        (parse_column(gen, f"Start Time {colder} Hr", 0.0), parse_startup_cost(gen, start_type))
        for start_type, colder in (("Hot", "Warm"), ("Warm", "Cold"))
    ]
    return {
        unit_ids[index]: ProductionData(
            fuel,
            curve if co2_t_per_mmbtu[index] else None,
            tuple(
                WarmStart(float(max_off_h[index]), float(cost[index] / cold_cost[index]))
                for max_off_h, cost in start_types
                if max_off_h[index] > 0 and 0 <= cost[index] < cold_cost[index]
            ),
        )
        for index, (fuel, curve) in enumerate(zip(list_texts(gen, "Fuel"), curves, strict=True))
    }


def read_reserve_products(
    table: TextTable,
    unit_ids: Sequence[str],
    unit_areas: Sequence[str],
    unit_categories: Sequence[str],
    series_paths: Mapping[str, Path | None],
) -> Iterator[ReserveProduct]:
    """Yield the products of `reserves.csv`, each with its series from `series_paths` if any."""
    response_s = parse_column(table, "Timeframe")
    requirement_mw = parse_column(table, "Requirement")
    names = ("Reserve Product", "Direction", "Eligible Regions", "Eligible Device SubCategories")
    records = zip(*(list_texts(table, name) for name in names), strict=True)
    for index, (name, direction, regions, categories) in enumerate(records):
        if direction.lower() not in ("up", "down"):
            raise build_error(table, index, "Direction", f"'{direction}' is neither Up nor Down")
        eligible_ids = tuple(
            unit_id
            for unit_id, area, category in zip(unit_ids, unit_areas, unit_categories, strict=False)
            if area in _split_tuple(regions) and category in _split_tuple(categories)
        )
        path = series_paths.get(name)
        yield ReserveProduct(
            name,
            "up" if direction.lower() == "up" else "down",
            float(response_s[index]) / 60,
            eligible_ids,
            float(requirement_mw[index]),
            *(_read_requirements(path, name) if path else (np.empty(0, np.int64), np.empty(0))),
        )


def _split_tuple(text: str) -> list[str]:
    return [item.strip() for item in text.strip("() ").split(",")]


def _read_requirements(path: Path, name: str) -> tuple[Ints, Floats]:
    """Read an hourly series, which has one record for each hour or for each day."""
    table = read_table(path, "Year")
    if has_column(table, "Period"):
        table, time_ns = read_series_file(path, 3600.0)
        return time_ns, parse_column(table, name)
    series_mw = np.column_stack([parse_column(table, str(hour)) for hour in range(1, 25)])
    time_ns = parse_midnights_ns(table)[:, None] + HOUR_NS * np.arange(24)
    order = np.argsort(time_ns, axis=None, kind="stable")
    return time_ns.ravel()[order], series_mw.ravel()[order]
