"""Dynamic windows: numbering, measurement and what-ifs."""

import numpy as np
import pytest

import gridplug
from gridplug import ShedLoad, Trip, hookimpl
from gridplug.testing import make_grid
from tests.helpers import make_scenario, make_timestamp


def make_three_unit_scenario(steps=2, events=(("00:10:00", "gen:3"),), **dynamics):
    lines = [(1, 4, 0.05, 500), (2, 4, 0.05, 500), (3, 4, 0.05, 500)]
    case = make_grid(lines, [(1, 400, 10), (2, 400, 10), (3, 40, 10)], {4: 420})
    return make_scenario(
        steps,
        grid={"case": case},
        events=[{"at": make_timestamp(time), "trip": unit} for time, unit in events],
        dynamics={"window": "1s"} | dynamics,
    )


class Listener:
    def __init__(self, shed_below_hz=0.0):
        self.samples, self.shed_below_hz = [], shed_below_hz

    @hookimpl
    def on_pmu_sample(self, sample, run):
        self.samples.append(sample)
        run.record("f_hz", sample.f_coi_hz, "Hz")
        if sample.f_coi_hz < self.shed_below_hz:
            self.shed_below_hz = 0.0
            return [ShedLoad(fraction=0.1)]
        return None


def test_disturbance_inside_window_joins_it_across_steps():
    events = (("00:59:59.5", "gen:3"), ("01:00:00.2", "branch:3"), ("01:30:00", "gen:2"))
    listener = Listener()
    results = gridplug.run(make_three_unit_scenario(events=events), plugins=[listener])
    assert results["pmu/windows"]["events"].tolist() == ["trip gen:3, trip branch:3", "trip gen:2"]
    assert results["pmu/0/f_coi_hz"].index[-1] == pytest.approx(1.7, abs=0.04)
    starts = [results[f"pmu/{n}/f_coi_hz"].index[0] for n in (0, 1)]
    assert starts[0] != starts[1]
    assert all(-1.6 < start < -0.7 for start in starts)
    assert {sample.window for sample in listener.samples} == {0, 1}
    assert listener.samples[-1].stream.machine_ids == ("gen:1", "gen:2")
    assert results["listener/1/f_hz"].equals(results["pmu/1/f_coi_hz"].rename("listener/1/f_hz"))


def test_frames_have_configured_noise_delay_and_loss():
    listener = Listener()
    tables = make_three_unit_scenario(1, pmu_fps=240, noise_hz=0.002, delay="50ms", drop_rate=0.2)
    results = gridplug.run(tables, plugins=[listener])
    measured, true = results["pmu/0/f_coi_hz"], results["pmu/0/true_f_coi_hz"]
    assert (measured - true).std() == pytest.approx(0.002, rel=0.15)
    assert len(measured) / len(true) == pytest.approx(0.8, abs=0.06)
    received = results["listener/0/f_hz"]
    assert received.index.to_numpy() - measured.index[: len(received)].to_numpy() == pytest.approx(
        0.05, abs=1e-6
    )
    gaps = np.diff([sample.time_ns for sample in listener.samples]) * 240 / 1e9
    assert [sample.missed for sample in listener.samples[1:]] == (gaps.round() - 1).tolist()


def test_window_shedding_persists_unless_shadow():
    shadow = gridplug.run(
        make_three_unit_scenario(), plugins={"a": {"use": Listener(59.98), "shadow": True}}
    )
    active = gridplug.run(make_three_unit_scenario(), plugins={"a": Listener(59.98)})
    for results in (shadow, active):
        assert results["a/0/actions"]["mw"].tolist() == pytest.approx([42])
    assert shadow["grid/unserved_mw"].tolist() == [0, 0]
    assert active["grid/unserved_mw"].tolist() == pytest.approx([0, 42])
    assert active["pmu/0/f_coi_hz"].min() > shadow["pmu/0/f_coi_hz"].min() + 0.05


def test_what_if_matches_real_trip_without_side_effects():
    class WhatIfCaller:
        @hookimpl
        def on_interval(self, state, run):
            if state.unit_on[2]:
                run.record("nadir_hz", run.simulate(state, Trip("gen:3")).nadir_hz)

    listener, tables = Listener(), make_three_unit_scenario(noise_hz=0.001)
    baseline = gridplug.run(tables)
    screened = gridplug.run(
        tables | {"whatif": {"trip": "units", "at": make_timestamp("00:30:00")}},
        plugins=[WhatIfCaller(), listener],
    )
    assert len(listener.samples) == len(baseline["pmu/0/f_coi_hz"])
    assert all(screened[key].equals(baseline[key]) for key in ("pmu/0/f_coi_hz", "grid/p_mw"))

    screen = screened["whatif/screen"].set_index("event")
    real_hz = baseline["pmu/windows"]["lowest_hz"].iloc[0]
    assert screened["what_if_caller/nadir_hz"].iloc[0] == pytest.approx(real_hz, abs=1e-4)
    assert screen.loc["trip gen:3", "nadir_hz"] == pytest.approx(real_hz, abs=1e-4)
    # The swing equation: 20 MW lost, on two machines of H = 4 s and 400 / 0.9 MVA.
    rocof = -20 * 60 / (2 * 4 * 800 / 0.9)
    assert screen.loc["trip gen:3", "rocof_hz_per_s"] == pytest.approx(rocof, rel=0.15)
    assert screen["lost_mw"].tolist() == pytest.approx([200, 200, 20])


def test_diverged_initial_state_gives_failed_outcome():
    case = make_grid([(1, 2, 1.0, 500), (1, 2, 1.0, 500)], [(1, 900, 10)], {2: 400})
    results = gridplug.run(make_scenario(1, grid={"case": case}, whatif={"trip": "branch:1"}))
    row = results["whatif/screen"].iloc[0]
    assert row["outcome"] == "failed"
    assert np.isnan(row["nadir_hz"])
