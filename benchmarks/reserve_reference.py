"""Reserve: reference values.

Adequacy of the IEEE Reliability Test System (1979), against Billinton and Allan's published indices
and, where none was available, a separate recomputation. Then the two worked examples of the paper's
influence diagram.
"""

from benchmarks.common import format_table, measure_best_seconds, write_page
from gridplug.common.timebase import to_timestamp_ns
from gridplug_reserve import Area, adequacy
from gridplug_reserve.rescheduling import influence_diagram
from gridplug_reserve.settings import RuleSettings
from tests.plugins.reserve.rts79 import CAPACITY_MW, LOAD_MW, OUTAGE_RATE, PEAKS_MW


def main() -> None:
    units = CAPACITY_MW, OUTAGE_RATE
    year, neighbor = adequacy(*units, LOAD_MW), Area(*units, LOAD_MW, tie_mw=300)
    days = [adequacy(*units, PEAKS_MW, load_sigma=sigma).lole for sigma in (0, 0.02, 0.05)]
    interconnected = adequacy(*units, LOAD_MW, neighbours=[neighbor])

    monday = to_timestamp_ns("2026-01-05T12:00")
    error = influence_diagram.collect_evidence(
        RuleSettings(), monday, 0.5, (1328, 1467), (268, 268, 268)
    )
    smoothing = influence_diagram.collect_evidence(
        RuleSettings(), monday, 0.5, None, (232, 268, 256)
    )
    raised_mw = 268 * (1 + influence_diagram.select_adjustment(RuleSettings(), error))
    weights = (
        influence_diagram.compute_posterior(error).sum(axis=(0, 1, 3)),
        influence_diagram.compute_posterior(smoothing).sum(axis=(0, 1, 2)),
    )
    rows = [
        ("LOLE, hours a year", f"{year.lole:.6f}", "9.39418", "published"),
        ("LOLE on daily peaks, days a year", f"{days[0]:.6f}", "1.36886", "published"),
        ("EENS, MWh", f"{year.eens_mwh:,.3f}", "1,176", "published"),
        ("Daily peaks with 2% load uncertainty", f"{days[1]:.6f}", "1.451098", "recomputed"),
        ("Daily peaks with 5% load uncertainty", f"{days[2]:.6f}", "1.911288", "recomputed"),
        (
            "Two areas and a 300 MW tie, hours",
            f"{interconnected.lole:.6f}",
            "1.102509",
            "recomputed",
        ),
        ("1,467 MW against 1,328: weight of +10%", weights[0][-1], "0.8", "the paper"),
        ("The same: 268 MW of reserve becomes", f"{raised_mw:.1f}", "295", "the paper"),
        ("232, 268 and 256 MW: weight of smoothing", weights[1][-1], "0.2", "the paper"),
    ]
    (year_s,) = measure_best_seconds(lambda: adequacy(*units, LOAD_MW), rounds=20)
    write_page(
        format_table(["", "gridplug", "Reference", "Source"], rows),
        f"The table and both indices for the 8,736 hours take {1000 * year_s:.1f} ms.",
        libraries=["numpy", "pgmpy"],
    )


if __name__ == "__main__":
    main()
