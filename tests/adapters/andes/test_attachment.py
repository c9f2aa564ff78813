"""`gridplug.attach` on a user's ANDES system."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gridplug
from gridplug import (
    Close,
    PluginError,
    SetPoint,
    SetReactivePower,
    SetShunt,
    SetTap,
    SetVoltage,
    ShedLoad,
    Trip,
    hookimpl,
)
from tests.adapters.andes.helpers import stack_channels

KUNDUR = "kundur/kundur_full.json"  # a line opens at 2 s


class RecordingPlugin:
    """Stores every frame, and returns `actions` for the frame at `at_s`."""

    def __init__(self, *actions, at_s=0.2):
        self._actions, self._at_s, self._samples = actions, at_s, []

    @hookimpl
    def on_pmu_sample(self, sample):
        self._samples.append(sample)
        is_due = abs(sample.seconds_since(self._samples[0].time_ns) - self._at_s) < 1e-6
        return list(self._actions) if is_due else []

    @property
    def channels(self):
        t_s = [sample.seconds_since(self._samples[0].time_ns) for sample in self._samples]
        return stack_channels(self._samples) | {
            "t_s": np.array(t_s),
            "stream": self._samples[0].stream,
        }


@pytest.fixture
def load_case(andes):
    def load_system(case=KUNDUR, **options):
        system = andes.load(andes.get_case(case), no_output=True, default_config=True, **options)
        system.TDS.config.no_tqdm = 1
        return system

    return load_system


def run_until(system, *stops_s):
    if not system.is_setup:
        system.setup()
    if not system.PFlow.converged:
        system.PFlow.run()
    finished = []
    for system.TDS.config.tf in stops_s:
        finished.append(system.TDS.run())
    return all(finished)


def run_attached(system, plugin, *stops_s, **options):
    with gridplug.attach(system, plugins=[plugin], **options):
        assert run_until(system, *stops_s)
    return plugin.channels


def test_observer_preserves_results_and_receives_matching_frames(load_case):
    unattached, system = load_case(), load_case(setup=False)
    run_until(unattached, 1.0, 2.5, 3.0)
    channels = run_attached(system, RecordingPlugin(), 1.0, 2.5, 3.0, pmu_fps=50)
    series = system.dae.ts
    assert_array_equal(series.t, unattached.dae.ts.t)
    assert_array_equal(series.xy, unattached.dae.ts.xy)

    assert_allclose(channels["t_s"], np.arange(151) / 50, atol=1e-9)
    speed = np.interp(channels["t_s"], series.t, series.x[:, system.GENROU.omega.a[2]])
    assert np.ptp(speed) > 1e-3
    assert_allclose(channels["speed_pu"][:, 2], speed, atol=1e-5, rtol=0)
    assert np.abs(channels["f_hz"] - 60).max() <= 60 * np.abs(channels["speed_pu"] - 1).max()

    stream = channels["stream"]
    assert stream.machine_ids == ("gen:1", "gen:2", "gen:3", "gen:4")
    assert_allclose(stream.inertia_mws, 900 * np.array([6.5, 6.5, 6.175, 6.175]))
    assert_allclose(stream.gain_mw_per_hz, 900 / 0.05 / 60)
    assert_allclose(stream.load_mw, [1159, 1575])


def test_frames_start_at_current_time_after_init_and_mid_run(load_case):
    system = load_case()
    system.PFlow.run()
    system.TDS.init()
    first, second = RecordingPlugin(), RecordingPlugin()
    start_ns = 1_782_864_000 * 10**9
    run_attached(system, first, 0.5, start="2026-07-01T00:00:00Z")
    run_attached(system, second, 1.0, start="2026-07-01T00:00:00Z")
    assert [s.time_ns - start_ns for s in first._samples[::15]] == [0, 500_000_000]
    assert [s.time_ns - start_ns for s in second._samples[::15]] == [500_000_000, 10**9]


def test_reinit_starts_new_window(load_case):
    system, plugin = load_case(), RecordingPlugin()
    with gridplug.attach(system, plugins=[plugin]):
        run_until(system, 0.5)
        system.TDS.reinit()
        run_until(system, 0.5)
    assert [sample.window for sample in plugin._samples] == [0] * 16 + [1] * 16


@pytest.mark.parametrize("case", [KUNDUR, "npcc/npcc.xlsx", "wecc/wecc_full.xlsx"])
def test_shed_load_raises_frequency_on_andes_cases(load_case, case):
    channels = run_attached(load_case(case), RecordingPlugin(ShedLoad(fraction=0.05)), 0.6)
    assert_allclose(channels["f_coi_hz"][:7], 60, atol=1e-5)
    # Voltage-dependent loads offset part of the shedding, so the swing equation is an upper bound.
    stream = channels["stream"]
    max_rise_hz = 0.4 * 60 * 0.05 * stream.load_mw.clip(0).sum() / (2 * stream.inertia_mws.sum())
    assert 0.3 * max_rise_hz < channels["f_coi_hz"][-1] - 60 < 1.05 * max_rise_hz


@pytest.mark.parametrize("case", ["ieee14/ieee14_zip.json", "ieee14/ieee14_fload.json"])
def test_trip_disconnects_load_with_dynamic_model(load_case, case):
    system = load_case(case)
    model = system.ZIP if system.ZIP.n else system.FLoad
    run_attached(system, RecordingPlugin(Trip(f"load:{model.pq.v[0]}")), 0.3)
    assert model.a.e[0] == model.v.e[0] == 0


def test_failed_initialization_adds_note(load_case):
    system = load_case("ieee14/ieee14_zip.json")  # its ZIP fractions sum to 90%
    with gridplug.attach(system, plugins=[RecordingPlugin()]) as attachment:
        run_until(system, 0.1)
    assert "initialization failed" in attachment.results.notes[0]


def test_action_at_user_event_does_not_repeat_event(load_case):
    system = load_case()
    run_attached(system, RecordingPlugin(Trip("line:Line_4"), at_s=2.0), 2.2)
    opened = {idx for idx, on in zip(system.Line.idx.v, system.Line.ue.v, strict=True) if not on}
    assert opened == {"Line_4", system.Toggle.dev.v[0]}


def test_action_avoids_tiny_final_step(load_case):
    system = load_case()
    run_attached(system, RecordingPlugin(ShedLoad(fraction=0.01), at_s=0.1), 0.5001 + 1e-13)
    assert np.diff(system.dae.ts.t).min() > 9e-5


def test_stable_machine_trip_passes_angle_criterion(load_case):
    system = load_case("ieee14/ieee14_full.xlsx")
    system.TDS.config.tstep = 0.1
    channels = run_attached(system, RecordingPlugin(Trip("gen:GENROU_2")), 10.0)
    assert channels["rotor_angle_deg"][-1, 0] < -200
    assert np.isnan(channels["speed_pu"][-1, 1])
    assert channels["f_coi_hz"][-1] == pytest.approx(
        60 * np.nanmean(channels["speed_pu"][-1]), abs=1e-3
    )


def test_set_points_and_gains_are_in_mw_for_each_governor_model(andes):
    hydro = {"At": 1.2, "Tw": 0.1}
    governors = {
        **{name: {"T3": 1} for name in ("TGOV1", "TGOV1N", "TGOV1DB", "GAST")},
        "TG2": {"T2": 1},
        "IEEEG1": {"T5": 1},
        "IEESGO": {"K1": 15, "T5": 1},
        "HYGOV": hydro | {"R": 0.6, "r": 0.5},
        "HYGOV4": hydro | {"Rperm": 0.5, "Rtemp": 0.1, "Tr": 1, "Dturb": 0, "Hdam": 1.1},
    }
    system = andes.System(default_config=True, no_output=True)
    system.add("Bus", {"idx": 0})
    system.add("Slack", {"idx": 0, "bus": 0})
    system.add("GENCLS", {"idx": 0, "bus": 0, "gen": 0, "Sn": 5000, "D": 20})
    for idx, (name, values) in enumerate(governors.items(), 1):
        system.add("Bus", {"idx": idx})
        system.add("Line", {"bus1": 0, "bus2": idx, "x": 0.05})
        system.add("PV", {"idx": idx, "bus": idx, "p0": 0.5})
        system.add("GENCLS", {"idx": idx, "bus": idx, "gen": idx, "Sn": 200})
        system.add(name, {"syn": idx} | values)
    system.TDS.config.update(no_tqdm=1, tstep=1.0, method="backeuler", tol=1e-6)
    channels = run_attached(
        system, RecordingPlugin(*(SetPoint(f"gen:{i}", 60) for i in range(1, 10))), 60.0
    )
    droop_mw = channels["stream"].gain_mw_per_hz[1:] * (60 - channels["f_coi_hz"][-1])
    assert np.median(droop_mw) < -1
    assert_allclose(100 * system.GENCLS.tm.v[1:], 60 + droop_mw, atol=0.02)


def test_error_removes_wrappers_and_keeps_user_wrapper(load_case):
    system = load_case()
    system.TDS.do_switch = user_wrapper = system.TDS.do_switch
    run_until(system, 0.1)
    before = set(vars(system.TDS)), set(vars(system))
    with pytest.raises(PluginError, match=r"no gen or line or load 'gen:11'. Did you mean 'gen:1'"):
        run_attached(system, RecordingPlugin(Trip("gen:11")), 1.0)
    assert (set(vars(system.TDS)), set(vars(system))) == before
    assert system.TDS.do_switch is user_wrapper


def build_radial_system(andes, has_exciter=False, tap=1.0, shunt_on=0, line_on=0):
    """Build a 50 Hz source that feeds an impedance through a transformer and a parallel line."""
    system = andes.System(default_config=True, no_output=True)
    for idx in (1, 2):
        system.add("Bus", {"idx": idx})
    system.add(
        "Line", {"idx": 1, "bus1": 1, "bus2": 2, "r": 0.01, "x": 0.2, "trans": 1, "tap": tap}
    )
    system.add("Line", {"idx": 2, "bus1": 1, "bus2": 2, "x": 0.3, "b": 0.1, "u": line_on})
    system.add("Shunt", {"idx": 1, "bus": 2, "g": 1.0, "b": -0.3})
    system.add("Shunt", {"idx": 2, "bus": 2, "b": 0.2, "u": shunt_on})
    system.add("Slack", {"idx": 1, "bus": 1})
    machine = {"idx": 1, "bus": 1, "gen": 1, "fn": 50, "Sn": 1e7}
    system.add("GENROU" if has_exciter else "GENCLS", machine)
    if has_exciter:
        system.add("SEXS", {"syn": 1, "K": 200, "TATB": 1, "TE": 0.05, "EMIN": -99, "EMAX": 99})
    system.TDS.config.no_tqdm = 1
    return system


def test_network_actions_match_power_flow_at_the_machines_rated_frequency(andes):
    expected = build_radial_system(andes, tap=1.05, shunt_on=1, line_on=1)
    expected.setup()
    expected.PFlow.run()
    plugin = RecordingPlugin(SetTap("line:1", 8), SetShunt("shunt:2", 1), Close("line:2"))
    channels = run_attached(build_radial_system(andes), plugin, 0.4)
    assert_allclose(channels["f_coi_hz"], 50, atol=1e-4)
    assert_allclose(channels["vm_pu"][-1], expected.Bus.v.v, atol=1e-4)
    assert channels["p_from_mw"][0, 1] == 0
    assert_allclose(channels["p_from_mw"][-1], 100 * expected.Line.a1.e, atol=0.02)
    assert_allclose(channels["q_from_mvar"][-1], 100 * expected.Line.v1.e, atol=0.02)


def test_set_voltage_moves_exciter_reference(andes):
    system = build_radial_system(andes, has_exciter=True)
    channels = run_attached(system, RecordingPlugin(SetVoltage("gen:1", 1.03)), 2.0)
    assert channels["vm_pu"][-1, 0] == pytest.approx(1 + 0.03 * 200 / 201, abs=1e-4)


def test_converter_follows_power_set_points(load_case):
    system = load_case("ieee14/ieee14_pvd1.json")
    unit = f"gen:{system.PVD1.idx.v[0]}"
    run_attached(system, RecordingPlugin(SetPoint(unit, 0.2), SetReactivePower(unit, 0.1)), 0.6)
    assert (system.PVD1.Pref.v[0], system.PVD1.Qref.v[0]) == pytest.approx((0.002, 0.001))


def test_ineffective_actions_raise_with_element_and_reason(andes):
    system = build_radial_system(andes)
    for stop_s, (actions, message) in enumerate(
        [
            ([SetPoint("gen:1", 10)], "gen:1: it has no governor"),
            ([SetVoltage("gen:1", 1)], "gen:1: it has no exciter"),
            ([SetReactivePower("gen:1", 1)], "gen:1: it is a synchronous machine"),
            ([SetTap("line:2", 1)], "line:2: it is not a transformer"),
            ([SetShunt("shunt:2", 2)], "shunt:2 to step 2: its range is 0 to 1"),
            ([Trip("gen:1"), SetPoint("gen:1", 10)], "gen:1: it is tripped"),
        ],
        1,
    ):
        with pytest.raises(PluginError, match=message):
            run_attached(system, RecordingPlugin(*actions, at_s=0), stop_s)
