import numpy as np
import pytest

from gridplug import InputError
from gridplug.common.timebase import SECOND_NS, format_timestamp, to_timestamp_ns
from gridplug.io.recordings.channels import parse_channel_name
from gridplug.io.recordings.frame_alignment import align_frames
from gridplug.io.recordings.recording import read_recording
from gridplug.io.settings import RecordingSettings

START_NS = to_timestamp_ns("2026-07-13T18:05:00")
START_S = START_NS // SECOND_NS


def read_frames(directory, header, rows, **settings):
    path, notes = directory / "pmu.csv", []
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines), encoding="utf-8")
    stream, frames = read_recording(path, RecordingSettings(file="", **settings), notes.append)
    return stream, list(frames), notes


def wrap_angle(degrees):
    return (degrees + 180) % 360 - 180


@pytest.mark.parametrize(
    ("header", "format_value", "start_ns"),
    [
        ("time", lambda t: f"{t:.3f}", 0),
        ("time_ms", lambda t: f"{t * 1000:.0f}", 0),
        ("time (ms)", lambda t: f"{t * 1000:.0f}", 0),
        ("timestamp", lambda t: f"{START_S + t:.6f}", START_NS),
        ("timestamp", lambda t: f"{(START_S + t) * 1000:.0f}", START_NS),
        ("time", lambda t: format_timestamp(START_NS + round(t * SECOND_NS)), START_NS),
        ("time", lambda t: f"07/13/2026 18:05:{t:06.3f}", START_NS),
        ("time", lambda t: f"00:05:{t:06.3f}", 300 * SECOND_NS),
    ],
)
@pytest.mark.parametrize(("f_hz", "fps"), [(60, 30), (50, 50), (60, 240)])
def test_read_recording_infers_rate_nominal_and_times(
    tmp_path, header, format_value, start_ns, f_hz, fps
):
    rows = [(format_value(frame / fps), f_hz - 0.01 * frame) for frame in range(40)]
    stream, frames, notes = read_frames(tmp_path, f"{header},frequency", rows)
    assert (stream.fps, stream.f_nominal_hz, stream.bus_ids, notes) == (fps, f_hz, (), [])
    expected_ns = [start_ns + round(frame * SECOND_NS / fps) for frame in range(40)]
    assert [frame.time_ns for frame in frames] == expected_ns
    assert [frame.f_coi_hz for frame in frames] == [row[1] for row in rows]


@pytest.mark.parametrize(("f_hz", "fps"), [(50, 25), (60, 60)])
def test_read_recording_handles_jitter_gaps_duplicates_and_nan(tmp_path, f_hz, fps):
    rng = np.random.default_rng(3)
    numbers = [n for n in [*range(100), 20, 21, 21] if n not in (10, 11, 12, 50)]
    rows = [
        (START_S + (n + rng.uniform(-0.2, 0.2)) / fps, "NaN" if n in (51, 70) else f_hz - n / 1000)
        for n in rng.permutation(numbers)
    ]
    stream, frames, notes = read_frames(tmp_path, "time,f_hz", rows)
    valid_numbers = [n for n in range(100) if n not in (10, 11, 12, 50, 51, 70)]
    assert stream.fps == fps
    assert [f.time_ns for f in frames] == [
        START_NS + round(n * SECOND_NS / fps) for n in valid_numbers
    ]
    assert [f.f_coi_hz for f in frames] == [f_hz - n / 1000 for n in valid_numbers]
    gaps = {n: f.missed for n, f in zip(valid_numbers, frames, strict=True) if f.missed}
    assert gaps == {13: 3, 52: 2, 71: 1}
    assert "3 duplicate records, 0 with other values" in notes[0]
    assert "no frequency for 6 frames, in 3 gaps" in notes[1]


