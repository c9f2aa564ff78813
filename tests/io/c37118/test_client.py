"""Live streams from a scripted device."""

import signal
import socket
import threading
import tracemalloc

import numpy as np
import pytest

from gridplug import GridplugError, InputError
from gridplug.common.settings import validate_settings
from gridplug.io.c37118.client import StreamParser
from gridplug.io.recordings.live_samples import SampleBuilder
from gridplug.io.recordings.live_source import iter_live_samples
from gridplug.io.settings import RecordingSettings
from tests.fuzz.c37118 import consume_bytes, list_seed_inputs
from tests.io.c37118.device import (
    FPS,
    ID_CODE,
    SECOND,
    pack_configuration,
    pack_data,
    pack_frame,
    run_device,
)

FORMATS = [0, 15]
CONFIGURATION = pack_configuration(FORMATS)


def make_settings(address="127.0.0.1:0", **settings):
    return validate_settings(
        RecordingSettings, {"address": address, "id_code": ID_CODE, **settings}, ""
    )


def parse_samples(data, chunk_bytes=1000, **settings):
    parser, builder = StreamParser(ID_CODE), SampleBuilder(make_settings(**settings), [].append)
    chunks = (data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes))
    frames = (frame for chunk in chunks for frame in parser.parse_bytes(chunk))
    return [sample for frame in frames for sample in builder.build_samples(frame)], parser, builder


def receive_samples(address, **settings):
    notes = []
    return list(iter_live_samples(make_settings(address, **settings), notes.append)), notes[-1]


def list_numbers(samples):
    return [(sample.time_ns - SECOND * 10**9) * FPS / 1e9 for sample in samples]


def pack_series(numbers, formats=FORMATS):
    return [pack_data(formats, number) for number in numbers]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 10_000])
def test_all_sixteen_formats_decode_in_one_frame(chunk_bytes):
    formats = range(16)
    data = pack_configuration(formats) + pack_data(formats, 7)
    (sample,), _, _ = parse_samples(data, chunk_bytes, base_kv=230)
    assert (sample.stream.f_nominal_hz, sample.stream.fps) == (50, 50)
    assert sample.stream.bus_ids == tuple(f"bus:{index}" for index in formats)
    assert (sample.time_ns, sample.valid) == (SECOND * 10**9 + 140_000_000, True)
    np.testing.assert_allclose(sample.vm_pu, 1, atol=4e-5)
    np.testing.assert_allclose(sample.va_deg, np.degrees(-2.5), atol=3e-3)
    np.testing.assert_allclose(sample.f_hz, 49.95 + np.arange(16) / 1000, atol=3e-6)
    assert sample.f_coi_hz == pytest.approx(49.9575, abs=3e-6)


def test_unsigned_magnitude_and_line_to_line_voltage():
    data = pack_configuration([1]) + pack_data([1], 0, phasor_v=230_000 + 0j)
    (sample,), _, _ = parse_samples(data, base_kv=230)
    assert sample.vm_pu == pytest.approx([1])


def test_channels_select_station_and_phasor():
    data = CONFIGURATION + pack_data(FORMATS, 0)
    channels = {"north": {"station": 1, "phasor": "VA"}}
    (sample,), _, _ = parse_samples(data, channels=channels, base_kv={"north": 230})
    assert sample.stream.bus_ids == ("north",)
    assert (sample.vm_pu[0], sample.f_coi_hz) == pytest.approx((0.5, 49.951), abs=1e-5)
    with pytest.raises(InputError, match=r"The stream has 'Bus 0' \(0\), 'Bus 1' \(1\)"):
        parse_samples(data, channels={"north": {"station": "North"}})
    with pytest.raises(InputError, match="has no voltage 'IA', only: VA, V1"):
        parse_samples(data, channels={"north": {"station": 1, "phasor": "IA"}})


def test_stat_flags_mask_pmu_and_invalidate_frame():
    rows = [([0x0800, 0x0200], 49.9), ([0x8000, 0], 49.8), ([0x4000, 0x2000], 45), ([0, 0], 49.7)]
    frames = [pack_data(FORMATS, n, f_hz, stats=stats) for n, (stats, f_hz) in enumerate(rows)]
    samples, _, _ = parse_samples(CONFIGURATION + b"".join(frames), base_kv=230)
    assert [sample.valid for sample in samples] == [True, True, False, True]
    assert [s.f_coi_hz for s in samples] == pytest.approx([49.9005, 49.801, 49.801, 49.7005])
    assert np.isnan([samples[1].f_hz[0], samples[1].vm_pu[0], samples[1].va_deg[0]]).all()


def test_any_single_corruption_loses_only_its_frame():
    first, middle, *rest = pack_series(range(4))
    flipped = [middle[:n] + bytes([middle[n] ^ 0x10]) + middle[n + 1 :] for n in range(len(middle))]
    for corrupt in [*flipped, middle[:20], middle[1:], b"\xaa" * 99]:
        samples, parser, _ = parse_samples(CONFIGURATION + first + corrupt + b"".join(rest))
        assert list_numbers(samples) == [0, 2, 3]
        assert (parser.splitter.bad_frame_count, samples[1].missed) == (1, 1)


