"""The speed of a trajectory fit, and of the forecast on a live stream.

**Fit.** The [frequency signal](trajectory_fit.md), in three segments of 2 layers and 8 neurons,
to a scaled mean absolute error of 0.0015. The time is the complete call of `fit`, with smoothing,
cutting and scoring, at the fewest epochs in a doubling series that reach that error. Compiled code
is cached beforehand.

The peer back-propagates the same loss through torchdiffeq. It gets the same cuts, scaling, first
weights and 97 points a segment, with the segments batched into one system. It stops as soon as it
reaches the error, and its best learning rate counts. It runs once with fixed Runge-Kutta steps and
once with dopri5, the paper's solver. Both sides use one thread.

**Hook.** The time of each `on_pmu_sample` call from the onset on, with the host's recording, over
five runs of `ieee39-generation-loss`. With a floor, the calls include the search for what to shed.
"""

from time import perf_counter

import numpy as np
import torch
from torchdiffeq import odeint

import gridplug
from benchmarks.common import format_table, measure_best_seconds, write_page
from benchmarks.trajectory_data import MODEL, SCENARIO, simulate_paper_signals
from gridplug import hookimpl
from gridplug_trajectory import TrajectoryPlugin, fit
from gridplug_trajectory.curve_fitting import neural_ode
from gridplug_trajectory.curve_fitting.segmentation import sample_segment_times, smooth_samples

ERROR = 0.0015
PEER_EPOCHS = 400
FRACTIONS = np.linspace(0, 1, 97)
SOLVERS = {
    "rk4, 12 steps": {"method": "rk4", "options": {"step_size": 1 / 12, "interp": "linear"}},
    "dopri5": {"method": "dopri5", "rtol": 1e-4, "atol": 1e-5},
}


def fit_with_torchdiffeq(t, x, cuts, solver, rate, limit_s):
    """Return the seconds and epochs to reach `ERROR`, or None after `limit_s`."""
    curve = smooth_samples(t, x).curve
    segment_times = sample_segment_times(np.array([t[0], *cuts, t[-1]]), FRACTIONS)
    level, length = curve(segment_times).T, segment_times[:, -1] - segment_times[:, 0]
    scale = level[-1] - level[0]
    target, slope = (
        torch.tensor(values / scale, dtype=torch.float32)
        for values in (level - level[0], curve(segment_times, 1).T * length)
    )
    error_weights = torch.tensor(np.abs(scale) / np.ptp(x) * length / length.sum())
    rng = np.random.default_rng(0)
    start = torch.tensor(
        np.array([neural_ode.initialize_weights(2, 8, rng) for _ in segment_times])
    ).float()
    tensors = [start[:, 0, :, :1], start[:, 1, :, :-1], start[:, 2, :1, :-1]]
    tensors += [start[:, 0, :, -1:], start[:, 1, :, -1:], start[:, 2, :1, -1:]]
    w0, w1, w2, b0, b1, b2 = weights = [tensor.clone().requires_grad_() for tensor in tensors]

    def compute_slope(_, y):
        return b2.baddbmm(w2, b1.baddbmm(w1, b0.baddbmm(w0, y).tanh()).tanh())

    optimizer = torch.optim.Adam(weights, rate, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, PEER_EPOCHS, power=2)
    times, start_s = torch.tensor(FRACTIONS).float(), perf_counter()
    for epoch in range(1, PEER_EPOCHS + 1):
        y = odeint(compute_slope, torch.zeros(len(segment_times), 1, 1), times, **solver)[
            :, :, 0, 0
        ]
        errors = (y - target).abs().mean(0)
        if (errors * error_weights).sum() <= ERROR:
            return perf_counter() - start_s, epoch
        if perf_counter() - start_s > limit_s:
            break
        optimizer.zero_grad()
        (
            errors.sum() + (compute_slope(0, y.T[:, None])[:, 0].T - slope).abs().mean(0).sum()
        ).backward()
        optimizer.step()
        schedule.step()
    return None


def benchmark_fit():
    t, x = simulate_paper_signals()["Frequency"]

    def compute_fit_error(epochs):
        return fit(t, x, max_segments=3, epochs=epochs).scaled_mae

    epochs = next(n for n in 25 * 2 ** np.arange(8) if compute_fit_error(n) <= ERROR)
    gridplug_s, default_s = measure_best_seconds(
        lambda: compute_fit_error(epochs), lambda: compute_fit_error(1000), rounds=7
    )
    rows = [["gridplug", epochs, gridplug_s, ""]]
    cuts = fit(t, x, max_segments=3, epochs=1).cuts
    for name, solver in SOLVERS.items():
        best = (15.0, None)
        for rate in (0.03, 0.1, 0.01):
            best = fit_with_torchdiffeq(t, x, cuts, solver, rate, best[0]) or best
        ratio = f"{'' if best[1] else 'over '}{best[0] / gridplug_s:.0f} (target 20)"
        rows.append([f"torchdiffeq, {name}", best[1] or "not reached", best[0], ratio])
    return (
        rows,
        f"The default 1,000 epochs take {default_s:.3f} s and reach {compute_fit_error(1000):.5f}.",
    )


class TimedPlugin(TrajectoryPlugin):
    @hookimpl
    def on_pmu_sample(self, sample, run):
        start_s = perf_counter()
        actions = super().on_pmu_sample(sample, run)
        seconds = perf_counter() - start_s
        if not np.isnan(run.latest(f"{run.name}/nadir_hz")):
            self.seconds.append(seconds)
        return actions


def benchmark_hook(name, fps, **settings):
    plugin = TimedPlugin(**settings)
    plugin.seconds = []
    for seed in range(5):
        overrides = {"plugins": {}, "seed": seed, "dynamics.pmu_fps": fps}
        gridplug.run(SCENARIO, plugins=[plugin], overrides=overrides)
    return [name, fps, len(plugin.seconds), *1000 * np.percentile(plugin.seconds, [50, 99, 100])]


def main():
    torch.set_num_threads(1)
    hooks = [
        benchmark_hook("Trained", 60, model=MODEL),
        benchmark_hook("Untrained", 60),
        benchmark_hook("Trained, with a floor", 60, model=MODEL, floor_hz=59.5),
        benchmark_hook("Untrained, with a floor", 60, floor_hz=59.5),
        benchmark_hook("Trained", 240, model=MODEL),
    ]
    rows, default = benchmark_fit()
    header = ["Plugin", "Frames a second", "Calls", "Median ms", "99th percentile ms (target 2)"]
    write_page(
        format_table(["Fit", "Epochs", "Seconds", "Ratio to gridplug"], rows),
        default,
        format_table([*header, "Worst ms"], hooks),
        libraries=["numba", "torch", "torchdiffeq"],
    )


if __name__ == "__main__":
    main()
