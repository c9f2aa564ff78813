import h5py
import numpy as np
import pytest
from scipy.io import savemat

from gridplug import InputError, read_grid
from gridplug.io.cases.matpower_expressions import Evaluator
from gridplug.io.cases.matpower_syntax import parse_case_file

FEEDER_TABLES = """function mpc = feeder
mpc.baseMVA = 20/2;
mpc.bus = [
1 3 0 0 0 0 1 1 0 sqrt(121) 1 1.1 0.9;
2 1 1000 0 0 0 1 1 0 11 1 1.1 0.9;
];
mpc.gen = [1 0 0 5 -5 1 100 1 5 0];
mpc.branch = [1 2 1.21 2.42 0 0 0 0 0 0 1 -360 360];
"""
CONVERSION_CODE = """[F_BUS, T_BUS, R, X, ...
    BR_B] = idx_brch;
define_constants;
Vbase = mpc.bus(1, BASE_KV) * 1e3;  % in volts
Sbase = mpc.baseMVA * 1e6;
mpc.branch(:, [R X]) = mpc.branch(:, [R X]) / (Vbase^2 / Sbase);
mpc.bus(:, PD:QD) = mpc.bus(:, [PD, QD]) ./ 1e3;
pf = 0.8; is_fixed = 0;
mpc.bus(2:end, QD) = mpc.bus(2:end, PD) * sin(acos(pf));
if pf, mpc.bus(:, PD) = mpc.bus(:, PD) * pf; end
if is_fixed
    k = find(isinf(mpc.gen(:, QMIN)));
    for i = k, mpc.gen(end, PMAX) = 0; end
end
"""


def write_case(directory, code):
    (path := directory / "feeder.m").write_text(FEEDER_TABLES + code)
    return path


def test_unit_conversion_is_evaluated(tmp_path):
    grid = read_grid(write_case(tmp_path, CONVERSION_CODE))
    assert (grid.loads.p_mw[0], grid.loads.q_mvar[0]) == pytest.approx((0.8, 0.6))
    assert (grid.branches.r_pu[0], grid.branches.x_pu[0]) == pytest.approx((0.1, 0.2))
    assert (grid.base_mva, grid.units.p_max_mw[0]) == (10, 5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", [-4]),
        ("2^3^2", [64]),
        ("2^-1*4", [2]),
        ("1 - 2 - 3 * -2", [5]),
        ("8/2/2", [2]),
        ("[1 -2]", [1, -2]),
        ("[1 - 2, 3]", [-1, 3]),
        ("2.*[1 2].^2", [2, 8]),
        ("1./[4 .5]", [0.25, 2]),
    ],
)
def test_operators_have_matlab_precedence(text, expected):
    assert Evaluator(lambda _: None).evaluate_expression(text).tolist() == [expected]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("mpc.bus(:, 14) = 1;", "subscript 14 is outside 1 to 13"),
        ("mpc.bus(:, [PD QD]) = [1 2 3];", "left side has shape"),
        ("x = mpc.bus * mpc.bus;", "matrix operation"),
        ("mpc.baseMVA = 1 / 0;", "not a finite real number"),
        ("mpc.baseMVA = sqrt(-1);", "not a finite real number"),
        ("x = " + "(" * 99 + "1" + ")" * 99, "nesting depth"),
        ("x = [1 1]; " + "x = [x x x x x x x x]; " * 9, "more than 10,000,000 elements"),
        ("if 0, x = 1;", "has no end"),
        ("if 0, x = 1; else, mpc.baseMVA = 1; end", "is code"),
        ("if 1, x = 1; else, mpc.baseMVA = 1; end", "is code"),
        ("mpc.bus(:, PD) = rand(2, 1);", "is code"),
        ("mpc.bus(2, :) = [];", "is code"),
        ("x = [1; 2];", "is code"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_statement_error_names_line_and_cause(tmp_path, code, cause):
    with pytest.raises(InputError, match=f"feeder.m: line 9: .*{cause}"):
        read_grid(write_case(tmp_path, code))


def test_statements_after_return_have_no_effect(tmp_path):
    assert read_grid(write_case(tmp_path, "return\nmpc.baseMVA = 1;")).base_mva == 10


@pytest.mark.parametrize("layout", ["struct", "variables", "hdf5"])
def test_mat_file_gives_same_grid_as_m_file(tmp_path, layout):
    expected, path = read_grid(write_case(tmp_path, CONVERSION_CODE)), tmp_path / "feeder.mat"
    fields = parse_case_file(FEEDER_TABLES + CONVERSION_CODE, path)
    tables = {name: field.parse_matrix(1) for name, field in fields.items()}
    if layout == "hdf5":
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_group("mpc").update({name: table.T for name, table in tables.items()})
    elif layout == "struct":
        names = np.array([["source"], ["town"]], object)
        savemat(path, {"feeder": tables | {"version": "2", "bus_name": names}})
        assert read_grid(path).buses.names == ("source", "town")
    else:
        savemat(path, tables)
    grid = read_grid(path)
    assert (grid.fingerprint, grid.base_mva) == (expected.fingerprint, 10)
    assert grid.loads.q_mvar == pytest.approx([0.6])


def test_damaged_mat_file_raises(tmp_path):
    (tmp_path / "case.mat").write_text(FEEDER_TABLES)
    with pytest.raises(InputError, match=r"case\.mat: the file is not a readable MAT-file"):
        read_grid(tmp_path / "case.mat")