def test_late_frames_are_skipped_and_confirmed_jump_starts_window():
    numbers = [0, 1, 1, 3, 2, 90_000, 4, 50_000, 50_001, 5, 6]
    samples, _, builder = parse_samples(CONFIGURATION + b"".join(pack_series(numbers)))
    assert list_numbers(samples) == [0, 1, 3, 4, 50_000, 50_001, 5, 6]
    assert [sample.window for sample in samples] == [0, 0, 0, 0, 1, 1, 2, 2]
    assert (builder.unordered_count, builder.missed_count) == (3, 1)


def test_parser_memory_is_constant():
    frames = pack_series(range(600))
    _, parser, builder = parse_samples(CONFIGURATION + frames[0])
    tracemalloc.start()
    for data in frames[1:]:
        for frame in parser.parse_bytes(data + b"\xaa\x01garbage"):
            list(builder.build_samples(frame))
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (builder.sample_count, retained_bytes < 20_000) == (600, True)


def test_mutated_streams_raise_only_input_errors():
    rng, sample_count = np.random.default_rng(0), 0
    for seed in list_seed_inputs() * 150:
        data = np.frombuffer(seed, np.uint8).copy()
        data[rng.integers(len(data), size=4)] = rng.choice([0, 1, 0x7F, 0x80, 0xFF], 4)
        sample_count += consume_bytes(data.tobytes())
    assert sample_count > 100


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_stream_is_requested_and_read_for_duration(transport):
    with run_device([CONFIGURATION, *pack_series(range(30))], transport=transport) as address:
        samples, note = receive_samples(address, transport=transport, duration="400ms")
    assert list_numbers(samples) == list(range(20))
    assert "after its duration: 20 frames, 0 missed" in note


def test_unrequested_udp_stream_is_received():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    is_done = threading.Event()

    def send_frames():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for number in range(500):
                sender.sendto(pack_data(FORMATS, number) + CONFIGURATION, address)
                if is_done.wait(0.01):
                    return

    (thread := threading.Thread(target=send_frames)).start()
    samples, _ = receive_samples(f"127.0.0.1:{address[1]}", transport="udp-listen", duration="60ms")
    is_done.set()
    thread.join()
    assert np.diff(list_numbers(samples)).tolist() == [1, 1]


def test_client_reconnects_and_follows_new_configuration():
    sessions = (
        [CONFIGURATION, *pack_series([0, 1]), pack_data(FORMATS, 2)[:30]],
        [CONFIGURATION, *pack_series([5, 6])],
        [pack_configuration([2]), *pack_series([7, 8], [2])],
    )
    with run_device(*sessions) as address:
        samples, note = receive_samples(address, duration="180ms")
    assert list_numbers(samples) == [0, 1, 5, 6, 7, 8]
    assert [(sample.window, len(sample.f_hz)) for sample in samples] == [(0, 2)] * 4 + [(1, 1)] * 2
    assert (
        "3 missed, 0 flagged invalid, 1 bad frame skipped, 0 out of order, 2 reconnections" in note
    )


def test_interrupt_ends_stream_without_exception(request):
    handler, notes = signal.default_int_handler, []
    # A shell starts a background job with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    with run_device([CONFIGURATION, *pack_series(range(9))]) as address:
        for _ in iter_live_samples(make_settings(address), notes.append):
            signal.raise_signal(signal.SIGINT)
    assert "after an interrupt: 1 frame," in notes[-1]
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("session", "cause"),
    [
        ([pack_configuration(FORMATS, id_code=3)], "the ID code 3, but id_code is 7734"),
        ([b"HTTP/1.1 400 Bad Request\r\n"], "does not start with a C37.118.2 header"),
        ([pack_frame(0x31, b"\0\0\0\1\0\1")], "the configuration needs more than its 22 bytes"),
        ([pack_configuration([8]), pack_data([8], 0, 0.02)], "frequency of 0.02 Hz, not near 50"),
    ],
)
def test_stream_without_frames_raises_with_cause(session, cause):
    with run_device(session) as address, pytest.raises(GridplugError, match=cause):
        receive_samples(address, timeout="1500ms")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"address": "127.0.0.1"}, "not an address of the form HOST:PORT"),
        ({"address": ":4712"}, "not an address of the form HOST:PORT"),
        ({"id_code": None}, "address needs id_code"),
        ({"file": "a.csv"}, "either file or address"),
        ({"zone": "UTC"}, "zone has no effect on a live stream"),
        ({"channels": {"a": {"angle": "VA"}}}, "angle has no effect on a live stream"),
    ],
)
def test_invalid_settings_raise(settings, cause):
    with pytest.raises(InputError, match=cause):
        make_settings(**settings)


def test_stream_that_stops_before_its_duration_raises():
    with (
        run_device([CONFIGURATION, *pack_series(range(3))]) as address,
        pytest.raises(GridplugError, match="s before its duration"),
    ):
        receive_samples(address, duration="1min", timeout="1500ms")
