"""Reads PSS/E contingency description files (`.con`)."""

from collections.abc import Iterator
from itertools import combinations, islice
from pathlib import Path

import numpy as np

from gridplug.errors import InputError
from gridplug.grid import Contingency, Grid
from gridplug.grid.model import normalize_id
from gridplug.io.psse_statements import GridReferences, Statement, iter_block

MAX_CONTINGENCIES = 200_000
_BRANCH_WORDS = ("BRANCH", "LINE")
_UNIT_WORDS = ("MACHINE", "UNIT")


def parse_contingencies(
    statements: Iterator[Statement], grid: Grid, path: Path
) -> tuple[Contingency, ...]:
    """Return the contingencies of `statements`, which are those of the file `path`."""
    references = GridReferences(grid, path)
    contingencies: dict[str, Contingency] = {}
    generated_names: set[str] = set()
    skipped_branches: set[int] = set()
    for statement in statements:
        keyword = statement.expect_keyword(
            "CONTINGENCY", "SINGLE", "DOUBLE", "SKIP", "BUSNUMBERS", "END"
        )
        if keyword == "CONTINGENCY":
            contingency = _read_contingency(statement, statements, references)
            if contingencies.setdefault(contingency.name, contingency) != contingency:
                raise statement.build_error("an earlier contingency has this name")
        elif keyword == "SKIP":
            for line in iter_block(statements, statement):
                skipped_branches.update(references.read_branch(line).branches)
        elif keyword in ("SINGLE", "DOUBLE"):
            generated = _generate_contingencies(statement, references, keyword == "DOUBLE")
            for contingency in islice(generated, MAX_CONTINGENCIES + 1):
                if contingencies.setdefault(contingency.name, contingency) is contingency:
                    generated_names.add(contingency.name)
        if len(contingencies) > MAX_CONTINGENCIES:
            raise statement.build_error(f"the file has over {MAX_CONTINGENCIES:,} contingencies")
    if not contingencies:
        raise InputError(f'{path}: the file defines no contingency. To check none, set "none".')
    return tuple(
        contingency
        for name, contingency in contingencies.items()
        if name not in generated_names or skipped_branches.isdisjoint(contingency.branches)
    )


def _read_contingency(
    opening: Statement, statements: Iterator[Statement], references: GridReferences
) -> Contingency:
    if not (name := " ".join(opening.read_remaining_labels())):
        raise opening.build_error("the contingency has no name")
    outages = [_read_outage(line, references) for line in iter_block(statements, opening)]
    if not outages:
        raise opening.build_error("the contingency has no outage")
    return _merge_outages(name, outages)


def _merge_outages(name: str, outages: list[Contingency]) -> Contingency:
    return Contingency(
        name,
        tuple(sorted({index for outage in outages for index in outage.branches})),
        tuple(sorted({index for outage in outages for index in outage.units})),
    )


def _read_outage(statement: Statement, references: GridReferences) -> Contingency:
    element_type = statement.accept_keyword(
        "OPEN", "TRIP", "DISCONNECT", "REMOVE"
    ) and statement.accept_keyword(*_BRANCH_WORDS, *_UNIT_WORDS, "THREEWINDING", "BUS")
    if not element_type:
        raise statement.build_error(
            "only the outage of a branch, a transformer, a machine or a bus is supported"
        )
    if element_type in _BRANCH_WORDS:
        return references.read_branch(statement)
    if element_type == "THREEWINDING":
        return _read_winding_outage(statement, references)
    if element_type == "BUS":
        outage = _build_bus_outage(references.grid, references.read_bus(statement))
    else:
        outage = _read_unit_outage(statement, references)
    statement.expect_end()
    return outage


def _read_winding_outage(statement: Statement, references: GridReferences) -> Contingency:
    """Return the outage of the winding at the first bus, which leaves the other two in service."""
    statement.expect_keyword("AT")
    statement.expect_keyword("BUS")
    bus, branches = references.read_bus(statement), references.grid.branches
    transformer = references.read_branch(statement, first_bus=bus)
    indices = [
        index
        for index in transformer.branches
        if bus in (branches.from_terminal[index], branches.to_terminal[index])
    ]
    return Contingency("", tuple(indices))


def _read_unit_outage(statement: Statement, references: GridReferences) -> Contingency:
    grid, machine_id = references.grid, normalize_id(statement.read_label())
    statement.expect_keyword("FROM", "AT")
    statement.expect_keyword("BUS")
    indices = np.flatnonzero(grid.units.terminal == references.read_bus(statement)).tolist()
    # A case without machine ids has the units of a bus numbered from 1.
    index_by_id = {
        grid.units.ids[index].partition("-")[2] or str(ordinal): index
        for ordinal, index in enumerate(indices, 1)
        if not grid.units.ids[index].startswith(("dcline", "facts"))
    }
    if machine_id not in index_by_id:
        raise statement.build_error(f"the machines at that bus are {list(index_by_id)}")
    return Contingency("", units=(index_by_id[machine_id],))


def _build_bus_outage(grid: Grid, bus: int) -> Contingency:
    """Return the outage of each branch and unit at `bus`, which disconnects its load."""
    is_at_bus = (grid.branches.from_terminal == bus) | (grid.branches.to_terminal == bus)
    return Contingency(
        grid.buses.ids[bus],
        tuple(np.flatnonzero(is_at_bus).tolist()),
        tuple(np.flatnonzero(grid.units.terminal == bus).tolist()),
    )


def _generate_contingencies(
    statement: Statement, references: GridReferences, is_double: bool
) -> Iterator[Contingency]:
    """Yield the outages of a SINGLE or DOUBLE statement, for the elements that are in service."""
    grid = references.grid
    element_type = statement.expect_keyword(*_BRANCH_WORDS, *_UNIT_WORDS, "TIE", "BUS")
    if element_type in (*_BRANCH_WORDS, "TIE"):
        outages = [
            element
            for element in references.select_elements(statement, is_tie=element_type == "TIE")
            if grid.branches.in_service[list(element.branches)].any()
        ]
    else:
        statement.expect_keyword("IN")
        selected = references.read_bus_group(statement) & grid.buses.in_service
        statement.expect_end()
        if element_type == "BUS":
            outages = [_build_bus_outage(grid, bus) for bus in np.flatnonzero(selected).tolist()]
        else:
            units = grid.units
            indices = np.flatnonzero(
                selected[units.terminal] & units.in_service & units.dispatchable
            )
            outages = [Contingency(units.ids[index], units=(index,)) for index in indices.tolist()]
    if not is_double:
        yield from outages
        return
    for first, second in combinations(outages, 2):
        yield _merge_outages(f"{first.name}+{second.name}", [first, second])
