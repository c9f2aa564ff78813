"""Windows through `gridplug.run`, on IEEE 39."""

import numpy as np
import pytest

import gridplug

SCENARIO = """
[grid]
case = "case39"

[time]
start = 2026-07-01T18:00:00Z
step = "15min"
steps = 2

[[events]]
at = 2026-07-01T18:05:00Z
trip = "gen:3"

[dynamics]
window = "10s"
"""

RELAY = '''
from gridplug import PmuSample, ShedLoad, hookimpl


class UnderFrequencyRelay:
    """Shed a tenth of the load, once, when frequency falls below 59.3 Hz."""

    tripped = False

    @hookimpl
    def on_pmu_sample(self, sample: PmuSample) -> list[ShedLoad]:
        if self.tripped or sample.f_coi_hz >= 59.3:
            return []
        self.tripped = True
        return [ShedLoad(fraction=0.1)]
'''


def run_scenario(directory, extra_toml=""):
    (directory / "study.toml").write_text(SCENARIO + extra_toml)
    return gridplug.run(directory / "study.toml")


def test_relay_from_file_raises_nadir_and_shedding_persists(tmp_path):
    (tmp_path / "relay.py").write_text(RELAY)
    baseline, with_relay = (
        run_scenario(tmp_path),
        run_scenario(tmp_path, '[plugins.relay]\nuse = "relay.py"'),
    )
    assert baseline["pmu/0/f_coi_hz"].min() < 59.0
    assert 59.25 < with_relay["pmu/0/f_coi_hz"].min() < 59.3
    unserved_mw = with_relay["grid/unserved_mw"].to_numpy().reshape(2, -1).sum(axis=1)
    assert unserved_mw == pytest.approx([0, 625.423])
    assert any("typical values" in note for note in with_relay.notes)


def test_configured_models_start_at_power_flow_solution(tmp_path):
    models = """
exciter = { model = "ieeet1", KA = 40 }
governor = "reheat"
[dynamics.units."gen:8"]
exciter = "none"
governor = "none"
"""
    results = run_scenario(tmp_path, models)
    before = results["pmu/0/vm_pu"].loc[:0.0]
    assert np.abs(before - results["grid/vm_pu"].iloc[0]).max().max() < 1e-5
    assert any("IEEET1" in note and "IEEEG1" in note for note in results.notes)


@pytest.mark.parametrize(
    ("line", "location"),
    [
        ('exciter = { KA = "high" }', "dynamics.exciter.KA"),
        ('units."gen:33".exciter = "none"', "dynamics.units"),
    ],
)
def test_invalid_model_raises_with_file_and_location(tmp_path, line, location):
    with pytest.raises(gridplug.InputError, match=rf"study\.toml.*{location}"):
        run_scenario(tmp_path, line)
