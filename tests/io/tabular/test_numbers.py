import numpy as np
import pytest

from tests.io.files import ProfileFile, format_hourly_csv


def format_column(*cells, name="gen:1", separator=";"):
    return format_hourly_csv(name, *(f'"{cell}"' for cell in cells), separator=separator)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "1,200"], [1234.5, 1200]),
        (["1.234,5", "1.200"], [1234.5, 1200]),
        (["1,200", "0,5"], [1.2, 0.5]),
        (["1.200", "0.125"], [1.2, 0.125]),
        (["1,200", "1,000,000"], [1200, 1e6]),
        (["1\u00a0234,5", "1\u202f200"], [1234.5, 1200]),
        (["1'234.5", "1\u2019200"], [1234.5, 1200]),
        (["\u221212.5", "(3)", "4.5-", "+6"], [-12.5, -3, -4.5, 6]),
        (["1,5E+02", "2e-1", ",5"], [150, 0.2, 0.5]),
        (["\uff11\uff12.5", " 7 "], [12.5, 7]),
        (["500 kW", "1500 kW"], [0.5, 1.5]),
        (["97.600", "120.250"], [97.6, 120.25]),  # 97,600 MW is implausible for this grid
    ],
)
def test_read_profiles_parses_number_formats(tmp_path, separator, cells, expected):
    assert ProfileFile(tmp_path).read_values(format_column(*cells, separator=separator)) == {
        "gen:1": expected
    }


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"),
    [("1.234", ";", 1.234, 1234), ("1,234", ";", 1234, 1.234), ("1,234", ",", 1234, 1.234)],
)
def test_ambiguous_number_requires_decimal_setting(tmp_path, cell, separator, point, comma):
    profiles = ProfileFile(tmp_path)
    message = profiles.read_error(format_column("900", cell, separator=separator))
    assert f"line 3, column 'gen:1': '{cell}' could be 1234 or 1.234" in message
    assert 'decimal = "point" or "comma"' in message
    assert profiles.read_values(decimal="point")["gen:1"] == [900, point]
    assert profiles.read_values(decimal="comma")["gen:1"] == [900, comma]


def test_point_is_decimal_in_comma_separated_file(tmp_path):
    assert ProfileFile(tmp_path).read_values(format_hourly_csv("gen:1", "1.234")) == {
        "gen:1": [1.234]
    }


def test_decimal_separator_is_inferred_across_columns(tmp_path):
    text = format_hourly_csv("gen:1;load_scale", "1.200;1,025", separator=";")
    assert ProfileFile(tmp_path).read_values(text) == {"gen:1": [1200], "load_scale": [1.025]}


def test_mixed_decimal_separators_raise(tmp_path):
    message = ProfileFile(tmp_path).read_error(format_column("12,5", "13.5"))
    assert "line 3" in message
    assert "decimal comma, as in '12,5' on line 2" in message


@pytest.mark.parametrize("cell", ["about 5", "1,23,4", "1 2", "inf", "1e999", "5%", "0x10", "TRUE"])
def test_non_numeric_cell_raises_with_location(tmp_path, cell):
    assert f"line 3, column 'gen:1': '{cell}'" in ProfileFile(tmp_path).read_error(
        format_column("1", cell)
    )


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("load_scale", ["85%", "110 %"], [0.85, 1.1]),
        ("load_scale (%)", ["85", "110"], [0.85, 1.1]),
        ("gen:1 [kW]", ["500"], [0.5]),
        ("gen_1_GW", ["0.1"], [100]),
    ],
)
def test_explicit_units_are_converted(tmp_path, name, cells, expected):
    (actual,) = ProfileFile(tmp_path).read_values(format_column(*cells, name=name)).values()
    assert actual == pytest.approx(expected)


def test_incompatible_or_inconsistent_units_raise(tmp_path):
    profiles = ProfileFile(tmp_path)
    assert "'MWh' is not one of MW" in profiles.read_error(format_hourly_csv("gen:1 (MWh)", 1))
    assert "'MW' is not one of pu" in profiles.read_error(format_hourly_csv("load_scale (MW)", 1))
    assert "lacks the '%'" in profiles.read_error(format_hourly_csv("load_scale", "85%", "0.9"))


@pytest.mark.parametrize("separators", [",.", ".,", " ,", "'."])
def test_random_numbers_round_trip_in_each_convention(tmp_path, separators):
    values = (np.random.default_rng(1).normal(size=24) * 10.0 ** (np.arange(24) % 8)).round(3)
    cells = [f"{value:,.3f}".translate(str.maketrans(",.", separators)) for value in values]
    assert ProfileFile(tmp_path).read_values(format_column(*cells))["gen:1"] == values.tolist()
