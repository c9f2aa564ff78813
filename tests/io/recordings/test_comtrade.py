"""COMTRADE records of analytic signals."""

import numpy as np
import pytest

from gridplug import InputError
from gridplug.common.timebase import to_timestamp_ns
from gridplug.io.recordings.recording import read_recording
from gridplug.io.settings import RecordingSettings

START = "13/07/2026,18:05:00.250000"
START_NS = to_timestamp_ns("2026-07-13T18:05:00")
PEAK_V = 230e3 * (2 / 3) ** 0.5


def write_record(directory, analogs, rates, file_type="ASCII", digitals=(), time_code="0"):
    """`analogs` maps "name,phase,circuit,unit" to values or (values, "primary,secondary,PS")."""
    lines = ["North,1,2013", f"{len(analogs) + len(digitals)},{len(analogs)}A,{len(digitals)}D"]
    counts = []
    for number, (fields, entry) in enumerate(analogs.items(), 1):
        values, ratio = entry if isinstance(entry, tuple) else (entry, "1,1,P")
        gain = np.abs(values).max() / 32_000 or 1
        lines.append(f"{number},{fields},{gain},0,0,-32767,32767,{ratio}")
        counts.append(np.rint(values / gain))
    lines += [f"{number},{name},,,0" for number, name in enumerate(digitals, 1)]
    lines += ["50", str(len(rates)), *(f"{rate},{end}" for rate, end in rates), START, START]
    path = directory / "event.cfg"
    path.write_text("\n".join([*lines, file_type, "1", f"{time_code},0", "0,0"]))
    numbers = np.arange(1, len(counts[0]) + 1)
    if file_type == "ASCII":
        bits = [digitals[name] for name in digitals]
        rows = np.column_stack([numbers, 0 * numbers, *counts, *bits])
        np.savetxt(path.with_suffix(".dat"), rows, "%d", ",")
    else:
        rows = np.zeros(len(numbers), [("n", "<u4"), ("t", "<u4"), ("values", "<i2", len(counts))])
        rows["n"], rows["values"] = numbers, np.transpose(counts).reshape(rows["values"].shape)
        path.with_suffix(".dat").write_bytes(rows.tobytes())
    return path


def read_frames(path, **settings):
    stream, frames = read_recording(path, RecordingSettings(file=path.name, **settings), [].append)
    return stream, list(frames)


def compute_phase_rad(t_s):
    """The phase of a frequency that falls from 49.5 Hz at 1 Hz/s."""
    return 2 * np.pi * (49.5 * t_s - t_s**2 / 2) + 0.4


def make_phases(t_s, names=("VA", "VB", "VC"), scale=1.0):
    angles = [compute_phase_rad(t_s) - 2 * np.pi / 3 * index for index in range(len(names))]
    return {
        f"{name},,,V": scale * PEAK_V * (0.97 * np.cos(angle) + 0.03 * np.cos(5 * angle) + 0.01)
        for name, angle in zip(names, angles, strict=True)
    }


def assert_matches_signal(frames):
    """Check a tenth of the 1% vector error and the 10 mHz ramp error that C37.118.1 allows."""
    t_s = np.array([frame.time_ns - START_NS for frame in frames]) / 1e9
    expected = 0.97 * np.exp(1j * (compute_phase_rad(t_s) - 2 * np.pi * 50 * t_s))
    actual = [frame.vm_pu[0] * np.exp(1j * np.radians(frame.va_deg[0])) for frame in frames]
    assert np.abs(actual - expected).max() < 1e-3
    np.testing.assert_allclose([frame.f_coi_hz for frame in frames], 49.5 - t_s, atol=1e-3)


