"""The paper's comparison of cases and budgets.

The signals are the frequency of `ieee39-generation-loss` up to its nadir, and the rotor angle of G2
minus G1 in `wscc9-fault` up to its first minimum: without noise, and interpolated to 1 ms. Each
figure is the mean absolute error over the signal's range, as the mean of five seeds. As in the
paper it is taken on the curve that was fitted, so it measures a fit and not a forecast.

The frequency has two variants. With impedance loads it has inflection points, as the paper's has.
With the scenario's own loads of constant power it has none, so cases 0 and 1 are the same.

Case 0 is one network, case 1 has up to three segments that share the neurons, and case 2 adds the
slope loss. All three start from random weights. The default is case 2 with the first third of the
same epochs spent on the data's slopes.
"""

import numpy as np

from benchmarks.common import format_table, write_page
from benchmarks.trajectory_data import simulate_paper_signals
from gridplug_trajectory import fit

CASES = {
    "Case 0": {"max_segments": 1, "slope_weight": 0.0, "slope_start": False},
    "Case 1": {"max_segments": 3, "slope_weight": 0.0, "slope_start": False},
    "Case 2": {"max_segments": 3, "slope_start": False},
    "Default": {"max_segments": 3},
}
BUDGETS = [
    {"epochs": epochs, "layers": layers, "neurons": neurons}
    for epochs, layers in ((1000, 2), (1500, 3), (2000, 4))
    for neurons in (9, 15, 21, 30)
]


def compute_mean_error(signal, settings):
    return np.mean([fit(*signal, seed=seed, **settings).scaled_mae for seed in range(5)])


def main():
    sections = []
    for name, signal in simulate_paper_signals().items():
        errors = np.array(
            [[compute_mean_error(signal, b | c) for c in CASES.values()] for b in BUDGETS]
        )
        rows = [
            [*budget.values(), *(f"{error:.5f}" for error in row)]
            for budget, row in zip(BUDGETS, errors, strict=True)
        ]
        cuts = " and ".join(f"{t:.2f}" for t in fit(*signal, max_segments=3, epochs=1).cuts)
        cuts = f"cut at {cuts} s" if cuts else "with no point to cut at"
        target = " (target 0.0015; the paper has 0.003)" if "Frequency" in name else ""
        sections += [
            f"## {name}",
            f"{len(signal[0]):,} samples, {cuts}. The best is {errors.min():.5f}{target}.",
            format_table(["Epochs", "Layers", "Neurons", *CASES], rows),
        ]
    write_page(*sections, libraries=["numba", "andes"])


if __name__ == "__main__":
    main()
