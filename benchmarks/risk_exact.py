"""Risk: the exact method against an independent LP.

Each random case scales the load by 0.7 to 1.3 and outages up to six branches; half also outage a
unit. The plugin solves the base case and all next outages, with and without the screen. The
reference (`tests/plugins/risk/reference.py`) shares no code with it, and solves one cold SciPy LP
per island in the angle formulation. It checks the base case, the next outage with the most
shedding, and two random outages.
"""

import numpy as np

import gridplug
from benchmarks.common import format_table, get_pglib_path, write_page
from gridplug_risk.cases import list_next_outages
from tests.plugins.risk.helpers import sample_cases, solve_next_outages
from tests.plugins.risk.reference import compute_reference_shedding

CASES = {"case39": 1000, "118_ieee": 150, "300_ieee": 40, "1354_pegase": 5}


def compare_with_reference(name, count):
    grid = gridplug.read_grid(name if name.startswith("case") else get_pglib_path(name))
    rng, outages = np.random.default_rng(1), list_next_outages(grid)
    cases = sample_cases(grid, count, rng, max_branches=6)
    both = screened, unscreened = (
        solve_next_outages(grid, cases),
        solve_next_outages(grid, cases, screen=False),
    )
    errors, checked_count = np.zeros(2), 0
    for case in range(count):
        base_mw = compute_reference_shedding(grid, cases, case)
        errors = np.maximum(errors, [abs(s.base_mw[case] - base_mw) for s in both])
        for outage in (screened.next_mw[case].argmax(), *rng.integers(len(outages), size=2)):
            expected = max(base_mw, compute_reference_shedding(grid, cases, case, outages[outage]))
            errors = np.maximum(errors, [abs(s.next_mw[case, outage] - expected) for s in both])
        checked_count += 4
    islanded = sum(grid.get_topology(branch_on).n_islands > 1 for branch_on in cases.branch_on)
    return [
        grid.name,
        count,
        islanded,
        int((screened.base_mw > 1e-6).sum()),
        checked_count,
        *(f"{error:.0e}" for error in errors),
        f"{np.abs(screened.next_mw - unscreened.next_mw).max():.0e}",
        f"{screened.fallback_counts.sum()} of {screened.lp_counts.sum():,}",
    ]


if __name__ == "__main__":
    header = ["Grid", "Outage sets", "With islands", "Shedding now", "Sheds checked"]
    header += ["Largest error, screen on (MW)", "Screen off (MW)"]
    header += ["On against off, all next outages (MW)", "LPs passed to HiGHS"]
    write_page(
        "Target: equal on 1,000 sets, islands included.",
        format_table(
            header, [compare_with_reference(name, count) for name, count in CASES.items()]
        ),
        libraries=["numba", "scipy"],
    )
