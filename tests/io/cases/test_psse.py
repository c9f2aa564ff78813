import numpy as np
import powerio
import pytest

import gridplug
from gridplug import InputError, State
from gridplug.io.cases.registry import read_case
from gridplug.powerflow.diagnostics import compare_with_stored, compute_required_mva

SECTIONS = (
    "bus load shunt gen branch trafo area dc vsc table mtdc msl zone xfer owner facts switched"
)
LINE_TEMPLATE = "{},{},'{}',0,{},0,100,110,120,0,0,0,0,1,1,0,1,1"
# 200 MW over 0.1 pu from 1 pu: V = 0.97891 at -11.789 degrees.
TWO_BUSES = {
    "bus": ["1,'NORTH',230,3,1,1,1,1.0,0", "7,'SOUTH',230,1,1,1,1,0.97891,-11.789"],
    "load": ["7,'1',1,1,1,200,0,0,0,0,0,1,1"],
    "gen": ["1,'G1',200,0,9999,-9999,1.0,0,300,0,0.25,0,0,1,1,100,300,0,1,1"],
    "branch": [LINE_TEMPLATE.format(1, 7, "1", 0.2), LINE_TEMPLATE.format(1, 7, "B", 0.2)],
}


def write_raw(directory, header="0,100,33,0,1,50", **overrides):
    sections = TWO_BUSES | overrides
    lines = [line for name in SECTIONS.split() for line in (*sections.get(name, ()), "0")]
    path = directory / "case.raw"
    path.write_text("\n".join([header, "title", "", *lines, "Q", ""]))
    return path


def format_machine_record(bus, name, p_mw, q_max=9999, vs=1.0, remote=0, tail=""):
    return (
        f"{bus},'{name}',{p_mw},0,{q_max},-9999,{vs},{remote},100,0,1,0,0,1,1,100,300,0,1,1{tail}"
    )


def test_read_case_preserves_ids_ratings_frequency_and_voltages(tmp_path):
    case = read_case(write_raw(tmp_path))
    grid = case.grid
    assert grid.branches.ids == ("line:1-7-1", "line:1-7-b")
    assert (grid.units.ids, grid.loads.ids, grid.f_hz) == (("gen:1-g1",), ("load:7-1",), 50)
    assert grid.find_element("line:1-7-B") == ("branch", [1])
    assert (grid.branches.rating_mva[0], grid.branches.emergency_mva[0]) == (100, 120)
    assert compare_with_stored(grid).max_error_pu < 1e-5
    assert "within" in case.notes[0]


@pytest.mark.parametrize("names", ["123", "213", "23", "W12", "31A2"])
def test_machine_ids_are_preserved_in_any_order(tmp_path, names):
    grid = gridplug.read_grid(
        write_raw(tmp_path, gen=[format_machine_record(1, name, 50) for name in names])
    )
    assert grid.units.ids == tuple(f"gen:1-{name.lower()}" for name in names)


def test_transformer_in_kilovolts_on_winding_base(tmp_path):
    trafo = ["1,7,0,'T',2,2,1,0,0,2,'',1,1,1", "0,0.2,200", "241.5,230,0,250,0,0", "230,230"]
    results = gridplug.run({"grid": {"case": write_raw(tmp_path, branch=[], trafo=trafo)}})
    source_pu = 1 / 1.05
    vm_pu = np.sqrt(source_pu**2 / 2 + np.sqrt(source_pu**4 / 4 - 0.2**2))
    assert results["grid/vm_pu"]["bus:7"].item() == pytest.approx(vm_pu)
    assert list(results["grid/loading_percent"]) == ["trafo:1-7-t"]


def test_impedance_correction_applies_at_stored_ratio(tmp_path):
    winding = "1.05,0,0,0,0,0,0,0,1.1,0.9,1.1,0.9,33,1,0,0,0"
    trafo = ["1,7,0,'T',1,1,1,0,0,2,'',1,1,1", "0,0.2,100", winding, "1,0"]
    path = write_raw(tmp_path, trafo=trafo, table=["1,0.9,0.8,1.0,1.0,1.1,1.3"])
    assert gridplug.read_grid(path).branches.x_pu[2] == pytest.approx(0.2 * 1.15)


