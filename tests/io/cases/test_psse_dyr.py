import pytest

from gridplug.io.cases.psse_dyr import read_dyr_records

TEXT = """@! Généré par un outil
1 'GENCLS' 'G 1', 3.5
   1D-1 / Réservé à l'été
2 'USRMDL' 1 'mygov' 5 /
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_dyr_records_joins_lines_and_skips_comments(tmp_path, encoding):
    (path := tmp_path / "case.dyr").write_text(TEXT, encoding)
    machine, user_model = read_dyr_records(path)
    assert (machine.line_number, machine.model, machine.unit_id) == (2, "GENCLS", "gen:1-g1")
    assert machine.parse_fields(["H", "D"]) == {"H": 3.5, "D": 0.1}
    assert (user_model.line_number, user_model.model) == (4, "MYGOV")
