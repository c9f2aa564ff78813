"""Plugins attached to ANDES's own cases.

The cases are loaded with `andes.get_case` and run unedited for 10 s, with their own events. Only
`TDS.run()` is timed, and in the attached run the whole `with` block around it: an observing plugin
receives 30 frames per second, and each is recorded. Times are processor time, the best of 11. Every
stored variable of the two runs is compared.

Run-to-run variation can exceed the overhead, so the ratio is also measured within one run: total
time, divided by that time minus context entry, exit and `TDS.do_switch`, which computes the frames.

In a last run a plugin sheds 5% of the load at 1 s. The rise is the maximum increase of the
center-of-inertia frequency relative to the observed run.
"""

import gc
import logging
from time import process_time

import andes
import numpy as np

import gridplug
from benchmarks.common import format_table, write_page

CASES = {
    "Kundur": "kundur/kundur_full.xlsx",
    "NPCC": "npcc/npcc.xlsx",
    "WECC": "wecc/wecc_full.xlsx",
}
ROUND_COUNT = 11
# Not a multiple of the step: on WECC, ANDES spends seconds failing at a last step of 1e-14 s.
END_S = 10.01


class Observer:
    frame_count = 0

    @gridplug.hookimpl
    def on_pmu_sample(self, sample):
        self.frame_count += 1


class Shedder(Observer):
    @gridplug.hookimpl
    def on_pmu_sample(self, sample):
        self.frame_count += 1
        return [gridplug.ShedLoad(fraction=0.05)] if self.frame_count == 31 else []


def prepare_system(case: str) -> andes.System:
    system = andes.load(andes.get_case(case), no_output=True, default_config=True)
    system.PFlow.run()
    system.TDS.config.update(tf=END_S, no_tqdm=1)
    gc.collect()  # keeps collection of the previous system out of the timing
    return system


def time_unattached(case: str):
    """Return the processor time and the stored variables."""
    system = prepare_system(case)
    start = process_time()
    assert system.TDS.run()
    return process_time() - start, system.dae.ts.xy


def time_attached(case: str, plugin: Observer):
    """Return the processor time, stored variables, within-run ratio and recorded frequency."""
    system, switching_s = prepare_system(case), []
    start = process_time()
    with gridplug.attach(system, plugins=[plugin]) as run:
        do_switch = system.TDS.do_switch

        def time_do_switch():
            before = process_time()
            has_event = do_switch()
            switching_s.append(process_time() - before)
            return has_event

        system.TDS.do_switch = time_do_switch
        entered = process_time()
        assert system.TDS.run()
        andes_s = process_time() - entered - sum(switching_s)
    elapsed_s = process_time() - start
    return elapsed_s, system.dae.ts.xy, elapsed_s / andes_s, run.results["pmu/0/f_coi_hz"]


def compare_case(name: str, case: str) -> list[object]:
    shed_hz = time_attached(case, Shedder())[3]
    pairs = [(time_unattached(case), time_attached(case, Observer())) for _ in range(ROUND_COUNT)]
    (unattached_s, expected_xy), (attached_s, actual_xy, within_run_ratio, f_hz) = (
        min(runs, key=lambda run: run[0]) for runs in zip(*pairs, strict=True)
    )
    ratios = f"{attached_s / unattached_s:.3f}", f"{within_run_ratio:.3f}"
    return [
        name,
        unattached_s,
        attached_s,
        *ratios,
        np.abs(expected_xy - actual_xy).max(),
        (shed_hz - f_hz).max(),
    ]


if __name__ == "__main__":
    logging.getLogger("andes").setLevel(logging.CRITICAL)
    header = ["Case", "Alone (s)", "Attached (s)", "Ratio (target: at most 1.1)"]
    header += ["Within one run", "Largest change in results (target: 0)", "Rise on shedding (Hz)"]
    write_page(
        format_table(header, [compare_case(*case) for case in CASES.items()]), libraries=["andes"]
    )
