"""Reads user-defined lists of contingencies and of monitored elements."""

from collections.abc import Callable, Sequence
from pathlib import Path

from gridplug.errors import InputError
from gridplug.grid import Contingency, Grid
from gridplug.grid.selection import is_monitor_file
from gridplug.io.psse_contingencies import parse_contingencies
from gridplug.io.psse_monitors import apply_monitor_file
from gridplug.io.psse_statements import read_statements
from gridplug.io.tabular.reader import read_text_table
from gridplug.io.tabular.text_table import normalize_name, normalize_whitespace

_NAME_KEYS = ("name", "contingency", "contingencyname")
_ELEMENT_KEYS = ("element", "elements", "elementid")
_EXPECTED_HEADER = "the columns 'name' and 'element'"


def read_contingencies(path: Path, grid: Grid) -> tuple[Contingency, ...]:
    """Read a PSS/E `.con` file, or a table of `name` and `element`.

    Rows of a table with the same name form one contingency.
    """
    if path.suffix.lower() == ".con":
        return parse_contingencies(read_statements(path), grid, path)
    table = read_text_table(
        path, lambda name: normalize_name(name) in _NAME_KEYS + _ELEMENT_KEYS, _EXPECTED_HEADER
    )
    names, elements = table.find_column(_NAME_KEYS), table.find_column(_ELEMENT_KEYS)
    if names is None or elements is None:
        raise table.build_error(None, None, f"a contingency list needs {_EXPECTED_HEADER}.")
    table.raise_if_unnamed(table.columns[1:])  # The first column may contain row numbers.
    for column in table.columns:
        if column is not elements and column.key.rstrip("0123456789") in _ELEMENT_KEYS:
            raise table.build_error(None, column, "use one row per element, and repeat the name.")

    id_by_key = {normalize_name(id_): id_ for id_ in (*grid.branches.rows, *grid.units.rows)}
    canonical_names: dict[str, str] = {}
    outages: dict[str, dict[str, set[int]]] = {}
    for index, cells in enumerate(zip(names.list_texts(), elements.list_texts(), strict=True)):
        name, element = map(normalize_whitespace, cells)
        if not name:
            raise table.build_error(index, names, "the cell is empty. Repeat the name in each row.")
        if not element:
            raise table.build_error(index, elements, "the cell is empty.")
        element_id = id_by_key.get(normalize_name(element), element)
        try:
            element_type, indices = grid.find_element(element_id, "branch", "unit")
        except InputError as error:
            raise table.build_error(index, elements, str(error)) from None
        name = canonical_names.setdefault(name.casefold(), name)
        outages.setdefault(name, {"branch": set(), "unit": set()})[element_type].update(indices)
    return tuple(
        Contingency(name, tuple(sorted(outage["branch"])), tuple(sorted(outage["unit"])))
        for name, outage in outages.items()
    )


def apply_contingency_setting(grid: Grid, setting: str, base_directory: Path) -> Grid:
    """Apply `setting` to `grid`: "n-1", "none", or a file's path relative to `base_directory`."""
    match setting.strip().lower():
        case "n-1":
            return grid
        case "none":
            return grid.replace(listed_contingencies=())
    return grid.replace(listed_contingencies=read_contingencies(base_directory / setting, grid))


def apply_monitor_files(
    grid: Grid, selectors: Sequence[str], base_directory: Path, add_note: Callable[[str], None]
) -> Grid:
    """Apply each `.mon` file among `selectors`, after `apply_monitored_setting`."""
    for selector in filter(is_monitor_file, selectors):
        grid = apply_monitor_file(grid, base_directory / selector, add_note)
    return grid
