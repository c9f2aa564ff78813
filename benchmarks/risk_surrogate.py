"""Risk: accuracy of the surrogate with exact fallback on unseen outage sets.

The model is from `gridplug train ieee39-wind-risk risk`. A hash assigns one outage set in eight to
the test split, which is excluded from training and validation. The test is every such set of three
branches at each of the paper's 9 load and 9 wind levels. The balanced set samples those cases
equally by exact rating. The last row is the trainer's test split, which has per-load noise, storms
and unit outages. The baseline is the network's lower bound: the base case shedding and the capacity
deficit after each unit outage.
"""

import itertools

import numpy as np

import gridplug
from benchmarks.common import format_table, get_model_directory, write_page
from benchmarks.risk_cnn import format_confusion_matrix
from gridplug import State
from gridplug.scenario.builder import build_timeline
from gridplug.scenario.loader import load_scenario
from gridplug_risk import rate
from gridplug_risk.nodal.index import LOAD_LEVELS, WIND_LEVELS
from gridplug_risk.ratings import compute_confusion_matrix
from gridplug_risk.surrogate.training import assign_split

SCENARIO = "ieee39-wind-risk"


def build_test_cases():
    grid = build_timeline(load_scenario(SCENARIO, None), print).grid
    triples = itertools.combinations(range(len(grid.branches)), 3)
    sets = [[grid.branches.ids[b] for b in t] for t in triples if assign_split(np.array(t)) == 2]
    states = []
    for load, wind in itertools.product(LOAD_LEVELS, WIND_LEVELS):
        state = State.of(grid, load_mw=load * grid.loads.p_mw)
        states.append(
            state.replace(p_max_mw=state.p_max_mw * np.where(grid.units.renewable, wind, 1))
        )
    return [state for state in states for _ in sets], sets * len(states), len(sets)


def main(path):
    if not path.exists():
        gridplug.train(SCENARIO, "risk", path, workers=1)
    scores = gridplug.learning.Model.load(path).scores
    states, sets, set_count = build_test_cases()
    true_ratings, guarded = rate(states, sets)["rating"].to_numpy(), rate(states, sets, model=path)
    final_ratings = guarded["rating"].to_numpy()
    uses_exact = (guarded["method"] == "exact").to_numpy()
    rng, count_per_rating = np.random.default_rng(0), np.bincount(true_ratings)[1:].min()
    balanced = np.concatenate(
        [
            rng.choice(np.flatnonzero(true_ratings == rating), count_per_rating, replace=False)
            for rating in range(1, 5)
        ]
    )

    def format_row(name, indices):
        masks = (
            final_ratings[indices] == true_ratings[indices],
            final_ratings[indices] < true_ratings[indices],
            uses_exact[indices],
        )
        return [name, f"{len(true_ratings[indices]):,}", *(f"{mask.mean():.3%}" for mask in masks)]

    test_split_scores = [f"{scores[name]:.3%}" for name in ("right", "too_low", "handed_over")]
    rows = [
        ["Target", "", "at least 99.5%", "at most 0.1%", "at most 15%"],
        format_row(f"{set_count:,} unseen sets of three branches", slice(None)),
        format_row("Balanced", balanced),
        ["The trainer's test split", f"{np.sum(scores['confusion']):,}", *test_split_scores],
    ]
    unguarded = [
        ["The network alone", f"{scores['right_unguarded']:.2%}", scores["k_next_error"]],
        [
            "The floor alone",
            f"{scores['right_by_floor_alone']:.2%}",
            scores["k_next_error_of_floor"],
        ],
    ]
    write_page(
        format_table(["Cases", "Count", "Right", "Too low", "Handed over"], rows),
        "## Unseen sets of three branches",
        format_confusion_matrix(compute_confusion_matrix(true_ratings, final_ratings)),
        "## Balanced\n\nTarget: at least 99% of each.",
        format_confusion_matrix(
            compute_confusion_matrix(true_ratings[balanced], final_ratings[balanced])
        ),
        "## With no guard, on the trainer's test split",
        format_table(["Method", "Right", "Mean error in k_next"], unguarded),
        libraries=["torch", "numba"],
    )


if __name__ == "__main__":
    main(get_model_directory("risk") / "ieee39-wind-risk.h5")