def test_bus_mismatch_matches_powerio_for_all_record_types(tmp_path):
    stored_voltages = [(1, 3, 1.02, 0), (7, 1, 0.99, -3), (8, 1, 1.01, -5), (9, 1, 0.97, -32)]
    path = write_raw(
        tmp_path,
        bus=[
            f"{bus},'B',400,{bus_type},1,1,1,{vm},{va}" for bus, bus_type, vm, va in stored_voltages
        ],
        load=["8,'A',1,1,1,50,10,5,2,7,-3,1,1", "8,'2',1,1,1,20,4,0,0,0,0,1,1"],
        shunt=["8,'1',1,1.0,20"],
        switched=["9,1,0,1,1.05,0.95,0,100.0,'',10.0,2,10.0"],
        branch=["1,7,'1',0.01,0.1,0.02,0,0,0,0.001,0.002,0.003,0.004,1,1,0,1,1"],
        trafo=[
            *("1,8,0,'1',2,2,1,0.001,-0.002,2,'',1,1,1", "0.004,0.2,200"),
            *("420,400,5,200,0,0,1,8,1.1,0.9,1.1,0.9,33,0,0,0,0", "380,400"),
            *("7,8,9,'2',2,2,1,0.001,-0.002,2,'',1,1,1", "0,.1,200,0,.05,50,0,.06,50,1.01,-3"),
            *("410,400,0,0,0,0", "396,400,0,0,0,0", "400,400,-30,0,0,0"),
        ],
        dc=[
            "'DC',1,5.0,300.0,500.0,0,0,0,'I',0,20,1.0",
            *(f"{bus},2,20,5,0,10,400,0.5,1,1.5,0.5,0.00625,0,0,0,'1',0" for bus in (7, 8)),
        ],
    )
    case = read_case(path)
    units = case.grid.units
    mismatch_mva = compute_required_mva(State.of(case.grid))
    np.subtract.at(mismatch_mva, units.bus, units.p_mw + 1j * units.q_mvar)
    expected = powerio.parse(path).value.calc_stated_state_mismatch()
    np.testing.assert_allclose(
        mismatch_mva, np.add(expected["p_mw"], 1j * np.array(expected["q_mvar"])), atol=0.5
    )
    assert case.grid.contingencies[-1].name == "trafo3w:7-8-9-2"
    assert len(case.grid.contingencies[-1].branches) == 3
    assert "controls: dcline:7-8-1" in "\n".join(case.notes)


def test_reactive_limits_are_enforced_by_default(tmp_path):
    buses = [TWO_BUSES["bus"][0], "7,'SOUTH',230,2,1,1,1,0.97891,-11.789"]
    path = write_raw(
        tmp_path, bus=buses, gen=[*TWO_BUSES["gen"], format_machine_record(7, 1, 0, q_max=0)]
    )
    for grid, vm_pu in (({}, 0.97891), ({"q_limits": False}, 1.0)):
        results = gridplug.run({"grid": {"case": path} | grid})
        assert results["grid/vm_pu"]["bus:7"].item() == pytest.approx(vm_pu, abs=1e-5)


def test_zero_impedance_is_replaced_and_noted(tmp_path):
    buses = [*TWO_BUSES["bus"], "8,'FARM',230,1,1,1,1,0.97891,-11.789"]
    wind_farm = format_machine_record(8, "W", 0, tail=",0,1,0,1,0,1,1,1.0")
    lines = [*TWO_BUSES["branch"], LINE_TEMPLATE.format(7, 8, 1, 0)]
    case = read_case(
        write_raw(tmp_path, bus=buses, gen=[*TWO_BUSES["gen"], wind_farm], branch=lines)
    )
    assert compare_with_stored(case.grid).max_error_pu < 1e-5
    assert case.grid.units.renewable.tolist() == [False, True]
    assert case.notes[1].endswith("line:7-8-1.")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (
            {"load": ["7,'1',1,1,1,200,30,0,0,0,0,1,1"]},
            "out of balance, largest at bus:7 (+30 MVA)",
        ),
        ({"bus": ["1,'N',230,3,1,1,1,1,0", "7,'S',230,1,1,1,1,1,0"]}, "flat start"),
        (
            {
                "bus": [TWO_BUSES["bus"][0], "7,'S',230,2,1,1,1,0.97891,-11.789"],
                "gen": [*TWO_BUSES["gen"], format_machine_record(7, 1, 0, vs=1.02)],
            },
            "VS are not the stored VM, largest at bus:7 (+0.0411 pu)",
        ),
    ],
)
def test_voltage_difference_note_names_cause(tmp_path, overrides, cause):
    assert cause in read_case(write_raw(tmp_path, **overrides)).notes[0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"header": "0,100,28,0,1,50"}, "not a supported revision"),
        ({"header": "1,100,33,0,1,50"}, "changes to another case"),
        ({"header": "1 100 33 0 1 50"}, "changes to another case"),
        ({"branch": ["1,7,'1',0.01"]}, "line 12: the branch record has no X"),
        ({"load": ["7,'1',1,1,1,2OO,0,0,0,0,0,1,1"]}, "line 7: .*2OO"),
        ({"load": ["9,'1',1,1,1,200,0,0,0,0,0,1,1"]}, "unknown bus 9"),
        ({"branch": [LINE_TEMPLATE.format(1, 7, 1, 0.2)] * 2}, "two records .* line:1-7-1"),
        ({"gen": []}, "no machine in service"),
    ],
)
def test_invalid_file_error_names_file_and_cause(tmp_path, overrides, message):
    with pytest.raises(InputError, match=rf"case\.raw: .*{message}"):
        gridplug.read_grid(write_raw(tmp_path, **overrides))


def test_truncated_file_raises(tmp_path):
    path = write_raw(tmp_path)
    path.write_text(path.read_text().partition("1,7,'B'")[0])
    with pytest.raises(InputError, match="truncated"):
        gridplug.read_grid(path)