@pytest.mark.parametrize("file_type", ["ASCII", "BINARY"])
@pytest.mark.parametrize("names", [("VA", "VB", "VC"), ("UL1", "UL2", "UL3"), ("Bus voltage",)])
def test_waveforms_give_phasors_and_frequency(tmp_path, file_type, names):
    t_s = 0.25 + np.arange(1920) / 1920
    analogs = {"IA,A,,A": 500 * np.sin(300 * t_s), **make_phases(t_s, names)}
    analogs |= {"VN,,,V": 9e3 * np.sin(900 * t_s), "Battery,,,V": 125 + 0 * t_s}
    path = write_record(tmp_path, analogs, [(1920, 1920)], file_type)
    stream, frames = read_frames(path, base_kv=230)
    assert (len(stream.bus_ids), stream.fps, stream.f_nominal_hz, len(frames)) == (1, 50, 50, 47)
    assert_matches_signal(frames)


def test_secondary_values_two_rates_and_utc_offset(tmp_path):
    t_s = 0.25 + np.append(np.arange(1001) / 4000, 0.25 + np.arange(1, 801) / 1600)
    analogs = {key: (v, "230000,115,S") for key, v in make_phases(t_s, scale=1 / 2000).items()}
    _, frames = read_frames(write_record(tmp_path, analogs, [(4000, 1001), (1600, 1801)]))
    assert_matches_signal(frames)
    path = write_record(tmp_path, analogs, [(4000, 1001), (1600, 1801)], time_code="-5h30")
    assert read_frames(path)[1][0].time_ns - frames[0].time_ns == 19_800 * 10**9


def test_mapped_phases_in_combined_file(tmp_path):
    t_s = 0.25 + np.arange(500) / 1000
    path = write_record(tmp_path, make_phases(t_s, ("x", "y", "z")), [(1000, 500)])
    parts = path.read_text(), path.with_suffix(".dat").read_text()
    path = path.with_suffix(".cff")
    path.write_text("--- file type: CFG ---\n{}\n--- file type: DAT ASCII ---\n{}".format(*parts))
    stream, frames = read_frames(path, base_kv=230, channels={"bus:4": {"phases": ["x", "y", "z"]}})
    assert stream.bus_ids == ("bus:4",)
    assert_matches_signal(frames)


def test_phasor_record_selects_positive_sequence_and_applies_status(tmp_path):
    ones = np.ones(6)
    analogs = {
        "S1:I1,+m,,A": 400 * ones,
        "S1:I1,+a,,rad": -ones,
        "S1:VA,Am,,kV": 100 * ones,
        "S1:VA,Aa,,rad": ones,
        "S1:V,+m,,kV": 132.79 * ones,
        "S1:V,+a,,rad": 0.5 * ones,
        "S1:Frequency,F,,Hz": 49.9 * ones,
        "S1:df/dt,df,,Hz/s": 0 * ones,
    }
    digitals = {"S1:TRG1": ones, "S1:DTVLD": np.arange(6) == 2}
    stream, frames = read_frames(
        write_record(tmp_path, analogs, [(20, 6)], digitals=digitals), base_kv=230
    )
    assert (stream.bus_ids, stream.fps, frames[0].time_ns) == (("S1",), 20, START_NS + 250_000_000)
    assert [frame.valid for frame in frames] == [number != 2 for number in range(6)]
    actual = frames[0].vm_pu[0], frames[0].va_deg[0], frames[0].f_coi_hz
    assert actual == pytest.approx((1, np.degrees(0.5), 49.9), abs=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1000,200", "1000,300", "sample 201: the time does not increase. Is the file truncated"),
        ("1000,200", "1000,50", "cycles with at least 4 samples each"),
        ("1000,200", "1000,4000000000", "exceeds the limit"),
        ("3,3A", "3,3000000000A", "exceeds the limit"),
        (",V,", ",A,", "no channel is a voltage waveform"),
        ("ASCII", "TEXT", "not a valid COMTRADE record"),
        ("13/07", "07/13", "not a valid COMTRADE record"),
    ],
)
def test_invalid_record_raises_with_cause(tmp_path, old, new, cause):
    path = write_record(tmp_path, make_phases(np.arange(200) / 1000), [(1000, 200)])
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_frames(path)
