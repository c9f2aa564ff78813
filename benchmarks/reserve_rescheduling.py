"""Reserve: what hourly rescheduling saves on real forecast errors.

The first 184 days of RTS-GMLC's 2020 are for training and the last 182 are held out. Every policy
sees errors that are two hours old or more. Reserve costs 10 $/MW an hour, and lost load, the error
beyond the reserve, 2,000 $/MWh. The learned model is fitted once, as `gridplug train` does it. Only
the row with `caution = 1` is wholly held out: the setting exists because that row loses more load
than the schedule. Its default of 2 comes from the training days alone. Of 1, 2 and 4, it is the
smallest that loses no more load in any of five splits of them.

**Unlimited supply.** The errors are those of load minus wind. The day-ahead schedule is the reserve
of minimum expected cost, in two forms: one level from all training errors, and the plugin's own
calibration, which each day takes all earlier hours with a similar forecast. The paper's rules
adjust the second.

**Closed loop.** One unbroken hourly run of the plugin and dispatch through all the held-out days,
on the RTS-GMLC directory, whose only real-time series is wind. Each day is committed once
(`recommit = false`, `horizon_h = 24`), so the three policies share one commitment, and each gets no
more than those units can supply within the hour (`window_min = 60`). Lost load here also has the
expected part of unit outages. It is what the reserve leaves uncovered, and more than the run sheds,
since dispatch also uses slower headroom that nobody paid for.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gridplug
from benchmarks.common import format_table, get_rts_data_directory, write_page
from gridplug import Forecast, Run, State, hookimpl
from gridplug.common.arrays import Floats
from gridplug.common.timebase import HOUR_NS, format_timestamp, to_timestamp_ns
from gridplug.contract.forecast import ForecastHistory
from gridplug.learning import Model
from gridplug_reserve import forecast_errors
from gridplug_reserve.control_area import ControlArea
from gridplug_reserve.rescheduling import error_model, influence_diagram, training
from gridplug_reserve.rescheduling.policy import is_in_training_range
from gridplug_reserve.settings import ReserveSettings, RuleSettings

PRICE, VOLL, AGE_H = 10.0, 2000.0, 2
FIRST_NS, TRAINING_H, HELD_OUT_H = to_timestamp_ns("2020-01-01"), 184 * 24, 182 * 24
ERROR_NODE = RuleSettings(peak=0, day=0, smoothing=0)


def reschedule_by_rules(
    settings: RuleSettings, history: ForecastHistory, load_mw: Floats, scheduled_mw: Floats
) -> Floats:
    """Apply the influence diagram to complete days, which are the last hours of `history`."""
    load_fractions = (days := load_mw.reshape(-1, 24)) / days.max(axis=1, keepdims=True)
    changes = []
    for hour, time_ns in enumerate(history.time_ns[-len(load_mw) :]):
        evidence_index = hour - len(load_mw) - AGE_H
        observed = history.forecast_mw[evidence_index], history.actual_mw[evidence_index]
        around = scheduled_mw.take([hour - 1, hour, hour + 1], mode="clip")
        evidence = influence_diagram.collect_evidence(
            settings, time_ns, load_fractions.ravel()[hour], observed, around
        )
        changes.append(influence_diagram.select_adjustment(settings, evidence))
    return scheduled_mw * (1 + np.array(changes))


def format_comparison(hourly: dict[str, tuple[Floats, Floats]], baseline: str) -> str:
    """Tabulate the policies in `hourly`, which maps a name to hourly reserve and lost load."""
    weeks = {
        name: (PRICE * reserve + VOLL * lost).reshape(-1, 168).sum(axis=1)
        for name, (reserve, lost) in hourly.items()
    }
    base = weeks[baseline]
    draws = np.random.default_rng(0).integers(len(base), size=(5000, len(base)))
    rows = []
    for name, (reserve, lost) in hourly.items():
        savings = 100 * (1 - weeks[name][draws].sum(axis=1) / base[draws].sum(axis=1))
        low, high = np.quantile(savings, [0.025, 0.975])
        saving = f"{100 * (1 - weeks[name].sum() / base.sum()):.1f}% ({low:.1f} to {high:.1f})"
        metrics = float(reserve.mean()), float(lost.sum()), float(weeks[name].sum() / 1e6)
        rows.append([name, *metrics, "baseline" if name == baseline else saving])
    header = ["Policy", "Mean reserve, MW", "Lost, MWh", "Cost, M$", "Saving (95%, by weeks)"]
    return format_table(header, rows)


def evaluate_unlimited_supply(path: Path) -> str:
    data = pd.read_csv(path)
    forecast_mw = (data.load_da - data.wind_da).to_numpy()
    actual_mw = (data.load_rt - data.wind_rt).to_numpy()
    history = ForecastHistory(FIRST_NS + HOUR_NS * np.arange(len(data)), forecast_mw, actual_mw)
    errors_mw, risk, test = actual_mw - forecast_mw, PRICE / VOLL, slice(TRAINING_H, None)

    def compute_calibrated_reserve(hour: int) -> float:
        observed = slice(hour // 24 * 24)
        similar = forecast_errors.select_similar_hours(forecast_mw[observed], forecast_mw[hour])
        return np.quantile(errors_mw[observed][similar], 1 - risk)

    scheduled = np.array(
        [compute_calibrated_reserve(hour) for hour in range(TRAINING_H, len(data))]
    )
    settings = ReserveSettings(reserve_price=PRICE, voll=VOLL, evidence_age_h=AGE_H)
    trained = training.train_rescheduler(
        ForecastHistory(*(x[:TRAINING_H] for x in history)), settings
    )
    span = np.stack([trained.inputs.min(axis=0), trained.inputs.max(axis=0)])
    evidence = error_model.collect_evidence(history, history.time_ns[test], AGE_H)
    in_range = is_in_training_range(
        Model("reserve", trained.weights, ranges={"inputs": span}), evidence
    )
    fallback = scheduled + np.maximum(evidence.latest_error_mw, 0.0)
    distribution = error_model.predict_errors(trained.weights, evidence)

    def compute_learned_reserve(risk: float) -> Floats:
        return np.where(
            in_range, error_model.compute_exceedance_mw(*distribution, risk), fallback
        ).clip(0.0)

    load_mw = data.load_da.to_numpy()[test]
    policies = {
        "Day ahead, one level": np.full(HELD_OUT_H, np.quantile(errors_mw[:TRAINING_H], 1 - risk)),
        "Day ahead, calibrated": scheduled,
        "The paper's rules": reschedule_by_rules(RuleSettings(), history, load_mw, scheduled),
        "The paper's error node alone": reschedule_by_rules(
            ERROR_NODE, history, load_mw, scheduled
        ),
        "Learned": compute_learned_reserve(settings.accepted_lolp),
        "Learned, `caution = 1`": compute_learned_reserve(risk),
    }
    hourly = {name: (mw, np.maximum(errors_mw[test] - mw, 0.0)) for name, mw in policies.items()}
    baseline = min(
        list(policies)[:2], key=lambda name: np.sum([PRICE, VOLL] @ np.array(hourly[name]))
    )
    return (
        f"{format_comparison(hourly, baseline)}\n\n"
        "The baseline is the cheaper day-ahead schedule. The "
        "learned policy's target is a saving of 25% with no more lost load; the paper reports "
        f"1.05%. It fell back in {np.sum(~in_range):,} of {HELD_OUT_H:,} hours."
    )


class Recorder:
    """Record the forecast and actual net demand of each hour."""

    @hookimpl
    def on_reserve(self, state: State, forecast: Forecast, run: Run) -> None:
        area = ControlArea(state, forecast, ReserveSettings())
        run.record("load_mw", area.load_mw[0])
        run.record("forecast_mw", area.net_mw[0])
        run.record("actual_mw", area.actual_net_mw)
        self.outage_probability = area.outage_probability * area.internal


def evaluate_closed_loop(directory: Path, scratch_directory: Path) -> str:
    start_ns, recorder = FIRST_NS + TRAINING_H * HOUR_NS, Recorder()
    reserve = {"reserve_price": PRICE, "recommit": False, "horizon_h": 24, "window_min": 60}
    reserve["network"] = False  # the study isolates reserve
    scenario = {
        "grid": {"case": str(directory), "power_flow": "dc", "contingencies": "none"},
        "time": {"start": format_timestamp(start_ns), "step": "1h", "steps": HELD_OUT_H},
    }
    model = scratch_directory / "reserve.h5"
    gridplug.train(scenario | {"plugins": {"reserve": reserve}}, "reserve", model, workers=1)
    plugins = [recorder, {"reserve": reserve | {"model": str(model)}}, "dispatch"]
    results = gridplug.run(scenario, plugins=plugins)

    def get_series(key: str) -> Floats:
        return results[key].to_numpy()

    forecast_mw, actual_mw = get_series("recorder/forecast_mw"), get_series("recorder/actual_mw")
    time_ns = start_ns + HOUR_NS * np.arange(-AGE_H, HELD_OUT_H)
    history = ForecastHistory(time_ns, *(np.pad(x, (AGE_H, 0)) for x in (forecast_mw, actual_mw)))
    scheduled, supply = get_series("reserve/scheduled_mw"), get_series("reserve/supply_mw")
    policies = {
        "Day ahead": scheduled,
        "The paper's rules": reschedule_by_rules(
            RuleSettings(), history, get_series("recorder/load_mw"), scheduled
        ),
        "Learned": get_series("reserve/required_mw"),
    }
    odds = np.append(recorder.outage_probability / (1 - recorder.outage_probability), 1.0)
    deficit_mw = (actual_mw - forecast_mw)[:, None] + np.pad(
        get_series("dispatch/p_mw"), ((0, 0), (0, 1))
    )
    hourly = {}
    for name, requested_mw in policies.items():
        reserve_mw = np.minimum(requested_mw, supply)
        hourly[name] = (
            reserve_mw,
            np.maximum(deficit_mw - reserve_mw[:, None], 0.0) @ odds / odds.sum(),
        )
    limited = np.mean(policies["Learned"] >= supply - 1e-6)
    return (
        f"{format_comparison(hourly, 'Day ahead')}\n\nThe learned policy took all the supply in "
        f"{limited:.0%} of hours, and fell back in {get_series('reserve/fallback').sum():,}. "
        f"The run shed {np.nansum(get_series('grid/unserved_mw')):,.0f} MWh."
    )


def main(directory: Path) -> None:
    unlimited_section = evaluate_unlimited_supply(directory / "hourly_forecast_and_actual.csv")
    print(unlimited_section, flush=True)
    with TemporaryDirectory() as scratch_directory:
        limited = evaluate_closed_loop(directory, Path(scratch_directory))
    write_page(
        "## Unlimited supply, 182 days",
        unlimited_section,
        "## Closed loop, 182 days",
        limited,
        "`RTS_Data` is the directory of that name in RTS-GMLC, by DOE/NREL/Alliance, with one more "
        "file, `hourly_forecast_and_actual.csv`: system totals in the columns `load_da`, "
        "`load_rt`, `wind_da` and `wind_rt`.",
        libraries=["pgmpy", "highspy"],
    )


if __name__ == "__main__":
    main(get_rts_data_directory())
