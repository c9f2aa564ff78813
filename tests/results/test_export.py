import csv

import numpy as np
import pandas as pd
import pytest

from gridplug import InputError
from gridplug.common.timebase import HOUR_NS, to_timestamp_ns
from gridplug.results.export import export
from gridplug.results.store import ResultsStore

START_NS = to_timestamp_ns("2026-07-01")


def build_results(*records):
    """Return results with each `(key, values[, unit])` recorded at hourly steps."""
    store = ResultsStore.create_empty(None)
    with store.finalize_on_exit():
        for key, values, *unit in records:
            for hour, value in enumerate(values):
                if key.startswith("pmu/"):
                    store.recorder.add_record(key, hour * 10**8, value, *unit, axis="t_s")
                else:
                    store.recorder.add_record(key, START_NS + hour * HOUR_NS, value, *unit)
    return store.get_results()


def read_cells(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.fixture(scope="module")
def results():
    return build_results(
        ("dispatch/p_mw", [{"gen:1": 0.1 + 0.2, "gen:2": -5}, {"gen:1": np.nan, "gen:2": 7}], "MW"),
        ("grid/status", ["ok", "diverged"]),
        ("reserve/committed", [{"gen:1": True}, {"gen:1": False}]),
        ("risk/overloads", [[], [{"branch": "line:7", "mw": 3.5}, {"branch": "line:8"}]]),
        ("relay/actions", [[], []]),
        ("pmu/0/f_coi_hz", [60.0, 59.9], "Hz"),
    )


def test_export_csv_writes_one_file_per_result_and_unit_table(results, tmp_path):
    paths = export(results, tmp_path / "new" / "out", "csv")
    assert sorted(paths) == sorted((tmp_path / "new" / "out").iterdir())
    tables = {path.name: read_cells(path) for path in paths}
    assert len(tables) == len(results) + 1
    assert tables["units.csv"][:2] == [
        ["result", "unit", "file"],
        ["dispatch/p_mw", "MW", "dispatch.p_mw.csv"],
    ]
    assert tables["dispatch.p_mw.csv"] == [
        ["time", "gen:1", "gen:2"],
        ["2026-07-01 00:00:00Z", "0.30000000000000004", "-5"],
        ["2026-07-01 01:00:00Z", "", "7"],
    ]
    assert tables["pmu.0.f_coi_hz.csv"] == [["t_s", "f_coi_hz"], ["0", "60"], ["0.1", "59.9"]]
    assert [row[1:] for row in tables["risk.overloads.csv"][1:]] == [
        ["line:7", "3.5"],
        ["line:8", ""],
    ]
    assert tables["relay.actions.csv"] == [["time"]]


def test_export_parquet_round_trips(results, tmp_path):
    units, *paths = export(results, tmp_path, "parquet")
    assert pd.read_parquet(units)["unit"].to_dict() == results.units
    for key, path in zip(results, paths, strict=True):
        table, expected = pd.read_parquet(path), pd.DataFrame(results[key])
        assert table.index.equals(expected.index)
        assert table.set_axis(expected.columns, axis=1).equals(expected)


def test_export_csv_escapes_formulas(tmp_path):
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " \t=1", "a;=1+1", 'Süd, "b"\nc', "a-b"]
    results = build_results(("=p/text", texts, "=unit"), ("p/array", [{"=id": -1.0}]))
    units, text_path, array_path = export(results, tmp_path, "csv")
    expected = [*("'" + text for text in texts[:4]), " \t'=1", "a;'=1+1", *texts[6:]]
    assert [row[1] for row in read_cells(text_path)[1:]] == expected
    assert text_path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert read_cells(units)[1][:2] == ["'=p/text", "'=unit"]
    assert [row[1] for row in read_cells(array_path)] == ["'=id", "-1"]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_export_handles_mixed_types_and_time_column(tmp_path, format):
    results = build_results(("p/log", [[{"time": 1, "v": 2.5}, {"time": 2, "v": "high"}]]))
    _, path = export(results, tmp_path, format)
    table = pd.read_csv(path, index_col=0) if format == "csv" else pd.read_parquet(path)
    assert table.to_dict("list") == {"time-2": [1, 2], "v": ["2.5", "high"]}


def test_export_maps_any_key_to_unique_file_in_output_directory(tmp_path):
    keys = ["../../up", "a\\..\\b", "c:/d", "units", "p/X", "p/x", "con/x", "p/" + "é" * 300]
    results = build_results(*((key, [float(index)]) for index, key in enumerate(keys)))
    output_directory = tmp_path / "a" / "b" / "out"
    paths = export(results, output_directory, "csv")
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(paths)
    assert {path.parent for path in paths} == {output_directory}
    assert len({path.name.lower() for path in paths}) == len(keys) + 1
    assert [read_cells(path)[1][1] for path in paths[1:]] == [str(n) for n in range(len(keys))]
    assert not any(path.name.startswith("con.") for path in paths)


def test_export_overwrites_only_with_force(results, tmp_path):
    output_directory, existing = tmp_path / "out", tmp_path / "existing.csv"
    output_directory.mkdir()
    existing.write_text("existing")
    (output_directory / "grid.status.csv").symlink_to(existing)
    with pytest.raises(InputError, match=r"grid\.status\.csv exists.*--force"):
        export(results, output_directory, "csv")
    assert len(list(output_directory.iterdir())) == 1
    export(results, output_directory, "csv", force=True)
    assert read_cells(output_directory / "grid.status.csv")[1][1] == "ok"
    assert existing.read_text() == "existing"
    with pytest.raises(InputError, match="cannot export to this directory"):
        export(results, existing, "csv", force=True)
