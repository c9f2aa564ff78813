"""Learned screening of dispatch constraints.

This reproduces the paper's Tables IV to VII on PGLib 118_ieee at 1.4 times its ratings and 500_goc
at 1.3 times, with linear costs. Each model is from `gridplug train` with its defaults. The 2,000
test samples are new draws: 10% noise on each load, and a common factor from 0.9 to 1.1. This is
wider than the paper's sampling, and some samples have no secure dispatch.

M6 starts with all constraints. M7 starts with none and adds all violations. M8 starts with all
constraints that bound in training. M9 is the paper's method. "Worst only" adds each branch's
largest violation, as the plugin does. Except in the warm rows, each sample starts without a basis.
M8 and M9 cache the sensitivities of the training constraints, and all methods reuse the grid's
factorization. The methods are interleaved, and each sample's time is its best of three.

The HiGHS methods only penalize overloads. In about one sample in a thousand they accept an overload
where gridplug finds a secure dispatch that costs more than the penalty. Cost gaps exclude those
samples and give their count in parentheses.

After a topology change (a parallel circuit, or a load bus connected to two others), the model is
fine-tuned with `--from`. On 118 buses these are the paper's two changes.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import numpy as np

import gridplug
from benchmarks.common import format_table, get_model_directory, measure_best_seconds, write_page
from benchmarks.dispatch_cases import build_states, sample_load_cases, write_profile
from benchmarks.dispatch_highs import HighsDispatch, build_all_constraints
from benchmarks.screening_models import TrainedCase, train_all_models
from gridplug import State
from gridplug_dispatch import Dispatcher, solve_batch
from gridplug_dispatch.constraint_set import ConstraintSet
from gridplug_dispatch.surrogate.predictor import DispatchPredictor

SAMPLE_COUNT, BATCH_SIZE, SEED = 2000, 10_000, 2027
M6_SAMPLE_COUNT, M6_MAX_ENTRIES = 3, 20e6
M7_DENSE, M7, M9 = "M7, HiGHS, dense check", "M7, HiGHS, our screen", "M9, our solver"
SPEED_TARGETS = {"118": 3.6, "500": 7}

Method = Callable[[State], Any]


class Study:
    def __init__(self, trained: TrainedCase) -> None:
        self.trained, self.name = trained, trained.name
        self.grid = gridplug.read_grid(trained.case)
        self.states = build_states(self.grid, sample_load_cases(self.grid, SAMPLE_COUNT, SEED))
        self.predictor = DispatchPredictor.from_file(trained.model)

    def solve_learned(self, state: State) -> Any:
        return Dispatcher().solve(state, self.predictor.build_warm_start(state))

    def get_training_constraints(self, state: State) -> ConstraintSet:
        constraints = self.predictor.get_training_constraints(state)[0]
        return constraints.select_subset(np.ones(len(constraints), bool))

    def build_highs_method(
        self, start: Callable[[State], ConstraintSet | None], dense: bool = False
    ) -> Method:
        highs = HighsDispatch(self.states[0], dense)

        def solve_with_highs(state: State) -> Any:
            highs.reset_constraints(start(state))
            return highs.solve_state(state, most=None)

        return solve_with_highs

    def build_methods(self) -> dict[str, Method]:
        def solve_from_training_constraints(state: State) -> Any:
            dispatcher = Dispatcher()
            dispatcher.reset_constraints(self.get_training_constraints(state))
            return dispatcher.solve(state)

        return {
            M7_DENSE: self.build_highs_method(lambda state: None, dense=True),
            M7: self.build_highs_method(lambda state: None),
            "M8, HiGHS": self.build_highs_method(self.get_training_constraints),
            "M9, HiGHS": self.build_highs_method(
                lambda state: self.predictor.build_warm_start(state).constraints
            ),
            "Warm LP, HiGHS": HighsDispatch(self.states[0]).solve_state,
            "Worst only, our solver": lambda state: Dispatcher().solve(state),
            "M8, our solver": solve_from_training_constraints,
            M9: self.solve_learned,
            "Warm, our solver": Dispatcher().solve,
        }


def format_solution_gap(solutions: Any, exact: Any) -> str:
    return format_cost_gap(*(stack_solutions(entry) for entry in (solutions, exact)))


def stack_solutions(solutions: Any) -> Any:
    cost, status = zip(*((entry.energy_cost, entry.status) for entry in solutions), strict=True)
    return SimpleNamespace(energy_cost=np.array(cost), status=np.array(status))


def format_cost_gap(first: Any, second: Any) -> str:
    """Return the largest relative cost difference, and the count of differing statuses."""
    same_status = np.asarray(first.status) == np.asarray(second.status)
    worst = np.abs(np.asarray(first.energy_cost) / np.asarray(second.energy_cost) - 1)[
        same_status
    ].max()
    return f"{worst:.0e}" + ("" if same_status.all() else f" ({(~same_status).sum()})")


def format_percent(mask: Any) -> str:
    return f"{100 * np.mean(mask):.2f}%"


def format_iteration_histogram(solutions: Any) -> list[str]:
    counts = np.minimum([solution.iterations for solution in solutions], 5)
    return [format_percent(counts == n) if n in counts else "" for n in range(1, 6)]


def measure_exactness(study: Study) -> list[object]:
    warm, model, rng = Dispatcher(), study.predictor.model, np.random.default_rng(SEED)
    exact = [warm.solve(state) for state in study.states]
    seeded = np.mean(
        [len(study.predictor.build_warm_start(state).constraints) for state in study.states]
    )
    binding = np.mean([np.count_nonzero(entry.shadow_prices) for entry in exact])
    learned = [study.solve_learned(state) for state in study.states]
    noise = {k: rng.normal(0, 0.1, w.shape) for k, w in model.weights.items() if k[0].isdigit()}
    untrained = DispatchPredictor(replace(model, weights={**model.weights, **noise}))
    random_solutions = [
        Dispatcher().solve(state, untrained.build_warm_start(state)) for state in study.states
    ]
    wide = build_states(
        study.grid, sample_load_cases(study.grid, SAMPLE_COUNT, SEED, total=(0.3, 1.6))
    )
    outside = [state for state in wide if not study.predictor.is_in_range(state)]
    return [
        study.name,
        format_percent([entry.status == "secure" for entry in exact]),
        format_percent([entry.iterations == 1 for entry in learned]),
        f"{seeded:.1f} / {binding:.1f} = {seeded / binding:.2f}",
        format_solution_gap(learned, exact),
        format_solution_gap(random_solutions, exact),
        format_solution_gap(map(study.solve_learned, outside), map(warm.solve, outside)),
    ]


def measure_methods(study: Study) -> tuple[list[list[object]], list[list[object]], list[object]]:
    methods = study.build_methods()
    times = {name: np.full(SAMPLE_COUNT, np.inf) for name in methods}
    solutions: dict[str, list[Any]] = {name: [None] * SAMPLE_COUNT for name in methods}
    for block in 3 * np.array_split(np.arange(SAMPLE_COUNT), 10):
        for name, method in methods.items():
            for k in block.tolist():
                start = perf_counter()
                solution = method(study.states[k])
                times[name][k] = min(times[name][k], perf_counter() - start)
                solutions[name][k] = solutions[name][k] or solution
    iterations = [
        [study.name, name, *format_iteration_histogram(solutions[name])] for name in methods
    ]
    worst, exact = times[M7].argmax(), solutions["Warm, our solver"]
    speeds: list[list[object]] = [measure_m6(study, exact)]
    for name, entry in times.items():
        speeds.append(
            [
                study.name,
                name,
                1e3 * entry.mean(),
                1e3 * entry[worst],
                format_solution_gap(solutions[name], exact),
            ]
        )
    baselines = M7_DENSE, M7, "Worst only, our solver"
    ratios = [f"{times[name].mean() / times[M9].mean():.1f}" for name in baselines]
    return iterations, speeds, [study.name, *ratios, SPEED_TARGETS[study.name]]


def measure_m6(study: Study, exact: Any) -> list[object]:
    highs, states = HighsDispatch(study.states[0]), study.states[:M6_SAMPLE_COUNT]
    entries = (
        2
        * len(study.grid.branches)
        * len(highs.screen.outages.term_elements)
        * len(highs.segments.bus)
    )
    if entries > M6_MAX_ENTRIES:
        return [
            study.name,
            "M6, HiGHS",
            f"not run: {entries / 1e6:.0f} million coefficients",
            "",
            "",
        ]
    constraints = build_all_constraints(highs.screen)
    method, start = study.build_highs_method(lambda state: constraints), perf_counter()
    solutions = [method(state) for state in states]
    ms = 1e3 * (perf_counter() - start) / M6_SAMPLE_COUNT
    return [
        study.name,
        f"M6, HiGHS ({M6_SAMPLE_COUNT} samples)",
        ms,
        "",
        format_solution_gap(solutions, exact[:M6_SAMPLE_COUNT]),
    ]


def measure_scenario_run(study: Study, directory: Path) -> list[object]:
    """Return a row of plugin times for a day of five-minute steps with independent loads."""
    profile = write_profile(
        directory / "day.csv", study.grid, sample_load_cases(study.grid, 288, SEED)
    )
    grid = {"case": str(study.trained.case), "power_flow": "dc"}

    def measure_step_seconds(settings: dict[str, str]) -> Any:
        scenario = {
            "grid": grid,
            "profiles": {"actual": str(profile)},
            "plugins": {"dispatch": settings | {"network": "dc"}},
        }
        return gridplug.run(scenario)["timing/dispatch"].to_numpy()

    rounds = [
        [measure_step_seconds({}), measure_step_seconds({"model": str(study.trained.model)})]
        for _ in range(7)
    ]
    exact, learned = np.min(rounds, axis=0).sum(axis=1).tolist()
    return [study.name, 1e3 * exact, 1e3 * learned, f"{learned / exact:.2f}", "at most 1.10"]


def measure_batch(study: Study) -> list[list[object]]:
    load_mw, results = sample_load_cases(study.grid, BATCH_SIZE, SEED + 1), {}
    states = build_states(study.grid, load_mw)

    def solve_in_loop(method: Method) -> Any:
        return stack_solutions(map(method, states))

    methods = {
        "Warm LP, HiGHS, in a loop": lambda: solve_in_loop(HighsDispatch(states[0]).solve_state),
        "Warm, our solver, in a loop": lambda: solve_in_loop(Dispatcher().solve),
        "`solve_batch`": lambda: solve_batch(study.grid, load_mw),
        "`solve_batch`, with the model": lambda: solve_batch(
            study.grid, load_mw, model=study.trained.model
        ),
    }
    times = measure_best_seconds(
        *(lambda name=name: results.update({name: methods[name]()}) for name in methods)
    )
    rows, exact = [], results["Warm LP, HiGHS, in a loop"]
    for (name, result), seconds in zip(results.items(), times, strict=True):
        certified = format_percent(result.certified) if name.startswith("`") else ""
        rows.append(
            [
                study.name,
                name,
                seconds,
                f"{times[0] / seconds:.1f}",
                certified,
                format_cost_gap(result, exact),
            ]
        )
    return rows


def format_training_scores(trained: TrainedCase) -> list[object]:
    scores = DispatchPredictor.from_file(trained.model).model.scores
    error_fractions = (
        f"{scores[key]:.1f}%" for key in ("off_by_5_mw_percent", "off_by_5_percent_percent")
    )
    errors = scores["mean_error_mw"], scores["mean_error_mw_of_the_mean"]
    return [
        trained.name,
        f"{scores['training_samples']:,}",
        scores["epochs"],
        trained.seconds,
        *error_fractions,
        *errors,
    ]


def measure_transfer(study: Study) -> list[list[object]]:
    seeded = np.mean(
        [len(study.predictor.build_warm_start(state).constraints) for state in study.states]
    )
    learned = [study.solve_learned(state) for state in study.states]
    binding = np.mean([np.count_nonzero(entry.shadow_prices) for entry in learned])
    iterated = list(map(study.build_highs_method(lambda state: None), study.states))
    return [
        [study.name, "M7", *format_iteration_histogram(iterated), "", ""],
        [
            study.name,
            "Tuned",
            *format_iteration_histogram(learned),
            seeded / binding,
            format_solution_gap(learned, iterated),
        ],
    ]


def main() -> None:
    directory = get_model_directory("screening")
    cases, changes = train_all_models(directory)
    studies = [Study(case) for case in cases]
    iterations, speeds, ratios = zip(
        *(measure_methods(study) for study in studies[:2]), strict=True
    )
    counts = ["1", "2", "3", "4", "5 or more"]
    write_page(
        "## Exactness and seeding",
        "Targets: 99.75% in one iteration, at most 3 limits seeded for each that binds, and costs "
        "within 1e-6 of the exact ones. The last three columns are the largest relative gaps.",
        format_table(
            [
                "Case",
                "Secure",
                "One iteration",
                "Seeded / binding",
                "Trained",
                "Random weights",
                "Out of range",
            ],
            map(measure_exactness, studies),
        ),
        "## Table IV: iterations",
        format_table(["Case", "Method", *counts], [row for rows in iterations for row in rows]),
        "## Table V: milliseconds a sample",
        format_table(
            ["Case", "Method", "Mean", "In M7's slowest sample", "Cost gap"],
            [row for rows in speeds for row in rows],
        ),
        "How many times faster M9 on our solver is than each cold-start method. The "
        "paper's M7 checks with a dense matrix. With gridplug's screen it is faster:",
        format_table(
            ["Case", M7_DENSE, M7, "Worst only, our solver", "Target, against M7"], ratios
        ),
        "## In a running scenario",
        format_table(
            ["Case", "288 steps, exact (ms)", "With the model (ms)", "Ratio", "Target"],
            [measure_scenario_run(study, directory) for study in studies[:2]],
        ),
        f"## A batch of {BATCH_SIZE:,} load cases",
        "Target: 5 times faster than the warm LP in a loop. A certified case needed no pivot.",
        format_table(
            ["Case", "Method", "Seconds", "Times faster", "Certified", "Cost gap"],
            [row for study in studies[:2] for row in measure_batch(study)],
        ),
        "## Table VI: training and transfer",
        "Error fractions include only units that run in some sample. The last column is the "
        "error of always predicting the mean.",
        format_table(
            [
                "Case",
                "Samples",
                "Epochs",
                "Processor seconds",
                "Off by 5 MW",
                "Off by 5%",
                "Mean error (MW)",
                "Baseline (MW)",
            ],
            map(format_training_scores, cases + changes),
        ),
        "## Table VII: iterations after a change of topology",
        "Target: 99.5% in one iteration, from half the samples.",
        format_table(
            ["Case", "Method", *counts, "Seeded / binding", "Cost gap"],
            [row for change in changes for row in measure_transfer(Study(change))],
        ),
        libraries=("highspy", "numba", "torch"),
    )


if __name__ == "__main__":
    main()