def test_align_frames_recovers_rate_under_jitter_and_loss():
    rng = np.random.default_rng(4)
    for _ in range(120):
        fps = rng.choice([0.1, 1, 10, 12, 24, 25, 30, 40, 48, 50, 60, 100, 120, 240, 1 / 0.03])
        numbers = np.flatnonzero(rng.random(rng.integers(150, 2000)) > rng.choice([0, 0.1, 0.5]))
        numbers = np.append(numbers, rng.choice(numbers, rng.choice([0, 10, len(numbers)])))
        jitter = rng.uniform(-1, 1, len(numbers)) * rng.choice([0, 0.05, 0.2])
        t_s = (numbers + jitter + rng.choice([0, 0.5, rng.random()])) / fps
        order = np.argsort(t_s)
        alignment = align_frames(START_NS + np.rint(t_s[order] * 1e6).astype(int) * 1000)
        assert alignment.fps == pytest.approx(fps)
        assert alignment.frame_numbers.tolist() == (numbers[order] - numbers.min()).tolist()


def test_irregular_timestamps_are_unchanged(tmp_path):
    t_s = np.cumsum(np.random.default_rng(5).uniform(0.02, 0.04, 500)).round(6)
    _, frames, notes = read_frames(tmp_path, "t,f", [(t, 50) for t in t_s])
    assert [frame.time_ns / SECOND_NS for frame in frames] == pytest.approx(t_s)
    assert "no constant rate" in notes[0]


@pytest.mark.parametrize(
    ("name", "format_value"),
    [
        ("bus:4 va_deg", wrap_angle),
        ("bus:4 angle", lambda degrees: degrees % 360),
        ("bus:4 va_deg", lambda degrees: degrees),
        ("bus:4 va_rad", lambda degrees: np.radians(wrap_angle(degrees))),
    ],
)
def test_wrapping_angle_yields_constant_frequency(tmp_path, name, format_value):
    numbers = np.array([n for n in range(900) if n != 7 and not 300 <= n < 500])
    degrees = -170 - 0.1 * 360 * numbers / 30
    stream, frames, _ = read_frames(
        tmp_path, f"t,{name}", zip(numbers / 30, format_value(degrees), strict=True)
    )
    assert (stream.f_nominal_hz, stream.bus_ids, len(frames)) == (60, ("bus:4",), len(numbers))
    np.testing.assert_allclose([frame.f_coi_hz for frame in frames], 59.9, atol=1e-6)
    angles = np.array([frame.va_deg[0] for frame in frames])
    assert np.abs(angles).max() <= 180
    np.testing.assert_allclose(wrap_angle(angles - degrees), 0, atol=1e-9)


def test_frequency_from_angles_is_causal(tmp_path):
    rows = [(n / 50, -0.5 * 360 * max(n - 10, 0) / 50) for n in range(20)]
    _, frames, _ = read_frames(tmp_path, "time,va_deg", rows)
    assert [frame.f_coi_hz for frame in frames] == pytest.approx([50] * 11 + [49.5] * 9)


@pytest.mark.parametrize(
    ("name", "channel"),
    [
        ("f_coi_hz", ("f_hz", "")),
        ("F COI", ("f_hz", "")),
        ("System Frequency", ("f_hz", "")),
        ("bus:4/f_hz", ("f_hz", "bus:4")),
        ("Bus 4 Freq", ("f_hz", "bus:4")),
        ("f_hz bus:4", ("f_hz", "bus:4")),
        ("f1", ("f_hz", "1")),
        ("North_vm_pu", ("vm_pu", "North")),
        ("North Voltage Magnitude", ("vm_pu", "North")),
        ("North Voltage Angle", ("va_deg", "North")),
        ("voltage_angle", ("va_deg", "")),
        ("v_ang", ("va_deg", "")),
        ("voltage_angle_north", ("va_deg", "north")),
        ("North current angle", None),
        ("frequency deviation", None),
        ("rocof_hz_s", None),
        ("speed_pu", None),
    ],
)
def test_parse_channel_name_extracts_quantity_and_pmu(name, channel):
    parsed = parse_channel_name(name)
    assert (parsed and parsed[0]) == channel


