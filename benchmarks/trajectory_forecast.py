"""The nadir forecast on held-out trips, and false onsets on quiet frames.

The model is trained as `gridplug train ieee39-generation-loss trajectory` trains it. Test trips
have separate operating points, and include three units that never trip in training or in
calibration. They count if they stay stable and dip 50 mHz or more. The plugin gets 60 frames a
second with 1 mHz of noise, and finds the onset for itself. The nadir is the lowest point of 15 s.

The baseline is a quadratic ridge regression on the shape of the first 0.5 s and the operating
point, trained on the same trips. It uses the true onset, and the output of the machine that
tripped. The physical model is the untrained plugin, with hypotheses around a textbook turbine much
like the one that is simulated.
"""

import numpy as np
from scipy.signal import lfilter

import gridplug
from benchmarks.common import format_table, get_model_directory, write_page
from benchmarks.trajectory_data import SCENARIO
from gridplug import Stream
from gridplug.learning import DataSet, Model
from gridplug_trajectory import Forecaster
from gridplug_trajectory.forecast.residual_model import ResidualModel
from gridplug_trajectory.training.dataset import TripEvent
from gridplug_trajectory.training.evaluation import (
    compute_scores,
    forecast_events,
    predict_ridge_nadirs,
    select_deep_events,
)

COLUMNS = {
    "error_mhz": "Mean error, mHz",
    "error_percent": "Mean error, % of the dip",
    "time_error_s": "Error of its time, s",
    "covered_percent": "In the 90% interval, %",
    "band_percent": "Half-width, % of the dip",
}


def build_table_row(name, events, predictions):
    metrics = compute_scores(events, predictions)
    return [name, len(events), *(metrics.get(key, "") for key in COLUMNS)]


def evaluate_accuracy(model, data):
    train, valid, test = (
        select_deep_events(TripEvent.from_arrays(subset))
        for subset in (data.train, data.valid, data.test)
    )
    training_units = {event.tripped for event in train + valid}
    trained_events, held_out_events = (
        [e for e in test if (e.tripped in training_units) == expected] for expected in (True, False)
    )
    predictions, ridge = forecast_events(test, model), predict_ridge_nadirs(train, valid, test)
    summary = [
        build_table_row("Trained", test, predictions),
        build_table_row("Physical", test, forecast_events(test, None)),
        build_table_row("Ridge", test, ridge),
        ["Target", "200 or more", "half the ridge's", "3", "", "85 to 95", ""],
    ]
    cases = {
        "Units tripped in training": (trained_events, {}),
        "Units never tripped in training": (held_out_events, {}),
        "Still falling at 15 s": ([e for e in test if e.f_hz[-1] == e.nadir_hz], {}),
        "The tripped machine is not among the PMU channels": (test, {"hidden": True}),
        "4 mHz of noise": (test, {"noise_hz": 0.004}),
        **{
            f"After {forecast_time_s} s": (test, {"forecast_time_s": forecast_time_s})
            for forecast_time_s in (0.25, 1, 2, 4)
        },
    }
    details = [
        build_table_row(name, e, forecast_events(e, model, **options))
        for name, (e, options) in cases.items()
        if e
    ]
    dips_hz = [event.dip_hz for event in test]
    return [
        "## From the first 0.5 s",
        f"There are {len(train)} training and {len(valid)} validation trips. The test trips dip "
        f"from {min(dips_hz):.2f} to {max(dips_hz):.2f} Hz, and {np.mean(dips_hz):.2f} Hz on "
        "average. The trained plugin fell back on "
        f"{int((1 - predictions.is_learned).sum())} of them.",
        format_table(["Forecast", "Events", *COLUMNS.values()], summary),
        "## The trained plugin in detail",
        format_table(["Case", "Events", *COLUMNS.values()], details),
    ]


def count_false_onsets(fps, noise_hz, drift_hz, drop_rate):
    rng, n = np.random.default_rng(1), 3600 * fps
    drift = lfilter([1], np.poly([1 - 1 / (60 * fps), 1 - 1 / (5 * fps)]), rng.normal(size=n))
    f_hz = 60 + drift_hz * drift / drift.std() + rng.normal(0, noise_hz, n)
    forecaster, no_speeds, onsets = Forecaster(Stream.create_empty(60.0, fps)), np.empty(0), set()
    for frame in np.flatnonzero(rng.random(n) >= drop_rate).tolist():
        if filter_bank := forecaster.push_frame(frame / fps, f_hz[frame], no_speeds):
            onsets.add(filter_bank.onset.t_s)
    return [fps, 1000 * noise_hz, 1000 * drift_hz, f"{drop_rate:.0%}", len(onsets)]


def main():
    directory = get_model_directory("trajectory")
    model, trips = directory / "model.h5", directory / "trips.h5"
    if not model.exists():
        gridplug.train(SCENARIO, "trajectory", model, keep_data=trips, force=True)
    sections = evaluate_accuracy(ResidualModel(Model.load(model)), DataSet.read_file(trips))
    quiet = [(60, 0.001, 0.0, 0.0), (30, 0.001, 0.015, 0.05), (60, 0.01, 0.015, 0.05)]
    header = ["Frames a second", "Noise, mHz", "Drift, mHz", "Frames lost", "Onsets (target 0)"]
    write_page(
        *sections,
        "## An hour of quiet frames",
        "Noise and drift are standard deviations. The drift has time constants of 60 s and 5 s.",
        format_table(header, [count_false_onsets(*case) for case in quiet]),
        libraries=["andes", "torch"],
    )


if __name__ == "__main__":
    main()
