"""Fuzzes the IEEE C37.118.2 parser with atheris.

    python -m tests.fuzz.c37118 -max_total_time=60 -timeout=10 -rss_limit_mb=1024

Each input is parsed twice: as raw bytes, and as frame bodies with valid headers and checksums,
which mutation alone would not produce. Any exception other than `InputError` is a failure.
"""

import math
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from gridplug import InputError
from gridplug.io.c37118.client import StreamParser
from gridplug.io.c37118.frames import FrameType, encode_frame
from gridplug.io.recordings.live_samples import SampleBuilder
from gridplug.io.settings import RecordingSettings
from tests.io.c37118.device import ID_CODE, pack_configuration, pack_data

SEPARATOR = b"\xfe\xed"
SETTINGS = RecordingSettings(address="127.0.0.1:0", id_code=ID_CODE, base_kv=230)


def list_seed_inputs():
    """Return raw streams, and bodies that are each preceded by a type byte and a time byte."""
    seeds = []
    for formats in ([0, 15], [1, 10]):
        frames = [pack_configuration(formats), *(pack_data(formats, n) for n in range(3))]
        bodies = (bytes([frame[1] >> 4, n]) + frame[14:-2] for n, frame in enumerate(frames))
        seeds += [b"".join(frames), SEPARATOR.join(bodies)]
    return seeds


def consume_bytes(data):
    """Parse `data`, check every sample, and return the number of samples."""
    parts = [part for part in data.split(SEPARATOR) if 2 <= len(part) < 60_000]
    framed = [
        encode_frame(FrameType(part[0] % 6), ID_CODE, part[1] ** 2 * 20_000_000, part[2:])
        for part in parts
    ]
    sample_count = 0
    for chunks in ([data[:50], data[50:]], framed):
        parser, builder = StreamParser(ID_CODE), SampleBuilder(SETTINGS, [].append)
        with suppress(InputError), warnings.catch_warnings(action="error"):
            for frame in (frame for chunk in chunks for frame in parser.parse_bytes(chunk)):
                for sample in builder.build_samples(frame):
                    assert math.isfinite(sample.f_coi_hz)
                    assert len(sample.vm_pu) == len(sample.stream.bus_ids)
                    sample_count += 1
    return sample_count


if __name__ == "__main__":
    import atheris

    for name, module in list(sys.modules.items()):
        if name.startswith(("gridplug.io.c37118.", "gridplug.io.recordings.")):
            for member in list(vars(module).values()):
                if getattr(member, "__module__", None) == name:
                    for function in vars(member).values() if isinstance(member, type) else [member]:
                        if hasattr(function, "__code__") and function.__module__ == name:
                            atheris.instrument_func(function)
    with TemporaryDirectory() as corpus_directory:
        for index, seed in enumerate(list_seed_inputs()):
            Path(corpus_directory, str(index)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus_directory], lambda data: consume_bytes(data) and None)
        atheris.Fuzz()
