"""A reference AC security check: one `runpp` for each outage."""

import numpy as np
import pandapower as pp


def find_runpp_violations(net, outages, q_limits=True):
    """Map (outage, kind, element) to a voltage, or to a loading as a percentage of its limit."""
    violations_by_key = {}
    for name, elements in {"none": [], **outages}.items():
        for table, index in elements:
            net[table].at[index, "in_service"] = False
        try:
            pp.runpp(net, enforce_q_lims=q_limits, max_iteration=30)
            violations_by_key |= {
                (name, *key): value for key, value in _generate_violations(net, name == "none")
            }
        except pp.LoadflowNotConverged:
            violations_by_key[name, "diverged", ""] = np.nan
        for table, index in elements:
            net[table].at[index, "in_service"] = True
    return violations_by_key


def _generate_violations(net, is_intact):
    for table in ("line", "trafo"):
        percent = (
            net[f"res_{table}"].loading_percent * 100 / net[table].get("max_loading_percent", 100)
        )
        for index, value in percent[percent > 100 + 1e-4].items():
            yield ("overload", f"{table}:{index}"), value
    vm, margin_pu = net.res_bus.vm_pu, 1e-6 if is_intact else 0.05 + 1e-6
    low, high = vm < net.bus.min_vm_pu - margin_pu, vm > net.bus.max_vm_pu + margin_pu
    for kind, violates in (("low voltage", low), ("high voltage", high)):
        for index, value in vm[violates].items():
            yield (kind, f"bus:{index}"), value


def list_branch_outages(net):
    return {f"{t}:{index}": [(t, index)] for t in ("line", "trafo") for index in net[t].index}


def index_violations(violations):
    """Convert a `check_security` table to the format of `find_runpp_violations`."""
    rows = violations[
        violations.seen_by.isin(["both", "ac only"]) & ~violations.kind.str.endswith("limit")
    ]
    keys = zip(rows.outage, rows.kind, rows.element, strict=True)
    return dict(zip(keys, rows.loading_percent.fillna(rows.vm_pu), strict=True))