def test_wide_and_long_formats_are_equivalent(tmp_path):
    wide = [(0, 59.9, 1.0, 60.1, 0.9), (0.1, 59.8, 1.0, "", ""), (0.2, 59.7, 1.0, 59.9, 0.8)]
    long = [(t, 4, *row[:2]) for t, *row in wide] + [(t, 7, *row[2:]) for t, *row in wide[::2]]
    for header, rows in (
        ("time,bus:4 f_hz,Bus 4 vm_pu,bus:7 f_hz,bus:7 vm_pu", wide),
        ("time,bus,f_hz,vm_pu", sorted(long)),
    ):
        stream, frames, notes = read_frames(tmp_path, header, rows)
        assert (stream.bus_ids, stream.fps, notes) == (("bus:4", "bus:7"), 10, [])
        assert [frame.f_coi_hz for frame in frames] == pytest.approx([60, 59.8, 59.8])
        np.testing.assert_equal([f.vm_pu for f in frames], [[1, 0.9], [1, np.nan], [1, 0.8]])
        assert not frames[0].vm_pu.flags.writeable


def test_invalid_values_and_unsupported_columns_are_noted(tmp_path):
    rows = [(n / 30, {2: 0, 4: 9999, 5: 9999}.get(n, 60), 231e3, 0.1) for n in range(8)]
    stream, frames, notes = read_frames(tmp_path, "time,f_hz,voltage,rocof", rows)
    assert [(f.f_coi_hz, f.missed) for f in frames] == [(60, n) for n in (0, 0, 1, 2, 0)]
    assert stream.bus_ids == ()
    assert "ignored 'rocof'" in notes[0]
    assert "'voltage', whose nominal voltage is unknown" in notes[1]
    assert "3 invalid values, the first at line 4, column 'f_hz'" in notes[2]


def test_duplicate_record_supplies_only_missing_values(tmp_path):
    rows = [(0, 50), (0.1, "nan"), (0.1, 49.9), (0.2, 49.8), (0.2, 49.0)]
    _, frames, notes = read_frames(tmp_path, "time,f_hz", rows)
    assert [frame.f_coi_hz for frame in frames] == [50, 49.9, 49.8]
    assert "2 duplicate records, 1 with other values" in notes[0]


@pytest.mark.parametrize(
    ("header", "rows", "settings", "cause"),
    [
        ("time,vm_pu", [(0, 1), (1, 1)], {}, "no column is a frequency or an angle"),
        ("time,f_hz", [(0, 60)], {}, "two different times"),
        ("time,f_hz", [(0, ""), (1, "")], {}, "no record contains a frequency"),
        ("time,f_hz", [(0, 0.01), (1, -0.02)], {}, "not a deviation or a per-unit value"),
        ("time,f_hz", [(0, 50), (1, 50)], {"f_hz": 60}, "near 50, not 60 Hz"),
        ("time,f_hz,Frequency", [(0, 50, 50), (1, 50, 50)], {}, "the same channel as 'f_hz'"),
        ("time,f_hz", [(0, 60), (33, 60), (67, 60)], {}, "time_ms"),
        ("time,va_deg", [(0, 0), (0.1, 1)], {}, "set f_hz"),
        ("time,f_hz", [(n // 30, 60 - n / 100) for n in range(90)], {}, "fractions of a second"),
        ("time,f_hz", [(46216.75 + n / 30 / 86400, 60) for n in range(9)], {}, "frames per second"),
    ],
)
def test_invalid_recording_raises_with_cause(tmp_path, header, rows, settings, cause):
    with pytest.raises(InputError, match=cause):
        read_frames(tmp_path, header, rows, **settings)


def test_configured_nominal_frequency_is_used(tmp_path):
    stream, frames, _ = read_frames(tmp_path, "time,va_deg", [(0, 0), (0.1, 3.6)], f_hz=50)
    assert (stream.f_nominal_hz, frames[1].f_coi_hz) == (50, pytest.approx(50.1))
