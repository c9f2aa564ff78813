"""A small system whose frequency SciPy integrates, and a test double for `run`."""

from collections import defaultdict

import numpy as np
from scipy.integrate import solve_ivp

from gridplug import PmuSample, Stream

EMPTY = np.empty(0)


def make_stream(f_hz=60.0, fps=60, headroom_mw=400.0):
    """Build five machines of 4,000 MW s at 100 to 700 MW, with 5% droop on 1,000 MVA."""
    return Stream.create_empty(f_hz, fps).replace(
        machine_ids=tuple(f"gen:{n}" for n in range(5)),
        inertia_mws=np.full(5, 4000.0),
        p_mw=np.array([100.0, 300.0, 500.0, 600.0, 700.0]),
        headroom_mw=headroom_mw * np.linspace(0.6, 1.4, 5),
        gain_mw_per_hz=np.full(5, 1000 / 0.05 / f_hz),
        load_ids=("load:0",),
        load_mw=np.array([2200.0]),
    )


def simulate_response(system, get_lost_mw, tripped=None, reheat_s=7.0, seconds=15.0):
    """Return frequency as a function of time, for the imbalance `get_lost_mw(t)` from time 0."""
    on = np.arange(len(system.p_mw)) != tripped
    mw_per_hz_per_s = 2 * system.inertia_mws[on].sum() / system.f_nominal_hz

    def compute_derivatives(t, y):
        x, valve, chest, reheat = y
        steam = np.minimum(-system.gain_mw_per_hz * valve, system.headroom_mw)[on].sum()
        power = 0.3 * chest + 0.7 * reheat - get_lost_mw(t)
        return [
            power / mw_per_hz_per_s,
            (x - valve) / 0.2,
            (steam - chest) / 0.3,
            (chest - reheat) / reheat_s,
        ]

    solution = solve_ivp(
        compute_derivatives, (0, seconds), np.zeros(4), rtol=1e-7, atol=1e-9, dense_output=True
    ).sol
    return lambda t: system.f_nominal_hz + solution(np.clip(t, 0, seconds))[0]


def make_frames(system, f_hz, until_s=15.0, tripped=None, noise_hz=0.001, seed=0, window=0):
    """Return samples from t = -1 s. The speed of machine `tripped` is NaN after time 0."""
    t_s = np.arange(-round(system.fps), round(until_s * system.fps) + 1) / system.fps
    measured = f_hz(t_s) + np.random.default_rng(seed).normal(0, noise_hz, len(t_s))
    samples = []
    for t, f in zip(t_s, measured, strict=True):
        speed_pu = np.full(len(system.machine_ids), f / system.f_nominal_hz)
        if tripped is not None and t > 0:
            speed_pu[tripped] = np.nan
        empty_channels = dict.fromkeys(("vm_pu", "va_deg", "f_hz", "rotor_angle_deg"), EMPTY)
        samples.append(
            PmuSample(
                stream=system,
                time_ns=round(t * 1e9),
                f_coi_hz=float(f),
                speed_pu=speed_pu,
                window=window,
                **empty_channels,
            )
        )
    return samples


class Playback:
    """Send `samples` to `plugin`. `records[name]` maps each time to the recorded value."""

    def __init__(self, plugin, samples):
        self.records, self.notes, self.actions = defaultdict(dict), set(), []
        self.note = self.notes.add
        for sample in samples:
            self._t_s = sample.time_ns / 1e9
            self.actions += [(self._t_s, action) for action in plugin.on_pmu_sample(sample, self)]

    def record(self, name, value, unit=""):
        self.records[name][self._t_s] = value

    def get_latest(self, name, t_s):
        return [value for t, value in self.records[name].items() if t <= t_s + 1e-6][-1]
