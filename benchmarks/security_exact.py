"""The AC security check against a `runpp` loop.

Each line and transformer is opened in turn, with reactive limits and the external grid as slack.
On 1,354 buses the loop solves every fourth outage. A violation is an overload, a voltage outside
its limits, or no convergence. The target is the same violations.

pandapower's `case118` has no real ratings, so each branch is rated here at 1.5 times its intact
loading, and at least at that of the median branch.
"""

import tempfile
import warnings
from pathlib import Path

import pandapower as pp
import pandapower.networks

from benchmarks.common import format_table, write_page
from gridplug import check_security
from tests.security.runpp_reference import (
    find_runpp_violations,
    index_violations,
    list_branch_outages,
)


def load_rated_net(name: str):
    net = getattr(pandapower.networks, name)()
    if name == "case118":
        pp.runpp(net, enforce_q_lims=True)
        for element_type in ("line", "trafo"):
            loading = net[f"res_{element_type}"].loading_percent
            net[element_type]["max_loading_percent"] = 1.5 * loading.clip(loading.median())
    return net


def main() -> None:
    warnings.simplefilter("ignore")
    rows = []
    for name, stride in (("case118", 1), ("case1354pegase", 4)):
        net = load_rated_net(name)
        outages = dict(list(list_branch_outages(net).items())[::stride])
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "outages.csv")
            path.write_text("\n".join(["name,element", *(f"{o},{o}" for o in outages)]))
            checked = check_security(net, contingencies=path, slack="reference", repeats=True)
        actual, expected = index_violations(checked.violations), find_runpp_violations(net, outages)
        both = actual.keys() & expected.keys()
        max_errors = [
            max(
                (abs(actual[key] - expected[key]) for key in both if violation in key[1]),
                default="none found",
            )
            for violation in ("overload", "voltage")
        ]
        differing_outages = sorted({key[0] for key in actual.keys() ^ expected.keys()})
        counts = len(outages), len(both), len(actual) - len(both), len(expected) - len(both)
        rows.append([name, *counts, *max_errors, ", ".join(differing_outages)])
    header = ["Case", "Outages", "Found by both", "Only gridplug", "Only `runpp`"]
    header += ["Largest gap, % of limit", "Largest gap, pu", "Outages that differ"]
    write_page(format_table(header, rows), libraries=["pandapower"])


if __name__ == "__main__":
    main()
