from dataclasses import replace

import pytest

from gridplug import InputError
from gridplug.grid import Contingency
from gridplug.io.contingency_list import read_contingencies
from gridplug.testing import triangle


def read_list(directory, text, grid=None):
    (directory / "outages.csv").write_text(text, encoding="utf-8")
    return read_contingencies(directory / "outages.csv", grid or triangle())


@pytest.mark.parametrize(
    "text",
    [
        "name,element\nSüd line,branch:1\nNA,gen:2\nSüd line,branch:3\n",
        "Outages\n\nElement;Why;Name\nBranch 3;ice;Su\u0308d\u00a0line\n\nGEN:2;;NA\n"
        "branch:1;; SÜD LINE\nbranch:1;twice;süd line\n",
    ],
)
def test_read_contingencies_groups_rows_by_name(tmp_path, text):
    assert read_list(tmp_path, text) == (
        Contingency("Süd line", (0, 2)),
        Contingency("NA", (), (1,)),
    )


def test_read_contingencies_resolves_parallel_circuits(tmp_path):
    grid = triangle()
    grid = grid.replace(branches=replace(grid.branches, ids=("line:7#1", "line:7#2", "line:71")))
    contingencies = read_list(
        tmp_path, "name,element\nboth,line:7\none,line:7#2\nother,line 71\n", grid
    )
    assert [outage.branches for outage in contingencies] == [(0, 1), (1,), (2,)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,element\na,branch:1\nb,brnch:2\n", r"line 3, column 'element'.*mean 'branch:2'"),
        ("name,element\na,load:3\n", "no branch or unit 'load:3'"),
        ("name,element\na,branch:1\n,branch:2\n", "line 3, column 'name': the cell is empty"),
        ("name,element\na\n", "line 2, column 'element': the cell is empty"),
        ("name,what\na,branch:1\n", "needs the columns 'name' and 'element'"),
        ("name,element\na,branch:1,branch:2\n", "'branch:2' is in a column with no name"),
        ("name,element,element 2\na,branch:1,branch:2\n", "one row per element"),
        ("name,element\n", "no rows"),
    ],
)
def test_read_contingencies_rejects_invalid_list(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_list(tmp_path, text)
