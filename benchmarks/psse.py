"""PSS/E cases against their stored solutions, and DYR files against ANDES.

Each RAW file is read and solved with default settings. The gap is the largest difference from the
voltage magnitudes stored in it. The target is 1e-3 pu, or a reported cause: the last column
is the note of the run.

For dynamics, one unit is tripped in gridplug (`[dynamics] data`, constant-impedance loads, the
swing bus as slack, no reactive limits: ANDES's defaults) and in ANDES alone, which reads the same
two files with its parser. Both step by 1/60 s. The nadir is that of the inertia-weighted mean
speed of the running machines, and the target on NPCC is 1 mHz. The `Toggle` events inside the IEEE
14 file are off. ANDES alone uses its own models, which differ from their block diagrams in
places, so the two are not expected to be equal.
"""

from pathlib import Path

import andes
import numpy as np

import gridplug
from benchmarks.common import format_table, get_rts_data_directory, write_page
from gridplug.powerflow.diagnostics import MATCH_TOLERANCE_PU, compare_with_stored

WINDOW_S = 15
TRIPS = [
    ("npcc/npcc.raw", "npcc/npcc_full.dyr", 21, 1),
    ("npcc/npcc.raw", "npcc/npcc_full.dyr", 23, 2),
    ("ieee14/ieee14.raw", "ieee14/ieee14.dyr", 2, 1),
    ("wecc/wecc.raw", "wecc/wecc_full.dyr", 161, 1),
]


def simulate_trip_in_andes(raw, dyr, bus, machine, window_s=WINDOW_S, step_s=1 / 60):
    """Return the times in seconds since the trip, and the center-of-inertia frequency in Hz."""
    system = andes.load(raw, addfile=dyr, setup=False, no_output=True, default_config=True)
    system.Toggle.u.v[:] = [0] * system.Toggle.n
    (static_gen,) = system.StaticGen.find_idx(["bus", "subidx"], [[bus], [machine]])
    (tripped_machine,) = system.SynGen.find_idx("gen", [static_gen])
    system.add("Toggle", {"model": "SynGen", "dev": tripped_machine, "t": 0.5})
    system.setup()
    system.PFlow.run()
    config = system.TDS.config
    config.tf, config.tstep, config.criteria, config.no_tqdm = 0.5 + window_s, step_s, 0, 1
    system.TDS.run()
    remaining_machines = [idx for idx in system.SynGen.get_all_idxes() if idx != tripped_machine]
    inertia = system.SynGen.get("M", remaining_machines)
    speeds = system.dae.ts.x[:, system.SynGen.get("omega", remaining_machines, "a").astype(int)]
    return system.dae.ts.t - 0.5, system.config.freq * speeds @ inertia / inertia.sum()


def simulate_trip_in_gridplug(raw, dyr, bus, machine, window_s=WINDOW_S, step_s=1 / 60):
    dynamics = {"data": dyr, "load_model": "impedance", "pmu_fps": 60}
    return gridplug.run(
        {
            "grid": {"case": raw, "slack": "reference", "q_limits": False},
            "events": [{"at": "2026-01-01T00:00:10Z", "trip": f"gen:{bus}-{machine}"}],
            "dynamics": dynamics | {"window": f"{window_s}s", "step": f"{step_s:.9f}s"},
        }
    )


def main() -> None:
    andes.config_logger(50)
    files = sorted(Path(andes.get_case("npcc/npcc.raw")).parents[1].glob("*/*.raw"))
    power_flow_rows = []
    for path in [*files, get_rts_data_directory() / "FormattedData/PSSE/RTS-GMLC.RAW"]:
        max_error_pu, text = compare_with_stored(gridplug.read_grid(path))
        cause = "" if max_error_pu <= MATCH_TOLERANCE_PU else text.partition("Cause: ")[2]
        power_flow_rows.append([f"`{path.name}`", f"{max_error_pu:.1e}", cause])
    trip_rows = []
    for raw, dyr, bus, machine in TRIPS:
        arguments = andes.get_case(raw), andes.get_case(dyr), bus, machine
        t_s, expected_hz = simulate_trip_in_andes(*arguments)
        actual_hz = simulate_trip_in_gridplug(*arguments)["pmu/0/f_coi_hz"]
        max_error_hz = np.abs(np.interp(actual_hz.index, t_s, expected_hz) - actual_hz).max()
        nadirs = [f"{curve.min():.5f}" for curve in (expected_hz, actual_hz)]
        nadir_error_hz = abs(expected_hz.min() - actual_hz.min())
        trip_rows.append(
            [
                f"`{Path(dyr).name}`",
                f"gen:{bus}-{machine}",
                *nadirs,
                1e3 * nadir_error_hz,
                1e3 * max_error_hz,
            ]
        )
    header = ["File", "Trip", "ANDES's nadir (Hz)", "gridplug's (Hz)", "Gap (mHz)"]
    write_page(
        format_table(["File", "Gap (pu)", "Cause"], power_flow_rows),
        format_table([*header, "Largest gap along the curve (mHz)"], trip_rows),
        libraries=["andes"],
    )


if __name__ == "__main__":
    main()
